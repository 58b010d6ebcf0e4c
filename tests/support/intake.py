"""OpenLineage intake in this process."""

from assetd.catalog.writer import Catalog
from assetd.config.settings import Config
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError
from assetd.openlineage.receiver import Receiver
from assetd.storage.database import Database
from support.postgres import run

RULES = {"datasets": [{"match": "postgres://*", "namespace": "acme", "idPrefix": ""}], "streamingInterval": "PT10S"}
GATHERED = ("assets", "links", "asset_events", "lineage_events", "receipts", "openlineage_runs", "openlineage_outputs")


class Intake:
    def __init__(self, site):
        self.site = site
        self.db = Database(site.database, "main")
        self.settings = {"openlineage": RULES}
        self.receipts = []

    def __enter__(self):
        run(self.db.open())
        return self

    def __exit__(self, *error):
        run(self.db.close())

    def receiver(self):
        """A new one each time, so that nothing rests on memory."""
        config = Config.model_validate(self.settings)
        return Receiver(Catalog(self.db, {}, config.limits), config)

    def send(self, *events, singly=True):
        """Returns the events that these caused and that can start a flow, USED aside."""
        before = self.site.sql.value("SELECT event FROM assetd.head")
        requests = [[one] for one in events] if singly else [events]
        self.receipts = [result for request in requests for result in run(self.receiver().receive(request, Actor()))]
        assert [one for one in self.receipts if isinstance(one, AssetdError)] == []
        query = "SELECT * FROM assetd.asset_events WHERE position > $1 AND kind <> 'USED' AND NOT quiet ORDER BY 1"
        return [f"{row['kind']} {row['asset_id']}" for row in self.site.sql(query, before)]

    def warnings(self):
        """Those of the last `send`."""
        return [warning for receipt in self.receipts for warning in receipt.warnings]

    def forget(self):
        self.site.sql.script("".join(f"DELETE FROM assetd.{name};" for name in GATHERED))

    def edges(self):
        query = """
            SELECT a.asset_id AS source, b.asset_id AS target
            FROM assetd.links a JOIN assetd.links b USING (bundle) WHERE b.output AND NOT a.output
        """
        return {(row["source"], row["target"]) for row in self.site.sql(query)}
