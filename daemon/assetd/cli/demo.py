"""The command demo: the starter flows, a real daemon and a real database, in a temporary directory."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio
import orjson
from aiohttp import web
from rich.console import Console

from assetd.cli.setup import STARTER
from assetd.model.assets import BUILT_IN_TYPES
from assetd.model.errors import AssetdError, Interrupted
from assetd.service.cluster import Cluster, inaccessible_parent

_ASSETD = [sys.executable, "-m", "assetd"]
_RECEIVER = """
      - id: openlineage
        type: io.kestra.plugin.ee.openlineage.OpenLineageAssetExporter
        uri: http://127.0.0.1:{port}
"""
_DAILY_JOIN = """\
id: daily_revenue
namespace: example
triggers:
  - id: day_complete
    type: io.kestra.plugin.ee.assets.EventTrigger
    events: [CREATED, UPDATED]
    allOf: [orders, payments]
    partitionBy: DAY
    checks: NOT_FAILED
tasks:
  - id: build
    type: io.kestra.plugin.core.log.Log
    message: "Joining the orders and payments of {{ trigger.partition }}"
    assets:
      outputs: [{id: revenue, type: io.kestra.plugin.ee.assets.Table, partition: "{{ trigger.partition }}"}]
"""
_PUBLISH = """\
id: publish_revenue
namespace: example
description: Sends the revenue to the finance team's service.
tasks:
  - id: send
    type: io.kestra.plugin.core.http.Request
    uri: http://127.0.0.1:{port}/finance
    method: POST
    assets:
      inputs: [{{id: warehouse.revenue}}, {{id: revenue}}]
      outputs: [{{id: finance.revenue_report, type: io.kestra.plugin.ee.assets.File}}]
