"""Who did what to an execution by hand. Each note is written in the transaction that does it."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

from assetd.storage.queries import Queries

Kind = Literal["start", "retry", "kill", "replay", "backfill", "cancel", "release", "drop"]


class Operation(NamedTuple):
    time: datetime
    action: Kind
    actor: str
    request: str | None
    """A digest of the request, if that had an idempotency key."""


async def note(db: Queries, ids: Collection[str], action: Kind, by: str, request: str | None = None) -> None:
    sql = """
        INSERT INTO assetd.operations (execution_id, action, actor, request)
        SELECT unnest($ids::text[]), $action, $by, $request
    """
    if ids:
        await db.fetch(sql, ids=ids, action=action, by=by, request=request)


async def of_execution(db: Queries, execution_id: str) -> list[Operation]:
    """Oldest first."""
    sql = "SELECT time, action, actor, request FROM assetd.operations WHERE execution_id = $id ORDER BY seq"
    return await db.records(Operation, sql, id=execution_id)
