"""The variables and functions that a flow's expressions can use."""

from functools import partial
from itertools import accumulate
from typing import Any

from assetd.catalog.search import scan
from assetd.config.secrets import Secrets
from assetd.expressions import MAX_SIZE, ExpressionError, Scope
from assetd.flows.dotted import Dotted
from assetd.flows.flow import Flow
from assetd.model.assets import Asset
from assetd.model.filters import AssetFilter
from assetd.model.problems import validate
from assetd.model.values import Json, dumps
from assetd.storage import kv
from assetd.storage.database import Database


def flow_scope(db: Database, flow: Flow, revision: int, secrets: Secrets) -> Scope:
    """What every expression of a flow can read. Its functions wait out an outage of the database."""

    variables = {
        "flow": {"id": flow.id, "namespace": flow.namespace, "revision": revision, "tenantId": db.tenant},
        "vars": flow.variables,
        "labels": Dotted(flow.labels),
    }
    return Scope(
        variables, {"secret": secrets.reveal, "kv": partial(_read_kv, db, flow), "assets": partial(_assets, db)}
    )


def with_parents(namespace: str) -> list[str]:
    """Where a flow of that namespace looks for a key: `a` and `a.b` for `a.b`."""
    return list(accumulate(namespace.split("."), "{}.{}".format))


async def _read_kv(
    db: Database, flow: Flow, /, key: str, namespace: str | None = None, errorOnMissing: bool = True
) -> Any:
    places = [str(namespace)] if namespace else with_parents(flow.namespace)
    entry = await db.with_retries(lambda: kv.nearest(db, places, str(key)))
    if not entry and errorOnMissing:
        raise ExpressionError(f"kv(): {places[-1]} has no key {key!r:.80}. Set it, or pass errorOnMissing=false")
    return entry.value if entry else None


async def _assets(
    db: Database, /, id: Any = None, type: Any = None, namespace: Any = None, metadata: Json | None = None
) -> list[Asset]:
    if not isinstance(metadata or {}, dict):
        raise ExpressionError("assets(): metadata must be a map, such as {'owner': 'data-team'}")
    query = [{"field": key, "value": value} for key, value in (metadata or {}).items()]
    given = {"assetId": id, "assetType": type, "namespace": namespace, "metadataQuery": query}
    wanted = validate(AssetFilter, given | {"includeChildNamespaces": True})

    async def read() -> list[Asset]:
        found, size = [], 0
        async for asset in scan(db, wanted):
            found.append(asset)
            size += len(dumps(asset))
            if size > MAX_SIZE:
                raise ExpressionError(f"assets(): more than {MAX_SIZE >> 20} MiB of assets match. Narrow it")
        return found

    return await db.with_retries(read)
