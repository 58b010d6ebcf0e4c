import sqlite3
from contextlib import closing
from pathlib import Path

from anyio.to_thread import run_sync

from assetd.model.exporter import Exporter, Shipment


class LedgerExporter(Exporter):
    path: Path

    async def export(self, shipment: Shipment) -> None:
        async for batch in shipment.batches():
            rows = [(event.position, event.json) for event in batch]
            await run_sync(store, shipment.state_dir / self.path, rows)
            await shipment.commit(batch[-1].position)


def store(path: Path, rows: list[tuple[int, str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS lineage (position INTEGER PRIMARY KEY, event TEXT)")
        # After a crash, the batch since the last commit comes again.
        db.executemany("INSERT OR IGNORE INTO lineage VALUES (?, ?)", rows)
