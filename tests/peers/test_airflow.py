"""A real Airflow 3: its API server, and a scheduler that runs the task."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import aiohttp
import pytest
from aiohttp import web

from assetd.app import runs
from support.api import listen
from support.lineage import hops
from support.peers import environment
from support.postgres import run
from support.site import on_events, report, table
from support.waiting import free_port, wait_for

pytestmark = pytest.mark.slow

DAG = """
from pathlib import Path
from airflow.sdk import dag, task

@dag(schedule=None, is_paused_upon_creation=False)
def refresh():
    @task
    def note(dag_run=None, ds=None):
        with Path(__file__).with_name("ran.txt").open("a") as file:
            file.write(dag_run.conf["asset"]["id"] + " " + ds + "\\n")
    note()

refresh()
"""
PRODUCER = """
from datetime import UTC, datetime
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from openlineage.client.event_v2 import Dataset

with DAG("nightly", schedule="@once", start_date=datetime(2026, 1, 1, tzinfo=UTC), is_paused_upon_creation=False):
    raw, orders = Dataset("s3a://lake", "/raw/orders/"), Dataset("postgresql://warehouse", "shop.public.orders")
    load = BashOperator(task_id="load", bash_command="true", inlets=[raw], outlets=[orders])
    load >> BashOperator(task_id="publish", bash_command="exit 3", inlets=[orders])
"""


async def call(method, url, **request):
    async with aiohttp.request(method, url, **request) as response:
        return response.status, await response.read()


def is_up(url):
    with suppress(aiohttp.ClientError):
        return run(call("GET", f"{url}/api/v2/version"))[0] == 200


@contextmanager
def serving(home, dag, **settings):
    providers = ("apache-airflow-providers-standard", "apache-airflow-providers-openlineage")
    programs = environment("airflow", "--only-binary=:all:", "apache-airflow-core>=3.3,<3.4", *providers)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    (home / "dags").mkdir(parents=True)
    (home / "dags/refresh.py").write_text(dag)
    (home / "passwords.json").write_text(json.dumps({"assetd": "for-assetd"}))
    env = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "DO_NOT_TRACK": "1",
        "SCARF_ANALYTICS": "false",
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "assetd:user",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "120",
        **settings,
    }
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    for arguments in (["db", "migrate"], ["dags", "reserialize"]):
        subprocess.run([programs / "airflow", *arguments], env=env, check=True)
    servers = [
        subprocess.Popen([programs / "airflow", *arguments], env=env, start_new_session=True)
        for arguments in (
            ["api-server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"],
            ["scheduler", "--skip-serve-logs"],
        )
    ]
    try:
        wait_for(lambda: is_up(url), 300)
        yield url, home
    finally:
        for server in servers:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.fixture
def airflow(tmp_path):
    with serving(tmp_path / "airflow", DAG) as found:
        yield found


@pytest.mark.timeout(1800)
def test_an_asset_event_starts_one_dag_run_though_assetd_is_killed_before_it_hears_the_answer(airflow, site, receiver):
    url, home = airflow
    start = {
        "id": "start",
        "type": "assetd.airflow.StartDag",
        "url": receiver.url,
        "username": "assetd",
        "password": "for-assetd",
        "dagId": "refresh",
        "conf": '{"asset": {{ trigger.asset }} }',
        "logicalDate": "2026-03-01",
        "pollInterval": "PT1S",
        "assets": {"outputs": [table("dashboard")]},
    }
    flow = site.flow("refresh", start, triggers=[on_events(assetId="orders")])
    first, starts = site.daemon(), []

    async def pass_on(received):
        headers = {name: value for name, value in received.headers.items() if name != "Host"}
        status, body = await call(received.method, url + received.path, headers=headers, data=received.body or None)
        if received.path.endswith("/dagRuns"):
            starts.append(status)
            await asyncio.to_thread(first.kill)
        return web.Response(status=status, body=body)

    receiver.answer = pass_on
    site.send(report("orders"))
    first.wait()
    site.daemon()
    wait_for(lambda: site.executions(flow)[0]["ended"], 300)

    assert [(row["state"], row["error"]) for row in site.executions(flow)] == [("SUCCESS", None)]
    assert [status for status in starts if status < 500] == [200, 409]  # On SQLite, Airflow fails a call now and then.
    token = {"Authorization": receiver.requests[-1].headers["Authorization"]}
    assert json.loads(run(call("GET", f"{url}/api/v2/dags/refresh/dagRuns", headers=token))[1])["total_entries"] == 1
    assert (home / "dags/ran.txt").read_text() == "orders 2026-03-01\n"
    assert site.events().count(("CREATED", "dashboard")) == 1

    site.send(report("orders"))  # Another execution, and so another run id, for the same logical date.
    assert "already has another run for the logicalDate" in site.ended(flow, 2)[1]["error"]


@pytest.mark.timeout(1800)
def test_a_dag_that_reports_over_openlineage_starts_a_flow_and_its_runs_are_shown(site, tmp_path):
    site.report(report("orders"))
    site.cli("asset", "alias", "orders", "postgres://warehouse:5432/shop.public.orders")
    flow = site.flow("on_orders", triggers=[on_events(events=["UPDATED"], assetId="orders")])
    transport = json.dumps({"type": "http", "url": listen(site).url})
    settings = {"AIRFLOW__OPENLINEAGE__TRANSPORT": transport, "AIRFLOW__OPENLINEAGE__NAMESPACE": "acme"}
    settings["AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT"] = "120"

    def states():
        return {one["job"]: one["state"] for one in site.call(runs.newest) if one["job"].startswith("nightly")}

    with serving(tmp_path / "airflow", PRODUCER, **settings):
        wait_for(lambda: states().get("nightly") == "FAILED" and "RUNNING" not in states().values(), 600)

    [dag_run] = site.json("job", "show", "nightly")
    publish, load = dag_run["children"]
    assert (load["job"], load["state"], load["outputs"]) == ("nightly.load", "SUCCESS", ["orders"])
    assert (publish["state"], publish["inputs"]) == ("FAILED", ["orders"]) and "exit code 3" in publish["error"]
    assert hops(site, "s3://lake/raw/orders") == {(load["inputs"][0], "orders")}
    assert len(site.ended(flow)) == 1
