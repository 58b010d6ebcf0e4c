"""A report says that one task run read these assets and wrote those."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import orjson
from pydantic import Field, ValidationError

from assetd.model.assets import Asset, Declaration
from assetd.model.batches import batches
from assetd.model.checks import DataCheck, read_checks
from assetd.model.errors import AssetdError, Refused, TooLarge, result_or_error
from assetd.model.fields import ANY_CASE, Count, Model, Name, Namespace, Prose, Time
from assetd.model.limits import Limits
from assetd.model.links import Job
from assetd.model.problems import MOST_PROBLEMS_SHOWN, Invalid, Warnings, validate
from assetd.model.schemas import Layout, Schema, read_schemas

LARGE_REPORT = 64 * 1024
"""The size in bytes above which a report is validated in a thread."""
_VALIDATED_TOGETHER = 25
"""How many keys or assets are validated together. No more than these can be wrong before the search stops."""

WRITING_STATES = ("SUCCESS", "WARNING")
"""A run that ends in one of these has written its outputs."""


class Bundle(Model):
    """Inputs and outputs that belong together: the graph joins each of the first to each of the second."""

    inputs: list[Declaration] = Field(default_factory=list)
    outputs: list[Declaration] = Field(default_factory=list)
    schemas: Sequence[Schema] = ()
    checks: Sequence[DataCheck] = ()

    def asset_ids(self) -> list[str]:
        """Every id that it holds, or alias."""
        found = [declared.id for declared in self.inputs + self.outputs]
        for schema in self.schemas:
            found += {schema.asset, *(source.asset for column in schema.columns for source in column.sources)}
        return found + [check.asset for check in self.checks] if self.checks else found


class Defaults(Model):
    """What an asset gets if the report creates it, and its entries do not say."""

    type: Name | None = None
    namespace: Namespace | None = None


class Report(Bundle):
    namespace: Namespace
    flow_id: Name
    task_id: Name
    state: Annotated[Literal["SUCCESS", "WARNING", "FAILED", "KILLED"], ANY_CASE] = "SUCCESS"
    flow_revision: Count | None = None
    execution_id: Name | None = None
    task_run_id: Name | None = None
    start_date: Time | None = None
    end_date: Time | None = None
    error_message: Prose | None = None
    defaults: Defaults | None = None
    recall_refusals: bool = False

    @cached_property
    def fingerprint(self) -> UUID | None:
        """The key by which a duplicate of this report is recognised. Without a `taskRunId` there is none."""
        if self.task_run_id is None:
            return None
        return digest(self.namespace, self.flow_id, self.task_id, self.task_run_id, self.state)

    @property
    def refusal_mark(self) -> UUID | None:
        """A second key, kept beside the fingerprint if part of the report was refused or left out."""
        return digest(self.fingerprint, "refused") if self.recall_refusals and self.fingerprint else None

    @property
    def job(self) -> Job:
        return Job(self.namespace, self.flow_id, self.task_id)

    @property
    def execution(self) -> str | None:
        """A key that the reports of one execution share."""
        return self.execution_id and f"{self.namespace}/{self.flow_id}/{self.execution_id}"


class ReportWithWarnings(Report):
    """A report of which something was left out when it was read."""

    warnings: tuple[str, ...] = ()


class GuardedReport(Report):
    """A report that needs no receipt, because a lease or the state of a run already makes it happen once."""

    @property
    def fingerprint(self) -> None:
        return None


class Receipt(NamedTuple):
    """The answer to a report: the position of its lineage event, if it has one, and the refused writes by asset id."""

    position: int | None
    refused: dict[str, Refused]
    duplicate: bool = False
    warnings: tuple[str, ...] = ()
    """What was left out of a report that was applied all the same."""

    def with_warnings(self, warnings: Iterable[str]) -> "Receipt":
        return self._replace(warnings=(*self.warnings, *warnings))


class Findings(NamedTuple):
    """What the way in knows of a run, beyond its report."""

    emitted: Sequence[Bundle] = ()
    """What its task emitted."""
    triggered_by: Sequence[str] = ()
    """The ids that its flow's triggers name. In the graph they feed its outputs."""
    layouts: Mapping[str, Layout] = {}
    """Columns by asset id, for those that do not come as `schemas`."""
    is_linked: bool = False
    """The way in adds the run to the graph itself."""
    within: Sequence[str] = ()
    """The execution of ours that it is part of, or its OpenLineage parents up to the root."""
    is_ours: bool = False
    is_history: bool = False
    """The run has failed, and has since been run again with success."""
    has_outputs: bool = False
    """The run is known to have other outputs than those of its report, or none at all, as a test has."""
    partition_in: Callable[[Asset], object] = lambda asset: None
    """The run's partition in an asset that its report does not name."""


