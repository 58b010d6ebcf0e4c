"""Claims executions as a worker does, but runs none."""

from collections import Counter
from datetime import timedelta
from uuid import uuid4

from assetd.config.settings import Config
from assetd.runner.backlogs import Backlogs, Slots
from assetd.storage import claims
from support.postgres import run


class Claimant:
    def __init__(self, site, **settings):
        self.backlogs = Backlogs()
        self.running = {}
        self._site = site
        self._slots = Slots.of(Config(**settings))

    def claim(self):
        return run(self.claim_in(self._site.db))

    async def claim_in(self, db):
        await self.backlogs.look(db)
        shares = self.backlogs.share_out(Counter(self.running.values()), self._slots)
        claimed = await claims.claim(
            db, shares, lease=uuid4(), ttl=timedelta(minutes=1), running=list(self.running), only=None
        )
        self.running |= {one.id: one.flow for one in claimed}
        return claimed

    def finish(self, *ids):
        """Ends these executions, or else all that it has."""
        ids = list(ids or self.running)
        ending = "state = 'SUCCESS', ended = now(), lease = NULL, due = NULL"
        self._site.sql(f"UPDATE assetd.executions SET {ending} WHERE id = ANY ($1)", ids)
        for id in ids:
            self.backlogs.recheck(self.running.pop(id))
