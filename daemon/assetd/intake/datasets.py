"""Names the asset that an OpenLineage dataset stands for."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from assetd.flows.config import DatasetRule
from assetd.model.assets import BUILT_IN_TYPES
from assetd.model.fields import ASSET_ID
from assetd.model.reports import digest
from assetd.model.values import Json, storable

_FILE_SYSTEMS = {"file", "s3", "s3a", "gs", "hdfs", "abfs", "abfss", "wasb", "wasbs", "dbfs", "ftp", "sftp"}
_STREAMS = {"kafka", "pubsub", "kinesis", "pulsar"}
_WAREHOUSES = {"bigquery", "arn"}
_DERIVED = re.compile(r".*:[0-9a-f]{12}")


def dig(value: Any, *path: str, kind: Any = str) -> Any:
    """What stands at that path, if it is of that kind. Producers get facets wrong, and that refuses no event."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else None


def locate(namespace: str, name: str, rules: Sequence[DatasetRule]) -> tuple[str, str | None]:
    """The asset's id and namespace. Unless a rule gives the name a place of its own, a hash keeps ids apart."""
    rule = next((rule for rule in rules if fnmatchcase(namespace, rule.match)), None)
    prefix, place = (rule.id_prefix, rule.namespace) if rule else (None, None)
    if prefix is not None and re.fullmatch(ASSET_ID, prefix + name) and not _DERIVED.fullmatch(prefix + name):
        return prefix + name, place
    start = f"{_system(namespace)}:" if prefix is None else prefix
    words = re.sub(r"[^a-zA-Z0-9._-]+", "_", name.replace("/", ".")).strip("._-")
    readable = (start + words[len(start) - 137 :]).lstrip("._-") or "dataset"
    return f"{readable}:{digest(namespace, name).hex[:12]}", place


def declare(dataset: Json, rules: Sequence[DatasetRule]) -> Json:
    """An entry for a report's outputs."""
    namespace, name, facets = dataset["namespace"], dataset["name"], dig(dataset, "facets", kind=dict) or {}
    asset_id, asset_namespace = locate(namespace, name, rules)
    system = _system(namespace)
    symlinks = dig(facets, "symlinks", "identifiers", kind=list) or []
    table = next((dig(link, "name") for link in symlinks if dig(link, "type") == "TABLE"), None)
    is_database = system not in _FILE_SYSTEMS | _STREAMS and ("://" in namespace or system in _WAREHOUSES)
    kind = (
        "Table"
        if is_database or (table and system not in _STREAMS)
        else "File"
        if system in _FILE_SYSTEMS
        else "Dataset"
    )
    parts = (name if is_database else table or name).rsplit(".", 2) if kind == "Table" else [name]
    owners = [dig(owner, "name") for owner in dig(facets, "ownership", "owners", kind=list) or []]
    known = {
        "system": system,
        **dict(zip(("name", "schema", "database"), reversed(parts), strict=False)),
        "table": table,
        "owner": owners[0] if owners else None,
        "rowCount": dig(dataset, "outputFacets", "outputStatistics", "rowCount", kind=int),
    }
    metadata = dig(facets, "assetd_asset", "metadata", kind=dict) or {
        key: storable(value) if isinstance(value, str) else value for key, value in known.items() if value is not None
    }
    description = dig(facets, "documentation", "description")
    return {
        "id": asset_id,
        "type": dig(facets, "assetd_asset", "type") or BUILT_IN_TYPES[kind],
        "namespace": asset_namespace,
        "description": storable(description) if description else None,
        "metadata": metadata | {"openlineage_namespace": storable(namespace), "openlineage_name": storable(name)},
    }


def _system(namespace: str) -> str:
    return re.sub(r"[^a-z0-9._-]+", "_", namespace.lower().partition(":")[0]).strip("._-")[:40] or "dataset"
