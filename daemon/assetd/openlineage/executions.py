"""Finds how the executions that lineage events name stand: assetd's own, and the parent runs of other tools."""

from collections.abc import Collection
from uuid import UUID

from assetd.model.exporter import Execution, ExecutionKey
from assetd.model.reports import digest
from assetd.storage import openlineage as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database


def execution_key(namespace: str, execution_id: str) -> UUID:
    return digest("execution", namespace, execution_id)


async def find_executions(db: Database, keys: Collection[ExecutionKey]) -> dict[ExecutionKey, Execution]:
    """Leaves out those of which nothing is known."""
    own = {row["id"]: _execution(row) for row in await db.fetch(sql.EXECUTIONS, [key.id for key in keys])}
    others = {execution_key(*key): key for key in keys if key.id not in own}
    outside = {others[row["key"]]: _execution(row) for row in await db.fetch(sql.PARENTS, list(others))}
    return outside | {key: own[key.id] for key in keys if key.id in own}


def _execution(row: Row) -> Execution:
    return Execution(row["state"], row["started"], row["ended"])
