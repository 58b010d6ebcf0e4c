"""Records a run's checks and failures in a ledger, with the events FAILED, CHECK_FAILED and CHECK_PASSED."""

from collections.abc import Sequence

from assetd.catalog.ledger import Ledger
from assetd.model.actors import Actor
from assetd.model.assets import Asset, Declaration
from assetd.model.checks import CheckJson, DataCheck
from assetd.model.events import Cause, Kind
from assetd.model.partitions import MOST_PARTITIONS, sort_key
from assetd.storage.results import DeferredChecks

_MOST_LISTED = 1000
"""How many results an event lists."""


def _asset(ledger: Ledger, declared: Declaration) -> Asset:
    """The asset as it is stored, or else as it was to be created."""
    entry = ledger.entries.get(declared.id)
    return entry.asset if entry else ledger.merged(None, declared, None)


def record_failure(ledger: Ledger, declared: Declaration, keys: Sequence[str], actor: Actor) -> None:
    """Notes that the actor's run was to write an asset, and has failed. The actor must have that right."""
    assert actor.run
    if entry := ledger.entries.get(declared.id):
        entry.failed = ledger.now
        ledger.touched.add(declared.id)
    event = ledger.emit("FAILED", _asset(ledger, declared), actor)
    event.partitions = keys
    ledger.outcomes.note_failure(declared.id, event.position, keys, actor.run)


def record_checks(
    ledger: Ledger, declared: Declaration, checks: Sequence[DataCheck], written_at: int | None, actor: Actor
) -> None:
    """Notes what the actor's run has found of one asset. Raises Forbidden if it may not write that asset.

    If the same report has written the asset, the results stand from that very event, so that nothing comes between.
    """
    run, outcomes = actor.run, ledger.outcomes
    assert run
    ledger.require_right(ledger.entries.get(declared.id), declared.namespace, actor)
    latest = {(one["name"], one["partition"]): one for check in checks for one in check.to_json()}
    results = list(latest.values())
    if failed := [one for one in results if not one["passed"] and one["severity"] == "ERROR"]:
        _emit(ledger, "CHECK_FAILED", _asset(ledger, declared), failed, actor)
    for check in checks:
        outcomes.note_check(declared.id, written_at or ledger.event_position, check, run)
    if run.within or declared.id in outcomes.being_checked:
        cause = actor.cause or Cause(ledger.now)
        outcomes.deferred.append(DeferredChecks(declared.id, run, results, cause, actor.quiet))
        outcomes.being_checked.add(declared.id)
    else:
        announce(ledger, declared, results, actor)


def announce(ledger: Ledger, declared: Declaration, results: Sequence[CheckJson], actor: Actor) -> None:
    """Emits CHECK_PASSED for the results of runs that have ended, less those for whose data a failed check stands."""
    failing = {place for _, place in ledger.outcomes.failed_checks.get(declared.id, ())}

    def is_sound(key: str | None) -> bool:
        return failing.isdisjoint(("", sort_key(key))) if key else not failing

    if passed := [
        one for one in results if is_sound(one["partition"]) and (one["passed"] or one["severity"] == "WARN")
    ]:
        _emit(ledger, "CHECK_PASSED", _asset(ledger, declared), passed, actor)


def _emit(ledger: Ledger, kind: Kind, asset: Asset, results: list[CheckJson], actor: Actor) -> None:
    event = ledger.emit(kind, asset, actor)
    event.checks = results[:_MOST_LISTED]
    event.partitions = list(dict.fromkeys(key for one in results if (key := one["partition"])))[:MOST_PARTITIONS]
