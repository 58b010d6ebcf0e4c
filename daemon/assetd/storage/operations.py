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


async def confirm_first(db: Queries, execution_id: str) -> Operation | None:
    """The first operation on an execution, for telling a client that it was done.

    The lock is a write, so its commit waits until a synchronous standby has the operation too.
    """
    sql = """
        SELECT time, action, actor, request FROM assetd.operations WHERE execution_id = $id
        ORDER BY seq LIMIT 1 FOR SHARE
    """
    return await db.record(Operation, sql, id=execution_id)


async def of_execution(db: Queries, execution_id: str) -> list[Operation]:
    """Oldest first."""
    sql = "SELECT time, action, actor, request FROM assetd.operations WHERE execution_id = $id ORDER BY seq"
    return await db.records(Operation, sql, id=execution_id)
