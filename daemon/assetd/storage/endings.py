"""The endings of executions that Flow triggers have yet to read. The database itself adds them."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from assetd.model.executions import NewExecution
from assetd.model.values import Json
from assetd.storage.queries import Queries


class Ending(NamedTuple):
    """How an execution ended, for the trigger `trigger_id` of `flow`."""

    id: int
    flow: str
    trigger_id: str
    origin: datetime
    chain: list[str]
    variables: Json
    loads: int
    """How often the triggers had been changed when it was read."""


class GivenUp(NamedTuple):
    flow: str
    trigger_id: str
    endings: int


async def unread(db: Queries) -> list[Ending]:
    """The oldest 200 endings, or 8 MiB of them, of the triggers that are at work."""
    sql = """
        SELECT e.id, flow, trigger_id, origin, chain, variables, (SELECT loads FROM assetd.cursor) FROM (
            SELECT own.id, sum(size) OVER (ORDER BY own.id) - size AS bytes_before FROM assetd.triggers t, LATERAL (
                SELECT id, size FROM assetd.endings WHERE (flow, trigger_id) = (t.flow, t.id) ORDER BY id LIMIT 200
            ) own
            WHERE t.follows IS NOT NULL AND NOT t.suspended ORDER BY own.id LIMIT 200
        ) page, LATERAL (SELECT * FROM assetd.endings WHERE id = page.id LIMIT 1) e
        WHERE bytes_before < 8388608 ORDER BY e.id
    """
    return await db.records(Ending, sql)


async def store(db: Queries, started: Mapping[int, NewExecution | None]) -> set[int]:
    """Deletes these endings and queues what each starts. Gives those that no other daemon had taken first."""
    sql = """
        WITH taken AS (
            DELETE FROM assetd.endings WHERE id = ANY (ARRAY(
                SELECT id FROM assetd.endings WHERE id = ANY ($ids::bigint[]) ORDER BY id FOR UPDATE
            ))
            RETURNING id
        )
        SELECT ARRAY(TABLE taken), assetd.enqueue((
            SELECT json_agg(execution ORDER BY id)
            FROM ROWS FROM (unnest($starting::bigint[]), json_array_elements($executions)) new (id, execution)
            WHERE id = ANY (ARRAY(TABLE taken))
        ))
    """
    starting = {ending: execution for ending, execution in started.items() if execution}
    return set(await db.value(sql, ids=list(started), starting=list(starting), executions=list(starting.values())))


async def give_up(db: Queries) -> list[GivenUp]:
    """Deletes the endings whose trigger is gone, and counts them."""
    sql = """
        WITH gone AS (
            DELETE FROM assetd.endings e WHERE NOT EXISTS (
                SELECT FROM assetd.triggers WHERE (flow, id) = (e.flow, e.trigger_id) AND follows IS NOT NULL
            )
            RETURNING flow, trigger_id
        )
        SELECT flow, trigger_id, count(*) AS endings FROM gone GROUP BY 1, 2 ORDER BY 1, 2
    """
    return await db.records(GivenUp, sql)