def digest(*parts: Any) -> UUID:
    """A hash of JSON values, as a UUID. Digests are stored, so the way they are made must not change."""
    return UUID(hex_digest(*parts))


def hex_digest(*parts: Any) -> str:
    return hashlib.blake2b(orjson.dumps(parts, option=orjson.OPT_UTC_Z), digest_size=16).hexdigest()


def check_size(size: int, limits: Limits) -> None:
    if size > limits.report_size:
        raise TooLarge(f"the report is larger than limits.reportSize ({limits.report_size} bytes). Split it")


def parse_report(value: Any, size: int, limits: Limits, mistakes: int = MOST_PROBLEMS_SHOWN) -> Report:
    check_size(size, limits)
    if not (isinstance(value, dict) and ("schemas" in value or "checks" in value)):
        return _validated(value, limits, mistakes)
    fields, warnings = dict(_validated(value | {"schemas": (), "checks": ()}, limits, mistakes)), Warnings()
    for name, read in (("schemas", partial(read_schemas, limits=limits)), ("checks", read_checks)):
        fields[name] = []
        for one in read(value[name]) if value.get(name) is not None else ():
            warnings.add(one) if isinstance(one, str) else fields[name].append(one)
    return ReportWithWarnings.model_construct(**fields, warnings=tuple(warnings))


async def parse_reports(
    given: Iterable[tuple[Any, int]],
    limits: Limits,
    give_way: Callable[[], Awaitable[None]],
    mistakes: int = MOST_PROBLEMS_SHOWN,
) -> list[Report | AssetdError]:
    """A report or an error for each value, which comes with its size. It calls `give_way` every little while."""
    parsed = []
    for value, size in given:
        if size > LARGE_REPORT:
            parsed.append(await asyncio.to_thread(result_or_error, parse_report, value, size, limits, mistakes))
        else:
            parsed.append(result_or_error(parse_report, value, size, limits, mistakes))
        if len(parsed) % 16 == 0 or size > 4096:
            await give_way()
    return parsed


def _validated(value: Any, limits: Limits, mistakes: int) -> Report:
    """Validates a report, and stops at its first mistakes: each takes far more memory than its text."""
    stopped = False
    if isinstance(value, dict):
        if len(value) > _VALIDATED_TOGETHER:  # No model has so many fields, so what is kept of the value is wrong too.
            fields = {field.alias for field in Report.model_fields.values()}
            kept = [*islice(value, _VALIDATED_TOGETHER), *(value.keys() & fields)]
            value, stopped = {key: value[key] for key in kept}, True
        for side in ("inputs", "outputs"):
            if isinstance(entries := value.get(side), list) and len(entries) > _VALIDATED_TOGETHER:
                value = value | {side: _up_to_first_mistakes(entries, limits)}
                stopped |= len(value[side]) < len(entries)
    try:
        return validate(Report, value, limits, mistakes)
    except Invalid as invalid:
        if stopped:
            raise Invalid(invalid.problems, partial=True) from None
        raise


def _up_to_first_mistakes(entries: list[Any], limits: Limits) -> list[Any]:
    """The entries as declarations. The first few that hold a mistake stay as they are, and end the list."""
    declared: list[Any] = []
    for some in batches(entries, _VALIDATED_TOGETHER):
        try:
            declared += Bundle.model_validate({"inputs": some}, context=limits).inputs
        except ValidationError:
            return declared + some
    return declared
