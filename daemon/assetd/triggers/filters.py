"""What the trigger types that filter assets have in common."""

from collections.abc import Iterator
from typing import Self

from pydantic import model_validator

from assetd.expressions import is_template
from assetd.flows.triggers import Fate, Trigger
from assetd.model.assets import EXTERNAL, Asset, full_type
from assetd.model.filters import AssetFilter, Check, look_up
from assetd.model.problems import Invalid, Path, Problem
from assetd.model.values import Json, dumps, within


class AssetTrigger(Trigger, AssetFilter):
    @model_validator(mode="after")
    def _filters_are_constant(self) -> Self:
        filters: dict[Path, str] = {("assetType",): self.asset_type or ""}
        filters |= {("metadataQuery", n): dumps(c.value) for n, c in enumerate(self.metadata_query)}
        message = "a trigger's filter is not rendered. Write the value itself"
        if problems := [Problem(path, message) for path, text in filters.items() if is_template(text)]:
            raise Invalid(problems)
        return self

    def asset_ids(self) -> list[str]:
        return [self.asset_id] if self.asset_id else []

    def advice(self, source: Json) -> Iterator[Problem]:
        if full := full_type(self.asset_type):
            message = f"matches only assets whose type is the very text {self.asset_type}. Did you mean {full}?"
            yield Problem(("assetType",), message)
        for n, condition in enumerate(self.metadata_query):
            if isinstance(condition.value, float) and condition.type in ("EQUAL_TO", "NOT_EQUAL_TO", "STARTS_WITH"):
                message = f"reads as the number {condition.value}, and is compared as that text. Put quotes around it"
                yield Problem(("metadataQuery", n, "value"), message)
        for name in ("assetId", "namespace", "assetType", "metadataQuery", "allOf", "anyOf", "onlyIfChanged"):
            if name in source and source[name] in (None, []):
                yield Problem((name,), "is empty, so every asset passes it. Fill it in, or remove it")

    def hints(self, asset: Asset, checks: list[Check]) -> Iterator[str]:
        """The usual mistakes behind a filter that does not hold."""
        for name, wanted, actual, holds in checks:
            if holds:
                continue
            if name == "events" and not wanted:
                yield "The trigger has no `events`, so it never fires. Add `events: [CREATED, UPDATED]`."
            elif name == "events" and {"CREATED", "UPDATED"} & {*wanted} and actual in ("CREATED", "UPDATED"):
                yield "Only an asset's first write is CREATED, even a placeholder's. List both CREATED and UPDATED."
            elif name == "events" and actual == "USED":
                return  # Each write has a USED event beside it, and hints on both would come twice.
            elif name == "namespace" and actual is None:
                yield (
                    "The asset is Global: it has no namespace. Declare it with one, "
                    "or remove the trigger's `namespace`."
                )
            elif name == "namespace" and within(actual, wanted):
                yield "`namespace` must match exactly. Add `includeChildNamespaces: true` to take in its children."
            elif name == "assetType" and actual.lower().endswith("." + wanted.lower()):
                yield f"`assetType` must be the full type. Write `assetType: {actual}`."
            elif name == "assetType" and actual == EXTERNAL:
                yield "The asset is a placeholder: it was read, but nothing has declared it with a `type` yet."
        for condition in self.metadata_query:
            if condition.check(asset["metadata"]).holds:
                continue
            if look_up(asset["metadata"], condition.field) is None:
                keys = ", ".join(asset["metadata"]) or "none"
                yield f"The asset's metadata has no value for `{condition.field}`. Its keys: {keys:.300}."
            elif condition.type == "EQUAL_TO" and isinstance(condition.value, list):
                yield "EQUAL_TO compares with the whole list. For any one of its values, write `type: IN`."


def unmatched(checks: list[Check]) -> Fate | None:
    """The fate of an event or an asset that fails some of these checks."""
    failed = " and ".join(f"`{check.filter}`" for check in checks if not check.holds)
    return Fate("PASSED_OVER", f"passed over: it does not match the trigger's {failed}") if failed else None