"""
_FAILED_JOB = {
    "eventType": "FAIL",
    "producer": "urn:assetd:demo",
    "job": {"namespace": "example", "name": "nightly.convert_refunds"},
    "run": {
        "runId": "0195a3c0-7d1e-7000-8000-000000000001",
        "facets": {"errorMessage": {"message": "the file of exchange rates has no row for CHF"}},
    },
    "inputs": [{"namespace": "s3://lake", "name": "raw/refunds"}],
    "outputs": [{"namespace": "postgres://warehouse:5432", "name": "shop.public.refunds"}],
}
_CONFIG = "stateDir: state\ndrain: PT1S\nhttp: {listen: '127.0.0.1:0', anonymous: operate}\n"
_NEXT = """\
  assetd demo --serve                     the same, and then the web pages, with faults to find
  assetd init my-assets && cd my-assets   the first three flows, yours to edit
  assetd run                              the daemon; leave it running
  assetd flow run example.load_orders     in a second terminal
  assetd --help                           all the rest"""

console = Console(highlight=False, markup=False, soft_wrap=True)


async def demo(*, serve: bool = False) -> None:
    """Show the main job. It needs no network, and leaves nothing behind.

    Parameters
    ----------
    serve
        Then stay up until Ctrl-C, with the web pages and some faults to find in them.
    """
    reachable = not inaccessible_parent(Path(tempfile.gettempdir(), "state"))
    with (
        anyio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP, signal.SIGINT) as signals,
        tempfile.TemporaryDirectory(prefix="assetd-demo-", dir=None if reachable else "/tmp") as directory,
    ):
        async with anyio.create_task_group() as tasks:
            story = _Demo(Path(directory))
            tasks.start_soon(story.stop_on, signals)
            await story.tell(serve)
            tasks.cancel_scope.cancel()
    _heading("Try next")
    console.print(_NEXT)
    if shutil.which("assetd") is None or "VIRTUAL_ENV" not in os.environ:
        console.print(f"\n  To put assetd on your PATH: export PATH={Path(sys.executable).parent}:$PATH", style="dim")


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


class _Demo:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._received: list[Any] = []
        self._serving: anyio.Event | None = None

    async def stop_on(self, signals: AsyncIterator[int]) -> None:
        await anext(signals)
        if not self._serving:
            raise Interrupted("interrupted")
        self._serving.set()

    async def tell(self, serve: bool) -> None:
        console.print(
            "Starting a private PostgreSQL, the daemon, and an OpenLineage receiver on loopback.", style="dim"
        )
        async with self._receiver() as port, self._daemon(port) as url:
            _heading("1. A producer writes a staging table, and declares it as an asset.")
            await self._show("flow", "run", "example.load_orders")

            _heading("2. That write matches an EventTrigger, which starts the flow that builds the mart.")
            [mart] = await self._ended("example.build_mart", 1)
            await self._show("execution", "list")
            await self._show("execution", "logs", mart)

            _heading("3. The catalog knows where the mart came from.")
            await self._show("asset", "graph", "warehouse.revenue")

            _heading("4. The shipper sends that lineage to an ION file, a JSON file and OpenLineage.")
            await self._show("ship")
            for file in sorted((self._home / "state/exports").glob("lineage*")):
                console.print(f"  {file.name}\n    {file.read_text()[:110]}…", style="dim")
            for event in self._received:
                inputs, outputs = (
                    ", ".join(dataset["name"] for dataset in event[side]) for side in ("inputs", "outputs")
                )
                console.print(
                    f"  received {event['eventType']:8} {event['job']['name']}: {inputs} -> {outputs}", style="dim"
                )

            _heading("5. Each exporter keeps its offset, so a second run sends nothing.")
            await self._show("ship")

            await self._tell_of_readiness()

            if serve:
                await self._break_things()
                self._serving = anyio.Event()
                _heading(f"The pages are at {url}/ until you press Ctrl-C.")
                console.print("  Three things are wrong. Find each cause, and what it holds up. A retry mends one.")
                console.print(f"  Another run: assetd -c {self._home}/assetd.yaml flow run example.load_orders")
                await self._serving.wait()

    async def _tell_of_readiness(self) -> None:
        _heading("6. Another flow joins each day of two tables. The payments of 1 March are late, so that day waits.")
        await self._load(("orders", "2026-03-01"), ("orders", "2026-03-02"), ("payments", "2026-03-02"))
        await self._ended("example.daily_revenue", 1)
        await self._show("waiting", "list")

        _heading("7. They come, and join their own day. Those of 3 March fail a check, which holds the mart.")
        await self._load(("orders", "2026-03-03"), ("payments", "2026-03-03", "3 rows"), ("payments", "2026-03-01"))
        await self._ended("example.daily_revenue", 2)
        await self._show("execution", "list", "--flow", "example.daily_revenue")
        await self._show("why", "revenue", "--partition", "2026-03-03")

    async def _break_things(self) -> None:
        """Beside the failed check, it has an outside job fail, and a flow whose service is down for one request."""
        (self._home / "job.json").write_bytes(orjson.dumps(_FAILED_JOB | {"eventTime": datetime.now(UTC)}))
        await self._run("report", "--openlineage", "job.json")
        await self._run("flow", "run", "example.publish_revenue", "--no-wait")
        await self._ended("example.publish_revenue", 1)

    async def _load(self, *loads: tuple[str, ...]) -> None:
        """Reports a table and a day for each load, and a failed check if it has a message too."""
        reports = []
        for table, day, *messages in loads:
            console.print(f"  a load reports {table} for {day}{' and a failed check' * len(messages)}", style="dim")
            check = {"asset": table, "name": "no_negative_amounts", "passed": False, "partition": day}
            output = {"id": table, "type": BUILT_IN_TYPES["Table"], "partition": day}
            job = {"namespace": "example", "flowId": f"load_daily_{table}", "taskId": "load"}
            reports.append({**job, "outputs": [output], "checks": [check | {"message": one} for one in messages]})
        (self._home / "loads.json").write_bytes(orjson.dumps(reports))
        await self._run("report", "loads.json")

    async def _show(self, *arguments: str) -> None:
        console.print(f"  $ assetd {' '.join(arguments)}", style="cyan")
        for line in (await self._run(*arguments)).splitlines():
            console.print(f"  {line}")

    async def _run(self, *arguments: str) -> str:
        done = await anyio.run_process(
            [*_ASSETD, "-c", "assetd.yaml", *arguments], cwd=self._home, check=False, start_new_session=True
        )
        if done.returncode:
            raise AssetdError(f"`assetd {' '.join(arguments)}` failed: {(done.stdout + done.stderr).decode()}")
        return done.stdout.decode()

    async def _ended(self, flow: str, count: int) -> list[str]:
        """Waits until that many of the flow's executions have ended, and gives their ids."""
        while True:
            listed = map(orjson.loads, (await self._run("execution", "list", "--flow", flow, "--json")).splitlines())
            if len(ended := [one["id"] for one in listed if one["endDate"]]) >= count:
                return ended

    @asynccontextmanager
    async def _receiver(self) -> AsyncIterator[int]:
        statuses = iter([503])

        async def receive(request: web.BaseRequest) -> web.Response:
            if request.path == "/finance":
                return web.Response(status=next(statuses, 200))
            self._received.append(await request.json())
            return web.Response(status=201)

        runner = web.ServerRunner(web.Server(receive))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield runner.addresses[0][1]
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()

    @asynccontextmanager
    async def _daemon(self, receiver_port: int) -> AsyncIterator[str]:
        shutil.copytree(STARTER / "flows", self._home / "flows", copy_function=shutil.copyfile)
        (self._home / "flows/daily_revenue.yml").write_text(_DAILY_JOIN)
        (self._home / "flows/publish_revenue.yml").write_text(_PUBLISH.format(port=receiver_port))
        shipper = self._home / "flows/ship_lineage.yml"
        # If the hour struck meanwhile, the schedule would send the events before the story does.
        by_hand = shipper.read_text().replace("    cron:", "    disabled: true\n    cron:")
        shipper.write_text(by_hand.rstrip() + _RECEIVER.format(port=receiver_port))
        (self._home / "assetd.yaml").write_text(_CONFIG)
        self._home.chmod(0o711)
        cluster, log = Cluster(self._home / "state"), self._home / "daemon.log"
        cluster.join()
        with log.open("wb") as stream:
            daemon = subprocess.Popen(
                [*_ASSETD, "-c", "assetd.yaml", "run"], cwd=self._home, stderr=stream, start_new_session=True
            )
        try:
            while not (ready := re.search(r'"url":"([^"]+)".*"daemon.ready"', log.read_text())):
                if daemon.poll() is not None:
                    raise AssetdError(f"the daemon did not start: {log.read_text()}")
                await anyio.sleep(0.05)
            yield ready[1]
        finally:
            daemon.terminate()
            daemon.wait()
            cluster.leave()
