"""Reads the facets that say whether data is complete and right: partitions and assertions."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from assetd.config.settings import DatasetRule
from assetd.model.checks import DataCheck, read_checks
from assetd.model.errors import BadInput
from assetd.model.names import Dataset
from assetd.model.partitions import Period, read_partitions
from assetd.model.times import parse_time
from assetd.model.values import Json, as_text, storable
from assetd.openlineage.datasets import dig, rule_for

READINESS_FACETS = ("subset", "tags", "nominalTime", "dataQualityAssertions")

Warn = Callable[[str], None]


def read_subset(dataset: Json, warn: Warn) -> list[str]:
    """The partitions that an output's subset facet names."""
    facet = dig(dataset, "outputFacets", "subset", kind=dict) or dig(dataset, "facets", "subset", kind=dict)
    keys, problem = read_partitions([*map(_key, dig(facet, "outputCondition", "partitions", kind=list) or ())])
    if problem:
        warn(f"a partition of its subset facet is left out: {problem}")
    return keys


def _key(partition: Any) -> Any:
    dimensions = dig(partition, "dimensions", kind=dict) or {}
    if len(dimensions) == 1:
        return next(iter(dimensions.values()))
    pairs = (f"{name}={as_text(value)}" for name, value in dimensions.items())
    return dig(partition, "identifier", kind=str | int) or "/".join(pairs)


def read_tag(run_facets: Any, warn: Warn) -> str | None:
    """The value of the run tag `partition`."""
    tags = dig(run_facets, "tags", "tags", kind=list) or ()
    given = [tag.get("value") for tag in tags if (dig(tag, "key") or "").lower() == "partition"]
    keys, problem = read_partitions(given[-1:])
    if problem:
        warn(f"the run tag partition is left out: {problem}")
    return keys[0] if keys else None


def read_nominal_time(run_facets: Any) -> datetime | None:
    with suppress(BadInput):
        return parse_time((dig(run_facets, "nominalTime", "nominalStartTime") or "")[:200])
    return None


def period_rule(dataset: Dataset, rules: Sequence[DatasetRule]) -> list[str] | None:
    """The `partitionBy` and the `timezone` of a dataset's rule."""
    rule = rule_for(dataset.namespace, rules) or rule_for(dataset.canonical().namespace, rules)
    return [rule.partition_by, rule.timezone] if rule and rule.partition_by else None


def partitions_of(entry: Json, tag: str | None, nominal: datetime | None) -> list[str]:
    """A dataset's partitions in a run: by its subset facet, or else by the run's tag or its nominal time."""
    if keys := entry.get("partition") or (tag and [tag]):
        return list(keys)
    if nominal and entry.get("period") and 1 < nominal.year < 9999:
        grain, zone = entry["period"]
        return [Period.containing(grain, nominal, ZoneInfo(zone)).name]
    return []


def read_assertions(dataset: Json, warn: Warn) -> list[DataCheck]:
    """A dataset's assertions as checks, which have yet to get their asset. Of two with one name, a failed one wins."""
    checks: dict[str, DataCheck] = {}
    for holder in ("facets", "inputFacets"):
        assertions = dig(dataset, holder, "dataQualityAssertions", "assertions", kind=object)
        for one in read_checks([*map(_as_check, assertions)] if isinstance(assertions, list) else assertions or []):
            if isinstance(one, str):
                warn(
                    re.sub("^checks", f"{holder}.dataQualityAssertions.assertions", one).replace("passed:", "success:")
                )
            elif one.name not in checks or one.has_failed:
                checks[one.name] = one
    return list(checks.values())


def _as_check(assertion: Any) -> Any:
    if not isinstance(assertion, dict):
        return assertion
    name, column = (dig(assertion, "name") or dig(assertion, "assertion") or "")[:400], dig(assertion, "column")
    if name and column and f"_{column.lower()}_" not in f"_{name.lower()}_":
        name = f"{name}.{column[:99]}"
    return {
        "asset": "any",
        "name": storable(name) or None,
        "passed": assertion.get("success"),
        "severity": "WARN" if (dig(assertion, "severity") or "").upper().startswith("WARN") else "ERROR",
        "message": storable(", ".join(_findings(assertion))) or None,
    }


def _findings(assertion: Json) -> Iterator[str]:
    for name in ("expected", "actual"):
        if (value := dig(assertion, name, kind=str | int | float)) is not None:
            yield f"{name} {value}"
