"""Judges one input from the facts: whether it is there, and whether it has passed its checks. It does no I/O."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

from assetd.model.assets import Writes
from assetd.model.errors import BadInput
from assetd.model.facts import FAILURE, TODAY, Facts, Moment, Need, Result, WrittenPartition, in_spans
from assetd.model.groups import Hold
from assetd.model.partitions import GRAINS, WHOLE_TABLE, Partition, Period, contains, period_of, sort_key, spans
from assetd.model.times import iso
from assetd.model.values import some_of

_FORMS = ("NOT_FAILED", "PASSED")


def _required_checks(given: Any) -> Any:
    if isinstance(given, str) and given.strip().upper() in _FORMS:
        return given.strip().upper()
    if isinstance(given, list) and given and all(type(name) in (str, int) and str(name).strip() for name in given):
        if not (forms := [name for name in given if name in _FORMS]):
            return [str(name) for name in given]
        raise BadInput(f"lists the names of checks. Write `checks: {forms[0]}`, without a list")
    raise BadInput(f"must be NOT_FAILED, PASSED, or a list of the names of checks, not {given!r:.60}")


RequiredChecks = Annotated[
    Literal["NOT_FAILED", "PASSED"] | list[str],
    PlainValidator(_required_checks),
    WithJsonSchema({"anyOf": [{"enum": list(_FORMS)}, {"type": "array", "items": {"type": "string"}}]}),
]


class Standing(NamedTuple):
    """What is known of an input since it was last written."""

    results: list[list[Result]]
    """Those that count, for each of the written partitions that it is made of, or else for the whole table."""
    writers: list[str]
    """The runs that its latest writes were part of."""

    @property
    def failure(self) -> Result | None:
        return next((one for some in self.results for one in some if one.name == FAILURE), None)

    @property
    def failed_checks(self) -> list[Result]:
        return list({one.id: one for some in self.results for one in some if one.failed and one.name}.values())


def to_seconds(time: str | datetime) -> str:
    return iso(datetime.fromisoformat(time) if isinstance(time, str) else time)[:19] + "Z"


def written_parts(name: str, partition: Partition, facts: Facts, at: Moment) -> list[WrittenPartition]:
    near = in_spans(facts.partitions.get(facts.id_of(name), ()), spans(partition.name))
    return [one for one in near if one.first <= at.position and partition.overlaps(one.key)]


def is_there(need: Need, facts: Facts, at: Moment) -> bool:
    if need.partition:
        return need.partition.is_covered_by([one.key for one in written_parts(need.name, need.partition, facts, at)])
    writes = facts.assets.get(facts.id_of(need.name))
    return bool(writes and writes.first <= at.position)


def describe_gap(need: Need, facts: Facts, at: Moment) -> str | None:
    """What a period lacks of which a part has been written."""
    partition = need.partition
    if not (partition and partition.zone and (parts := written_parts(need.name, partition, facts, at))):
        return None
    grain = min((period.grain for one in parts if (period := period_of(one.key))), key=GRAINS.index)
    if not (gap := partition.first_gap([one.key for one in parts])):
        return None
    lacking = Period.containing(grain, gap, UTC if grain == "HOUR" else partition.zone).name
    return f"has {len({one.sort_key for one in parts}):,} of its {grain.lower()}s, and lacks {lacking}"


def standing(need: Need, facts: Facts, at: Moment) -> Standing:
    """The results that count. Where a write after the moment hides what came before, it errs towards holding."""
    asset_id, partition = facts.id_of(need.name), need.partition
    results = facts.results.get(asset_id, [])
    writes = facts.assets.get(asset_id)
    if not partition:
        counting = [
            one for one in results if one.stands(at.position) and _counts_for_table(one, writes or Writes(0), at)
        ]
        return Standing([counting], list(writes.within) if writes else [])
    near = in_spans(results, (WHOLE_TABLE, *spans(partition.name)))
    own = sorted(one for one in near if one.stands(at.position) and _bears_on(one, partition))
    if not (parts := written_parts(need.name, partition, facts, at)):
        return Standing([[one for one in own if one.key or one.name == FAILURE]], [])
    own = [one for one in own if one.key or one.name != FAILURE]
    writers = [*(key for one in parts for key in one.within), *(writes.whole_within if writes else ())]
    return Standing(_by_part(parts, own, partition, at), writers)


def _counts_for_table(result: Result, writes: Writes, at: Moment) -> bool:
    """A write of the whole table ends what came before it. One of a partition ends all but the failed checks."""
    is_audit = result.name != FAILURE and writes.whole_root and result.run.root == writes.whole_root
    if result.key and result.since < writes.whole and not is_audit:
        return result.failed and writes.whole > at.position
    return result.since >= writes.partitioned or (
        result.failed and bool(result.name or writes.partitioned > at.position)
    )


def _bears_on(result: Result, partition: Partition) -> bool:
    return not result.key or partition.overlaps(result.key) or result.sort_key == sort_key(partition.name)


def _by_part(parts: list[WrittenPartition], results: list[Result], whole: Partition, at: Moment) -> list[list[Result]]:
    """The results for each part that no later write of a coarser one has replaced.

    A part's own results were ended by its last write. One for more or for less counts if it came after that write,
    or from the same root run.
    """
    zone = whole.zone or UTC
    grains = {one.sort_key[0] for one in parts}
    of_others = {grain: [one for one in results if one.sort_key[:1] != grain] for grain in grains}
    coarser = [one for one in parts if len(grains) > 1 and not one.sort_key.startswith("H")]
    found = []
    for part in parts:
        if any(part.last < one.last <= at.position and contains(one.key, part.key, zone) for one in coarser):
            continue
        own, within = list(in_spans(results, [(part.sort_key, part.sort_key)])), Partition(part.key, whole.zone)
        failed_since = part.last if part.last <= at.position else part.first
        others = [
            one
            for one in of_others[part.sort_key[0]]
            if _bears_on(one, within)
            and (one.since >= (failed_since if one.failed else part.last) or _is_audit_of(one, part))
        ]
        latest: list[Result] = []
        for one in sorted(own + others, key=lambda result: (result.since, result.id)):
            if contains(one.key, part.key, zone) or one.sort_key == part.sort_key:
                latest = [earlier for earlier in latest if earlier.name != one.name]
            latest.append(one)
        found.append(latest)
    return found


def _is_audit_of(result: Result, part: WrittenPartition) -> bool:
    return bool(result.name != FAILURE and part.root and result.run.root == part.root)


def describe_failure(failure: Result) -> str:
    error = f": {failure.message:.300}" if failure.message else ""
    return f"the last run of {failure.run.flow} failed at {to_seconds(failure.time)}{error}"


def describe_failed_checks(failed: Sequence[Result]) -> str:
    first = failed[0]
    names = list(dict.fromkeys(one.name for one in failed))
    checks = f"the check{'s' if names[1:] else ''} {some_of(names)} failed"
    where = f" for {first.key}" if first.key else ""
    return f"{checks}{where} at {to_seconds(first.time)}" + (f": {first.message:.300}" if first.message else "")


def failure_hold(need: Need, facts: Facts, at: Moment) -> Hold | None:
    for moment in (at, Moment(TODAY, at.time)):
        if failure := standing(need, facts, moment).failure:
            return _stuck(need, facts, describe_failure(failure))._replace(
                is_for_table=not (need.partition and failure.key), flow=failure.run.flow
            )
    return None


def checks_hold(need: Need, required: RequiredChecks, facts: Facts, at: Moment, *, by_writer: bool) -> Hold | None:
    """The CHECKS hold for one input: as it stood at that moment, or else as it stands today.

    An execution reads today's data. So what has gone wrong since the moment holds the group too.
    """
    if at.position != TODAY and (hold := checks_hold_at(need, required, facts, at, by_writer=by_writer)):
        return hold
    return checks_hold_at(need, required, facts, Moment(TODAY, at.time))


def checks_hold_at(
    need: Need, required: RequiredChecks, facts: Facts, at: Moment, *, by_writer: bool = True
) -> Hold | None:
    """The facts have only the latest writer, which may have come after the moment. `by_writer` lets that one hold."""
    known = standing(need, facts, at)
    if known.failure:
        return _stuck(need, facts, describe_failure(known.failure))._replace(flow=known.failure.run.flow)
    if known.failed_checks:
        return _stuck(need, facts, describe_failed_checks(known.failed_checks))
    checkers = (key for some in known.results for one in some for key in one.run.within)
    if key := facts.going((*(known.writers if by_writer else ()), *checkers), at):
        run = facts.runs[key]
        detail = f"{need.name}: the run of {run.name} is still going"
        return Hold("CHECKS", [need.name], detail, key, run.until, flow=run.name)
    if lacking := _lacking(required, known.results):
        return _stuck(need, facts, lacking)
    return None


def _lacking(required: RequiredChecks, results: Iterable[list[Result]]) -> str | None:
    for of_part in results if required != "NOT_FAILED" else ():
        names = {one.name for one in of_part}
        if isinstance(required, list) and (missing := [name for name in required if name not in names]):
            known = f". It has {some_of(sorted(names))}" if names else ""
            return f"no result for {some_of(missing)} since it was written{known}"
        if not names:
            return "no check has run since it was written"
    return None


def _stuck(need: Need, facts: Facts, detail: str) -> Hold:
    hold = Hold("CHECKS", [need.name], f"{need.name}: {detail}", facts.id_of(need.name))
    return hold._replace(is_stuck=True, is_for_table=not need.partition)
