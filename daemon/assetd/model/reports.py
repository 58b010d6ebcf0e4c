"""A report says that one task run read these assets and wrote those."""

import hashlib
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

from pydantic import Field

from assetd.model import values
from assetd.model.assets import Declaration
from assetd.model.errors import Refused, TooLarge
from assetd.model.fields import ANY_CASE, Count, Model, Name, Namespace, Prose, Time
from assetd.model.limits import Limits
from assetd.model.problems import validate


class Bundle(Model):
    """The graph joins these inputs to these outputs."""

    inputs: list[Declaration] = Field(default_factory=list)
    outputs: list[Declaration] = Field(default_factory=list)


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

    @cached_property
    def fingerprint(self) -> UUID | None:
        """What a repeat of this report shares with it."""
        if self.task_run_id is None:
            return None
        return digest(self.namespace, self.flow_id, self.task_id, self.task_run_id, self.state)


class GuardedReport(Report):
    """Its maker sees to it that it happens once, with a lease or the state of a run, so it needs no receipt."""

    @property
    def fingerprint(self) -> None:
        return None


class Receipt(NamedTuple):
    position: int | None
    refused: dict[str, Refused]
    duplicate: bool = False
    warnings: tuple[str, ...] = ()
    """What was left out of a report that was applied all the same."""

    def to_json(self) -> values.Json:
        refused = [{"id": asset_id, "reason": str(reason)} for asset_id, reason in self.refused.items()]
        receipt = {"position": self.position, "duplicate": self.duplicate, "refused": refused}
        return receipt | {"warnings": list(self.warnings)} if self.warnings else receipt


def digest(*parts: Any) -> UUID:
    return UUID(bytes=hashlib.blake2b(values.dumps(parts).encode(), digest_size=16).digest())


def check_size(size: int, limits: Limits) -> None:
    if size > limits.report_size:
        raise TooLarge(f"the report is larger than limits.reportSize ({limits.report_size} bytes). Split it")


def parse_report(value: Any, size: int, limits: Limits) -> Report:
    check_size(size, limits)
    return validate(Report, value, limits)
