"""Turns an OpenLineage dataset into an entry: the declaration of its asset, as JSON."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import orjson

from assetd.catalog.renaming import Claim
from assetd.config.settings import DatasetRule
from assetd.model.assets import BUILT_IN_TYPES, Declaration
from assetd.model.errors import BadInput
from assetd.model.fields import ASSET_ID
from assetd.model.limits import Limits
from assetd.model.names import Dataset, is_hashed
from assetd.model.problems import validate
from assetd.model.values import Json, storable, without_bad_values

_STREAMS = {"kafka", "pubsub", "kinesis", "pulsar"}
_WAREHOUSES = {"bigquery", "arn"}
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_LONGEST_NAME = 100_000
_MOST_SYMLINKS = 20
_LONGEST_SYMLINK = 2000


def dig(value: Any, *path: str, kind: Any = str) -> Any:
    """The value at that path, or None if it is not of that kind. A facet that is malformed must not refuse an event."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else None


def identity(dataset: Any) -> tuple[str, str]:
    """A dataset's namespace and name. A number counts as its text. Raises BadInput if either cannot be used."""
    if not isinstance(dataset, dict):
        raise BadInput("it is not a map with a namespace and a name")
    namespace, name = _text(dataset, "namespace"), _text(dataset, "name")
    if not name:
        raise BadInput("its name is empty")
    return namespace, name


def _text(dataset: Json, key: str) -> str:
    value = dataset.get(key)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        value = str(value)
    if not isinstance(value, str) or _HALF_PAIR.search(value):
        raise BadInput(f"it has no {key}" if value is None else f"its {key} is not text")
    if len(value) > _LONGEST_NAME:
        raise BadInput(f"its {key} is longer than {_LONGEST_NAME:,} characters")
    return value


def rule_for(namespace: str, rules: Sequence[DatasetRule]) -> DatasetRule | None:
    return next((rule for rule in rules if fnmatchcase(namespace, rule.match)), None)


def locate(namespace: str, name: str, rules: Sequence[DatasetRule]) -> tuple[str, str | None]:
    """The id and the namespace of a dataset's asset.

    The id ends in a hash, which keeps datasets apart, unless a rule's `idPrefix` and the name make a valid id.
    """
    rule = rule_for(namespace, rules)
    prefix, asset_namespace = (rule.id_prefix, rule.namespace) if rule else (None, None)
    if prefix is not None and re.fullmatch(ASSET_ID, prefix + name) and not is_hashed(prefix + name):
        return prefix + name, asset_namespace
    return Dataset(namespace, name).hashed_id(prefix), asset_namespace


def claims(dataset: Dataset, rules: Sequence[DatasetRule]) -> list[Claim]:
    """The keys of a dataset: that of this spelling, that of its canonical one, and any id that a rule gives that."""
    canonical, stored = dataset.canonical(), Dataset(*map(storable, dataset))
    own_id, own_namespace = locate(*dataset, rules)
    ruled_id, namespace = locate(canonical.namespace, dataset.name, rules)
    keys = {own_id: own_namespace or namespace}
    for key in (canonical.hashed_id(), *(() if is_hashed(ruled_id) else (ruled_id,))):
        keys.setdefault(key, namespace or own_namespace)
    return [Claim(key, stored, namespace) for key, namespace in keys.items()]


def other_names(dataset: Json, rules: Sequence[DatasetRule], warn: Callable[[str], None]) -> list[list[str | None]]:
    """What an entry keeps under `names`: each further key with its rule's namespace, and with a symlink's name."""
    own = Dataset(dataset["namespace"], dataset["name"])
    names = [[claim.key, claim.namespace] for claim in claims(own, rules)[1:]]
    # Flink lists all the topics of one source as its symlinks.
    for symlink in _symlinks(dig(dataset, "facets", kind=dict) or {}, warn) if own.system not in _STREAMS else ():
        names += ([claim.key, claim.namespace, *map(storable, symlink)] for claim in claims(symlink, rules))
    return names


