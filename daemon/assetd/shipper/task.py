"""The AssetShipper task."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, NamedTuple

import anyio
import structlog
from pydantic import Field, PlainValidator, TypeAdapter, WithJsonSchema

from assetd.expressions import is_template
from assetd.flows import plugins
from assetd.flows.flow import Flow
from assetd.model.assets import full_type
from assetd.model.errors import Unavailable
from assetd.model.fields import Id
from assetd.model.problems import validate
from assetd.model.times import parse_duration, parse_time
from assetd.model.values import Json, counted
from assetd.plugin import AssetdError, Context, Duration, Exporter, Invalid, Outcome, Problem, State, Task
from assetd.runner.attempt import RunnerContext, is_task_failure
from assetd.shipper import offsets
from assetd.shipper.selection import Selection
from assetd.shipper.shipment import TAKEN_OVER, Destination, OffsetShipment, ParkedShipment, RangeShipment
from assetd.storage import exporters, lineage, parked, received
from assetd.storage.exporters import ConfiguredExporter, Offset
from assetd.storage.head import read as read_head
from assetd.storage.received import LAST, Place

log = structlog.get_logger()

_PREFIX = "AssetShipper-state"
_LOOKBACK = timedelta(days=1)


class _Range(NamedTuple):
    after: Place
    up_to: Place


def _parse_exporter(source: Any) -> Exporter:
    if not isinstance(source, dict):
        raise Invalid([Problem((), "must be an exporter: a map with an id and a type")])
    exporter: Exporter = validate(plugins.find("assetd.exporters", source.get("type")), source)
    return exporter


def _relays(source: Any) -> bool:
    """Whether an exporter, as it is written, relays. Validation says what is wrong with one that cannot be read."""
    with suppress(ValueError):
        if isinstance(source, dict) and source.get("relay") is not None:
            kind = plugins.find("assetd.exporters", source.get("type"))
            return bool(kind.can_relay) and TypeAdapter(bool).validate_python(source["relay"])
    return False


class AssetShipper(Task, Selection):
    asset_exporters: list[
        Annotated[Exporter, PlainValidator(_parse_exporter), WithJsonSchema({"$comment": "exporter"})]
    ] = Field(min_length=1)
    offset_key: Id = _PREFIX
    lookback_period: Duration = _LOOKBACK
    delete: bool = False

    @classmethod
    def mistakes(cls, source: Json) -> Iterator[Problem]:
        """Refuses expressions in what names the offsets.

        They are named when the flow is loaded, so that nothing deletes what they have yet to reach.
        """
        for name in ("offsetKey", "lookbackPeriod", "assetExporters"):
            if isinstance(source.get(name), str) and is_template(source[name]):
                yield Problem((name,), "cannot be an expression. Write the value itself")
        given = source.get("assetExporters")
        ids = [str(one.get("id")) for one in given if isinstance(one, dict)] if isinstance(given, list) else []
        for index, name in enumerate(ids):
            if name in ids[:index] or is_template(name):
                yield Problem(("assetExporters", index, "id"), "must be plain text, and differ from the other ids")
        for index, one in enumerate(given if isinstance(given, list) else ()):
            path = ("assetExporters", index, "relay")
            if isinstance(one, dict) and is_template(str(one.get("relay"))):
                yield Problem(path, "cannot be an expression. Write true or false")
            for name in ("assetNamespace", "assetTypes") if _relays(one) else ():
                if source.get(name):
                    yield Problem(
                        path, f"sends events whole, and `{name}` cuts assets out of them. Remove one of the two"
                    )

    @classmethod
    def advice(cls, source: Json) -> Iterator[Problem]:
        given = source.get("assetTypes")
        for short in given if isinstance(given, list) else [given]:
            if full := full_type(str(short)):
                message = f"ships only assets whose type is the very text {short}. Did you mean {full}?"
                yield Problem(("assetTypes",), message)

    async def run(self, context: Context) -> Outcome:
        assert isinstance(context, RunnerContext)
        db, key = context.runtime.db, _kv_key(self.offset_key, context.flow, context.task_id)
        ours = {exporter.id: Offset(context.flow.namespace, key, exporter.id) for exporter in self.asset_exporters}
        head = await received.place_at(db, (await read_head(db)).lineage)
        resend = await self._resend_range(context, head)
        if not resend:
            first = await offsets.entry_at(db, db.now() - self.lookback_period)
            await exporters.add_missing_offsets(db, context.flow.namespace, key, dict.fromkeys(ours, first))

        failures: dict[str, Exception] = {}

        async def ship(exporter: Exporter) -> None:
            try:
                await self._ship(context, exporter, ours[exporter.id], head, resend)
            except Exception as error:
                failures[exporter.id] = error

        async with anyio.create_task_group() as tasks:
            for exporter in self.asset_exporters:
                tasks.start_soon(ship, exporter)
        for error in failures.values():
            if isinstance(error, Unavailable):
                raise error
        if self.delete and not resend and not failures:
            await self._delete(context, list(ours.values()))

        shipped = {name: context.memo.get(name, {}) for name in ours}
        dates = [one["date"] for one in shipped.values() if one.get("date")]
        outputs = {
            "size": max(one.get("sent", 0) + one.get("parked", 0) for one in shipped.values()),
            "endFetchedDate": max(dates, default=None),
            "outputs": {name: one.get("outputs", {}) for name, one in shipped.items()},
        }
        message = "; ".join(f"{name}: {_message_of(error)}" for name, error in failures.items())
        return Outcome(State.FAILED if failures else State.SUCCESS, outputs, message or None)

    async def _resend_range(self, context: RunnerContext, head: Place) -> _Range | None:
        """The positions that `ship --since --until` asked for."""
        asked, db = context.scope.variables["trigger"].get("resend"), context.runtime.db
        if not asked:
            return None
        after = await offsets.place_at(db, parse_time(asked["since"])) if asked["since"] else Place(0)
        up_to = await offsets.place_at(db, parse_time(asked["until"])) if asked["until"] else head
        return _Range(min(after, up_to), up_to)

    async def _ship(
        self, context: RunnerContext, exporter: Exporter, offset: Offset, head: Place, resend: _Range | None
    ) -> None:
        db, ttl = context.runtime.db, context.runtime.config.lease
        async with offsets.leased(db, offset, ttl) as lease:
            retried: Json = {}
            destination = Destination(offset, lease, exporter.can_relay and vars(exporter)["relay"])
            if resend:
                shipment = RangeShipment(context, destination, self, *resend)
            else:
                destination, retried = await _redeliver(context, exporter, destination)
                entry = await offsets.read(db, offset)
                await _warn_of_deleted(context, offset, entry, head.position)
                shipment = OffsetShipment(context, destination, self, entry, head)
            try:
                await _export(context, exporter, shipment)
            except Exception as error:
                await shipment.save_progress(error=context.secrets.mask(_message_of(error)), **retried)
                raise
            await shipment.save_progress(
                date=None if resend else (await offsets.read(db, offset)).get("date"), **retried
            )
        sent = shipment.sent - shipment.parked
        context.log("INFO", f"{exporter.id}: sent {counted(sent, 'event')}, up to position {shipment.place.position}")

    async def _delete(self, context: RunnerContext, ours: list[Offset]) -> None:
        """Deletes what every exporter of this task got whole, as far as every configured exporter has come."""
        db = context.runtime.db
        entries = [await offsets.read(db, offset) for offset in ours]
        after = max(offsets.sent_after(entry, self.filters()) for entry in entries)
        others = await offsets.exporter_positions(db)
        passed = min([Place(entry["position"], LAST) for entry in entries] + [other.place for other in others])
        up_to = passed.position
        if any(other.relays and other.offset in ours for other in others):
            await received.delete_sent(db, after, passed, self.jobs)
        deleted = 0
        async for page in self.pages(db, after, up_to):
            deleted += await lineage.delete(db, [one.position for one in page if self.trimmed(one) is one])
        for offset in ours if after < up_to else ():
            await exporters.mark_deleted(db, offset, up_to)
        context.log("INFO", f"Deleted {counted(deleted, 'lineage event')}.")


async def _warn_of_deleted(context: RunnerContext, offset: Offset, entry: Json, head: int) -> None:
    """Warns of events that were deleted before the exporter got them, as happens while it is in no flow."""
    position = entry["position"]
    if "sent" in entry and position < head:
        gone = head - position - await lineage.count(context.runtime.db, after=position, up_to=head)
        if gone > 0:
            lost = counted(gone, "lineage event was", "lineage events were")
            context.log("WARN", f"{offset.exporter}: {lost} deleted before it got {'it' if gone == 1 else 'them'}")
            log.warning("shipper.events_given_up", flow=context.flow.key, exporter=offset.exporter, events=gone)


async def _redeliver(context: RunnerContext, exporter: Exporter, destination: Destination) -> tuple[Destination, Json]:
    """Sends the parked events that are marked for a retry. If they still fail, that keeps no new event back.

    Returns the destination with its latest note, and the counts for the memo.
    """
    db, (offset, lease, relays) = context.runtime.db, destination
    if not (marked := await parked.count_marked(db, offset.name, relays=relays)):
        return destination, {}
    head = Place((await read_head(db)).lineage, LAST)
    shipment = ParkedShipment(context, destination, Selection(), Place(0), head)
    try:
        await _export(context, exporter, shipment)
    except Unavailable:
        raise
    except Exception as error:
        shipment.warn(f"the parked events still fail: {_message_of(error)}")
        await parked.unmark(db, offset.name)
    recovered = shipment.sent - shipment.parked
    context.log("INFO", f"{exporter.id}: delivered {recovered} of {counted(marked, 'parked event')}")
    return destination._replace(lease=lease._replace(note=shipment.note)), {"retried": marked, "recovered": recovered}


async def _export(context: RunnerContext, exporter: Exporter, shipment: RangeShipment) -> None:
    """Runs the exporter to the end of the shipment, and renews its lease meanwhile."""
    offset, lease, _ = shipment.destination

    async def watch(scope: anyio.CancelScope) -> None:
        await offsets.renew_until_lost(context.runtime.db, offset, lease, context.runtime.config.lease)
        scope.cancel()

    failure: Exception | None = AssetdError(TAKEN_OVER)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch, tasks.cancel_scope)
        try:
            await exporter.export(shipment)
            if not shipment.read_all:
                raise AssetdError("the exporter returned before it had read all batches")
            await shipment.commit(shipment.up_to, shipment.note)
            failure = None
        except Exception as error:
            failure = error
        except BaseException as error:  # Let out of this asyncio task, it would end the daemon or pass unseen.
            if not is_task_failure(error):
                raise
            failure = AssetdError(repr(error))
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


def _kv_key(prefix: str, flow: Flow, task_id: str) -> str:
    return f"{prefix}_{flow.id}_{task_id}"


def _message_of(error: Exception) -> str:
    return str(error) if isinstance(error, AssetdError | OSError) else f"{type(error).__name__}: {error}"


def configured_exporters(flow: Flow) -> Iterator[ConfiguredExporter]:
    """The exporters of a flow's enabled shippers."""
    for _, step in flow.steps():
        if issubclass(step.task.model, AssetShipper) and not step.common.disabled:
            source = step.task.source
            key = _kv_key(source.get("offsetKey", _PREFIX), flow, step.id)
            lookback = parse_duration(source.get("lookbackPeriod", _LOOKBACK))
            for exporter in source["assetExporters"]:
                offset = Offset(flow.namespace, key, str(exporter["id"]))
                yield ConfiguredExporter(flow.key, step.id, offset, lookback, _relays(exporter))
