"""The head: the one row that holds the last position of each log. Its lock orders all changes to the catalog."""

from datetime import datetime
from typing import NamedTuple

from assetd.storage.queries import Queries, Transaction


class Head(NamedTuple):
    event: int
    lineage: int
    now: datetime
    """Never before the time of the last event."""


async def read(db: Queries) -> Head:
    sql = "SELECT event, lineage, greatest(time, clock_timestamp()) AS now FROM assetd.head"
    return (await db.records(Head, sql))[0]


async def lock(tx: Transaction) -> None:
    """The lock is a write. So a repeat that changes nothing still waits until a synchronous standby has the first."""
    await tx.fetch("SELECT FROM assetd.head FOR UPDATE")
