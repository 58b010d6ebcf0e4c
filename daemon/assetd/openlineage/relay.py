"""Keeps the events as they came, for the exporters that relay."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import orjson

from assetd.model.actors import Actor
from assetd.model.errors import Forbidden
from assetd.model.reports import Receipt
from assetd.openlineage.events import Abridged, Event
from assetd.openlineage.identities import Identities
from assetd.openlineage.runs import RunTracker
from assetd.storage.received import NewEvent


@dataclass
class Relay:
    """Applies events to a tracker. While `is_on`, it keeps each in the place of its run's summaries."""

    tracker: RunTracker
    is_on: bool
    kept: list[NewEvent] = field(default_factory=list)

    def apply(self, event: Event, actor: Actor) -> Receipt:
        tracker, ledger = self.tracker, self.tracker.ledger
        before = ledger.lineage_position
        is_forbidden = self.is_on and self._is_forbidden(event, actor)
        is_whole = event.key not in tracker.runs or tracker.runs[event.key].relayed
        receipt = tracker.apply(event, actor)
        is_refused = any(isinstance(refusal, Forbidden) for refusal in receipt.refused.values())
        run = tracker.runs[event.key] if event.key else None
        if run and event.key and is_refused and not run.withheld:  # A repeat of this event would be refused nothing.
            run.withheld = True
            tracker.changed.add(event.key)
        is_kept = self.is_on and not (is_forbidden or is_refused or (run and run.withheld))
        if is_kept and (encoded := _encoded(event.source)):
            job = "/".join(event.job or sorted(event.outputs))
            self.kept.append(NewEvent(before, *encoded, event.namespace, event.flow_id, event.task_id, job))
        elif self.is_on and not is_refused:
            why = "it is nested too deep" if is_kept else "its sender may not write all that its job names"
            is_kept, receipt = False, receipt.with_warnings([f"the event is not relayed: {why}"])
        is_whole = is_whole and is_kept
        if run and event.key in tracker.changed:
            run.relayed = is_whole
        ledger.received |= dict.fromkeys(range(before + 1, ledger.lineage_position + 1), is_whole)
        return receipt

    def _is_forbidden(self, event: Event, actor: Actor) -> bool:
        """Whether the event names an output or a new input that its sender may not write.

        The receipt of a START or of a repeat does not show that.
        """
        ledger = self.tracker.ledger
        if actor.scope is None and not ledger.allowed_namespaces:
            return False
        ids = Identities(ledger, actor._replace(namespace=event.namespace), event.inputs, event.outputs)
        new = (one for one in event.inputs.keys() - self.tracker.too_large if ids[one] not in ledger.entries)
        return any(map(ids.is_forbidden, {*event.outputs, *event.dropped, *new}))


def _encoded(source: Any) -> tuple[UUID, str] | None:
    """The digest by which a repeat is known, and the event's JSON."""
    if isinstance(source, Abridged):
        return _digest(source.text), str(source.text, "utf-8")
    try:
        return _digest(orjson.dumps(source, option=orjson.OPT_SORT_KEYS)), orjson.dumps(source).decode()
    except TypeError:  # orjson takes no integer past 64 bits, no half of a surrogate pair, and no deep nesting.
        try:
            text = json.dumps(source, default=str)
        except RecursionError:
            return None
        return _digest(text.encode()), text


def _digest(text: bytes | memoryview) -> UUID:
    return UUID(bytes=hashlib.blake2b(text, digest_size=16).digest())
