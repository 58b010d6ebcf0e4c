"""Finds the status of the executions that lineage events name: assetd's own, and the parent runs of other tools."""

from collections.abc import Collection
from uuid import UUID

from assetd.model.executions import ExecutionKey, ExecutionStatus
from assetd.model.reports import digest
from assetd.storage import executions, openlineage
from assetd.storage.database import Database


def execution_key(namespace: str, execution_id: str) -> UUID:
    """The key under which a parent run is found from the execution id that lineage events give it."""
    return digest("execution", namespace, execution_id)


async def find_executions(db: Database, keys: Collection[ExecutionKey]) -> dict[ExecutionKey, ExecutionStatus]:
    """The status of each execution that assetd knows. The others are left out."""
    own = await executions.statuses(db, [key.id for key in keys])
    others = {execution_key(*key): key for key in keys if key.id not in own}
    outside = {others[key]: status for key, status in (await openlineage.parent_statuses(db, list(others))).items()}
    return outside | {key: own[key.id] for key in keys if key.id in own}