def _symlinks(facets: Json, warn: Callable[[str], None]) -> Iterator[Dataset]:
    identifiers = dig(facets, "symlinks", "identifiers", kind=object) or []
    if not isinstance(identifiers, list) or not isinstance(facets.get("symlinks"), dict | None):
        warn("its symlinks facet is left out: it has no list of identifiers")
        return
    tables = [one for one in identifiers if not isinstance(one, dict) or str(one.get("type")).upper() == "TABLE"]
    if len(tables) > _MOST_SYMLINKS:
        warn(f"its symlinks are left out: it has {len(tables):,}, and the limit is {_MOST_SYMLINKS}")
        return
    for one in tables:
        try:
            symlink = Dataset(*identity(one))
            if len(str(symlink)) > _LONGEST_SYMLINK:
                raise BadInput(f"it is longer than {_LONGEST_SYMLINK:,} characters")
        except BadInput as error:
            warn(f"a symlink is left out: {error}")
            continue
        if symlink.system not in _STREAMS:
            yield symlink


def declare(dataset: Json, rules: Sequence[DatasetRule]) -> Json:
    """The entry for a dataset, with the type, description and metadata that its name and its facets give."""
    namespace, name, facets = dataset["namespace"], dataset["name"], dig(dataset, "facets", kind=dict) or {}
    asset_id, asset_namespace = locate(namespace, name, rules)
    system = Dataset(namespace, name).system
    is_file = Dataset(namespace, name).is_file
    symlinks = dig(facets, "symlinks", "identifiers", kind=list) or []
    table = next((dig(link, "name") for link in symlinks if dig(link, "type") == "TABLE"), None)
    is_database = not is_file and system not in _STREAMS and ("://" in namespace or system in _WAREHOUSES)
    kind = "Table" if is_database or (table and system not in _STREAMS) else "File" if is_file else "Dataset"
    parts = (name if is_database else table or name).rsplit(".", 2) if kind == "Table" else [name]
    owners = [dig(owner, "name") for owner in dig(facets, "ownership", "owners", kind=list) or []]
    rows = dig(dataset, "outputFacets", "outputStatistics", "rowCount", kind=int | float)
    known = {
        "system": system,
        **dict(zip(("name", "schema", "database"), reversed(parts), strict=False)),
        "table": table,
        "owner": owners[0] if owners else None,
        "rowCount": None if isinstance(rows, float) and math.isfinite(rows) else rows,  # A NaN earns a warning.
    }
    metadata = dig(facets, "assetd_asset", "metadata", kind=dict) or {
        key: storable(value) if isinstance(value, str) else value for key, value in known.items() if value is not None
    }
    description = dig(facets, "documentation", "description")
    return {
        "id": asset_id,
        "type": _relayed_type(facets) or BUILT_IN_TYPES[kind],
        "namespace": asset_namespace,
        "description": storable(description) if description else None,
        "metadata": metadata | {"openlineage_namespace": storable(namespace), "openlineage_name": storable(name)},
    }


def without_bad_parts(entry: Json, dataset: Json, limits: Limits, warn: Callable[[str], None]) -> Json:
    """The entry that `declare` gave for this dataset, less what cannot be stored."""
    facet = dig(dataset, "facets", "assetd_asset", kind=dict) or {}
    if facet.get("type") not in (None, entry["type"]):
        warn("the type in its assetd_asset facet is left out: it must be text of 1 to 500 characters, not all blank")
    if not isinstance(facet.get("metadata"), dict | None):
        warn("the metadata in its assetd_asset facet is left out: it is not a map")
    metadata, reasons = without_bad_values(entry["metadata"], limits.metadata_depth)
    for key, reason in reasons.items():
        warn(f"the metadata key {key!r:.80} is left out: it {reason}")
    return _shrunk_to_fit(
        entry | {"metadata": metadata}, limits.change_size // 2, warn
    )  # A write makes two events of it.


def _shrunk_to_fit(entry: Json, most_bytes: int, warn: Callable[[str], None]) -> Json:
    """The entry, with its largest values left out until it takes at most `most_bytes`."""
    if (excess := len(orjson.dumps(entry)) - most_bytes) <= 0:
        return entry
    metadata = dict(entry["metadata"])
    sizes: dict[str | None, int] = {key: len(orjson.dumps({key: value})) - 1 for key, value in metadata.items()}
    sizes[None] = len(orjson.dumps(entry["description"])) - len("null")
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        if key is None:
            entry = entry | {"description": None}
        else:
            del metadata[key]
        excess -= sizes[key]
        part = "its description" if key is None else f"the metadata key {key!r:.80}"
        warn(f"{part} is left out: it is too large for limits.changeSize")
    return entry | {"metadata": metadata}


def _relayed_type(facets: Json) -> str | None:
    """The type that another assetd sent, if it is valid."""
    given = dig(facets, "assetd_asset", "type")
    try:
        return validate(Declaration, {"id": "any", "type": given}).type if given else None
    except BadInput:
        return None
