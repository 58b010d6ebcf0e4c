"""A finding is one thing that is wrong. A trouble is the findings of one cause, with those that they explain."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from assetd.model.times import iso
from assetd.storage.troubles import MOST_COUNTED
from assetd.triggers.steps import Remedy

Kind = Literal["FLOW", "JOB", "CHECK", "DEADLINE", "STALE", "HELD", "EXPORTER", "SOURCE", "TRIGGER", "LAG", "PARKED"]

_MOST_APART = 3
"""If more causes than this come from one run, they are one trouble."""
_TITLES: dict[Kind, str] = {
    "DEADLINE": "Deadlines of {} were missed",
    "STALE": "Assets that {} watches are stale",
    "HELD": "Flows have waited long for {}",
    "SOURCE": "Sources of {} need attention",
}


class FindingJson(TypedDict):
    kind: Kind
    summary: str
    error: str | None
    time: str | None
    count: Annotated[int, Field(description="How many alike it stands for. The ids are those of the latest.")]
    hasMore: Annotated[bool, Field(description="There may be more than were counted.")]
    flow: str | None
    asset: str | None
    partitions: list[str]
    executionId: str | None
    runId: str | None
    groupId: str | None
    retrySince: Annotated[
        str | None, Field(description="If retrying the flow's executions is a remedy: when the first of them ended.")
    ]
    remedy: Annotated[Remedy | None, Field(description="What an operator can do to its execution, flow or group.")]


class TroubleJson(TypedDict):
    id: str
    kind: Kind
    summary: str
    time: str | None
    findings: list[FindingJson]
    holdsUp: list[FindingJson]


@dataclass(eq=False)
class Finding:
    kind: Kind
    subject: str
    """The findings of one kind and subject have one cause."""
    summary: str
    time: datetime | None
    error: str | None = None
    count: int = 1
    has_more: bool = False
    plural: str | None = None
    """Findings that share this are told as one, with their number before it."""
    flow: str | None = None
    task_id: str | None = None
    asset: str | None = None
    partitions: Sequence[str] = ()
    is_for_all: bool = False
    """It bears on other partitions than those that it lists."""
    execution_id: str | None = None
    run_id: str | None = None
    group_id: str | None = None
    retry_since: datetime | None = None
    remedy: Remedy | None = None
    """Any but RETRY, which `retry_since` implies."""
    is_retired: bool = False
    """Its flow is removed or disabled, so it counts only if it holds something up."""
    family: str | None = None
    """The root run that has reported it, or else the job."""
    causes: list["Finding"] = field(default_factory=list)

    def first_causes(self) -> list["Finding"]:
        """The findings behind it that nothing explains. In a circle of causes, it is its own."""
        behind, seen = [self], {self}
        for one in behind:
            behind += (cause for cause in dict.fromkeys(one.causes) if cause not in seen)
            seen.update(one.causes)
        return [one for one in behind if not one.causes] or [self]


def capped(number: int, *, has_more: bool = False) -> str:
    return f"{min(number, MOST_COUNTED) if has_more else number:,}{'+' * has_more}"


def gather(findings: Sequence[Finding]) -> list[TroubleJson]:
    """One trouble for each cause, newest first. Those without a time are about the present, and come first."""
    subjects: dict[tuple[Kind, str | None], set[str]] = defaultdict(set)
    for one in findings:
        if one.family and not one.causes:
            subjects[one.kind, one.family].add(one.subject)
    crowded = {
        (kind, subject): f"{kind}:{family}"
        for (kind, family), some in subjects.items()
        for subject in (some if len(some) > _MOST_APART else ())
    }
    own: dict[str, list[Finding]] = defaultdict(list)
    held_up: dict[str, list[Finding]] = defaultdict(list)
    for one in findings:
        causes = one.first_causes()
        for id in {crowded.get((cause.kind, cause.subject), f"{cause.kind}:{cause.subject}") for cause in causes}:
            (own if causes == [one] else held_up)[id].append(one)
    troubles = [
        _trouble(id, some, held_up[id])
        for id, some in own.items()
        if not all(one.is_retired for one in (*some, *held_up[id]))
    ]
    return sorted(troubles, key=lambda one: (one["time"] or "~", one["id"]), reverse=True)


def _trouble(id: str, own: list[Finding], held_up: list[Finding]) -> TroubleJson:
    findings, kind, subjects = described(own), own[0].kind, {one.subject for one in own}
    if len(findings) == 1:
        summary = findings[0]["summary"]
    elif kind == "CHECK":
        summary = f"Checks have failed on {len(subjects):,} assets"
    elif len(subjects) > 1:
        summary = f"{len(subjects):,} jobs of one run have failed"
    else:
        summary = _TITLES.get(kind, "{} has failed").format(own[0].subject)
    effects = sorted(described(held_up), key=lambda one: (one["kind"] != "DEADLINE", one["retrySince"] is None))
    return TroubleJson(id=id, kind=kind, summary=summary, time=findings[0]["time"], findings=findings, holdsUp=effects)


def described(findings: Iterable[Finding]) -> list[FindingJson]:
    """The findings, newest first, with those that are alike as one."""
    alike: dict[object, list[Finding]] = defaultdict(list)
    for one in sorted(findings, key=lambda one: (iso(one.time) if one.time else "~", *one.partitions), reverse=True):
        alike[one.plural or one].append(one)
    return [*map(_as_one, alike.values())]


def _as_one(alike: list[Finding]) -> FindingJson:
    latest, has_more = alike[0], any(one.has_more for one in alike)
    retry_since = min((one.retry_since for one in alike if one.retry_since), default=None)
    return FindingJson(
        kind=latest.kind,
        summary=f"{len(alike):,}{'+' * has_more} {latest.plural}" if alike[1:] else latest.summary,
        error=latest.error,
        time=iso(latest.time) if latest.time else None,
        count=len(alike) if alike[1:] else latest.count,
        hasMore=has_more,
        flow=latest.flow,
        asset=latest.asset,
        partitions=sorted({key for one in alike for key in one.partitions}, reverse=True),
        executionId=latest.execution_id,
        runId=latest.run_id,
        groupId=latest.group_id,
        retrySince=iso(retry_since) if retry_since else None,
        remedy="RETRY" if retry_since else latest.remedy,
    )
