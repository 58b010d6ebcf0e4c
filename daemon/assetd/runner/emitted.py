"""Turns the assets that a task emitted into bundles. A bad value or entry costs only itself, and is named."""

from collections.abc import Iterator, Sequence
from typing import Any

from assetd.model.assets import Declaration
from assetd.model.checks import read_checks
from assetd.model.limits import Limits
from assetd.model.problems import Invalid, M, Warnings, validate
from assetd.model.reports import Bundle, check_size
from assetd.model.schemas import read_schemas
from assetd.model.values import Json, dumps, without_bad_values

_SIDES = ("inputs", "outputs")
_ESSENTIAL = ("id", "type", "namespace")
"""The fields without which an entry would mean something else than the task meant."""
_SIZE_OF_A_BAD_ENTRY = 64
"""What one counts toward `limits.reportSize`, so that the work on a flood of them ends."""


class EmittedAssets:
    """The valid entries as `bundles`, and why the rest is `left_out`. Raises TooLarge if a report cannot hold them."""

    def __init__(self, sources: Sequence[Any], limits: Limits) -> None:
        self.left_out = Warnings()
        self._limits = limits
        self._size = 0
        self.bundles = [bundle for bundle in map(self._bundle, sources) if bundle.asset_ids()]

    def _bundle(self, source: Any) -> Bundle:
        sides: dict[str, list[Declaration]] = {side: [] for side in _SIDES}
        if not isinstance(source, dict):
            self.left_out.add("emitted assets were left out: they must be a map, with inputs or outputs")
            return Bundle()
        for side, entries in source.items():
            if side in ("schemas", "checks"):
                continue
            if side not in _SIDES or not isinstance(entries, list | tuple):
                takes = "assets takes the lists inputs, outputs, schemas and checks"
                self.left_out.add(f"the emitted assets.{side} was left out: {takes}")
                continue
            declarations = (self._entry(entry, f"{side}[{index}]") for index, entry in enumerate(entries))
            sides[side] = [declared for declared in declarations if declared]
        schemas = list(self._valid_ones(read_schemas(source.get("schemas", ()), self._limits)))
        checks = list(self._valid_ones(read_checks(source.get("checks", ()))))
        return Bundle(inputs=sides["inputs"], outputs=sides["outputs"], schemas=schemas, checks=checks)

    def _valid_ones(self, entries: Iterator[M | str]) -> Iterator[M]:
        """The valid schemas or checks. They take none of the report's room, so they cannot cost a task its writes."""
        for one in entries:
            if isinstance(one, str):
                self.left_out.add(f"the emitted {one}")
                self._size += _SIZE_OF_A_BAD_ENTRY
                check_size(self._size, self._limits)
            else:
                yield one

    def _entry(self, entry: Any, place: str) -> Declaration | None:
        try:
            declared = self._valid(entry)
            self._size += len(dumps(declared.model_dump(exclude_defaults=True)))
        except (Invalid, TypeError) as error:  # A plug-in may emit what is no JSON.
            named = f" ({entry['id']})" if isinstance(entry, dict) and isinstance(entry.get("id"), str) else ""
            self.left_out.add(f"the emitted {place}{named} is not valid, and was left out: {error}")
            declared = None
            self._size += _SIZE_OF_A_BAD_ENTRY
        check_size(self._size, self._limits)
        return declared

    def _valid(self, entry: Any) -> Declaration:
        try:
            return validate(Declaration, entry, self._limits)
        except Invalid as invalid:
            if any(not problem.path or problem.path[0] in _ESSENTIAL for problem in invalid.problems):
                raise
        kept, reasons = self._without_bad_values(entry)
        try:
            declared = validate(Declaration, kept, self._limits)
        except Invalid as invalid:  # A field of the wrong kind, such as a list for `description`.
            reasons |= {str(problem.path[0]): problem.message for problem in invalid.problems}
            declared = validate(Declaration, {key: kept[key] for key in kept if key not in reasons}, self._limits)
        for name, reason in reasons.items():
            self.left_out.add(f"{declared.id}: {name} was left out: it {reason}")
        return declared

    def _without_bad_values(self, entry: Json) -> tuple[Json, dict[str, str]]:
        depth, metadata = self._limits.metadata_depth, entry.get("metadata")
        if not isinstance(metadata, dict):
            return without_bad_values(entry, depth)
        kept, reasons = without_bad_values(entry | {"metadata": None}, depth)
        kept["metadata"], inner = without_bad_values(metadata, depth)
        return kept, reasons | {f"metadata.{key}": reason for key, reason in inner.items()}


def overwrites(bundles: Sequence[Bundle]) -> Iterator[str]:
    """A message for each value that a later entry for the same asset replaces with another."""
    for side in _SIDES:
        by_id: dict[str, list[Declaration]] = {}
        for bundle in bundles:
            for declared in getattr(bundle, side):
                by_id.setdefault(declared.id, []).append(declared)
        for asset_id, entries in by_id.items():
            for name, given in _values_by_name(entries).items() if len(entries) > 1 else ():
                if lost := next((value for value in given if value != given[-1]), None):
                    yield (
                        f"{asset_id} is named {len(entries)} times in {side}, and recorded once: "
                        f"{name} = {given[-1]:.100} overwrites {lost:.100}. "
                        "To keep each, give them different ids, or put the values in one list"
                    )


def _values_by_name(entries: list[Declaration]) -> dict[str, list[str]]:
    """What the entries give for each field and each key of the metadata, in order and as JSON."""
    given: dict[str, list[str]] = {}
    for declared in entries:
        fields = declared.model_dump(by_alias=True, exclude_none=True, exclude={"metadata"})
        adds_up = "partition" if declared.partition is not None else None
        fields |= {f"metadata.{key}": value for key, value in declared.metadata.items() if key != adds_up}
        for name, value in fields.items():
            given.setdefault(name, []).append(dumps(value))
    return given
