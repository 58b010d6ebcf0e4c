"""A task and an exporter that use each name that the manual of 850736c gives plug-ins. Only ever add to this file."""

from datetime import UTC, datetime, timedelta

from assetd.expressions import Place
from assetd.model.errors import AssetdError
from assetd.model.exporter import Exporter, Shipment
from assetd.model.limits import Limits
from assetd.model.problems import Problem
from assetd.model.states import State
from assetd.runner.context import Context, Outcome, Task, Wait
from assetd.runner.process import run_process


class EveryName(Task):
    places = {"query": Place.SQL}

    query: str
    url: str

    @classmethod
    def mistakes(cls, source):
        if source.get("query") == "wrong":
            yield Problem(("query",), "is a mistake")

    @classmethod
    def advice(cls, source):
        if source.get("query") == "odd":
            yield Problem(("query",), "is odd")

    async def run(self, context: Context):
        if context.attempt == 1:
            raise AssetdError("not at the first attempt")
        if not context.memo:
            await context.remember(job=context.id)
            raise Wait(datetime.now(UTC) + timedelta(seconds=0.1))
        printed = []
        await run_process(["echo", "hello"], context.working_dir, {}, Limits(), lambda lines, _: printed.extend(lines))
        (context.files_dir / "kept").write_bytes(b"".join(printed))
        async with context.services.http.get(self.url) as response:
            context.log("INFO", f"status {response.status}")
        context.emitted.append({"inputs": [], "outputs": [{"id": "emitted", "type": "com.acme.Thing"}]})
        outputs = {"query": self.query, "kept": (context.files_dir / "kept").read_text()}
        return Outcome(State.WARNING, outputs | {"remembered": context.memo["job"] == context.id})


class EveryNameExporter(Exporter):
    async def export(self, shipment: Shipment) -> None:
        shipment.warn(f"starts after {shipment.position} with {shipment.note}")
        async for batch in shipment.batches():
            await shipment.park(batch[0], "the first is refused")
            shipment.outputs["flows"] = [event.decode()["flowId"] for event in batch if event.time and event.json]
            await shipment.commit(batch[-1].position, note={"done": True})
        shipment.outputs["facts"] = all([shipment.name, shipment.producer, shipment.state_dir, shipment.started])
