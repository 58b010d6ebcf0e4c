"""Kestra's own client against the routes that assetd shares with Kestra."""

import subprocess

import pytest

from support.api import REPORTS, Api, listen
from support.peers import environment
from support.site import log, report, shell

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from kestrapy import KestraClient
from kestrapy.exceptions import ApiException
from kestrapy.models.assets_controller_asset_lock_request import AssetsControllerAssetLockRequest
from kestrapy.models.query_filter import QueryFilter

assets = KestraClient(host=sys.argv[1], token="secret").assets

def where(field, operation, value):
    return [QueryFilter(field=field, operation=operation, value=value)]

def found(filters):
    return [asset.id for asset in assets.search_assets("main", page=1, size=10, filters=filters).results]

made = assets.create_asset("main", "id: vm:1\\ntype: VM\\nnamespace: acme.infra\\nmetadata: {region: eu}")
assert (made.id, made.namespace, made.metadata) == ("vm:1", "acme.infra", {"region": "eu"}), made
assert assets.asset("vm:1", "main").type == "VM"
assert found(where("namespace", "PREFIX", "acme")) == ["orders", "raw", "vm:1"]
assert found(where("namespace", "EQUALS", "acme.infra")) == ["vm:1"]
assert found(where("type", "IN", ["VM", "Other"])) == ["vm:1"]
assert found(where("metadata", "EQUALS", {"region": "eu"})) == ["vm:1"]
[usage] = assets.search_asset_usages("main", filters=where("assetId", "EQUALS", "orders")).results
assert usage.flow_id == "outside", usage
graph = assets.asset_dependencies("orders", "main", expand_all=True)
assert {(edge.source, edge.target) for edge in graph.edges} == {("raw", "acme/outside"), ("acme/outside", "orders")}
assert assets.lock_asset("vm:1", "main", AssetsControllerAssetLockRequest(ttl="PT1M")).locked_until
assert assets.asset("vm:1", "main").lock
assets.unlock_asset("vm:1", "main", execution_id="any")
assert not assets.asset("vm:1", "main").lock
assert assets.lock_asset("vm:1", "main").locked_until
assets.delete_asset("vm:1", "main")
try:
    assets.asset("vm:1", "main")
except ApiException as error:
    print(error.status)
"""

OPERATING = """
import sys
from kestrapy import KestraClient
from kestrapy.models.query_filter import QueryFilter

client = KestraClient(host=sys.argv[1], token="secret")
executions = client.executions

started = executions.create_execution("main", "acme", "slow", labels=["team:data"], inputs={"name": "Zoë", "rows": 3})
assert (started.flow_id, started.labels[0].value) == ("slow", "data"), started
assert next(client.logs.follow_logs_from_execution(started.id, "main")).message == "Zoë 4"
states = []
for execution in executions.follow_execution(started.id, "main"):
    states.append(execution.state.current)
    if states[-1] == "RUNNING":
        assert executions.kill_execution(started.id, "main").id == started.id
assert states == ["RUNNING", "KILLED"], states
ended = executions.execution(started.id, "main")
assert [(run.task_id, run.state.current) for run in ended.task_run_list] == [("greet", "SUCCESS"), ("sleep", "KILLED")]
assert ended.state.end_date > ended.state.start_date
assert [line.message for line in client.logs.list_logs_from_execution(started.id, "main", task_id="greet")] == ["Zoë 4"]
wanted = [("labels", {"team": "data"}), ("state", "KILLED"), ("flowId", "slow"), ("namespace", "acme")]
filters = [QueryFilter(field=field, operation="EQUALS", value=value) for field, value in wanted]
assert [one["id"] for one in executions.search_executions("main", filters=filters)["results"]] == [started.id]
assert executions.restart_execution(started.id, "main").state.current in ("QUEUED", "RUNNING")
executions.kill_execution(started.id, "main")
assert executions.create_execution("main", "acme", "quick", wait=True).state.current == "SUCCESS"

assert [flow.id for flow in client.flows.search_flows("main").results] == ["quick", "slow"]
assert [task.id for task in client.flows.list_flows_by_namespace("acme", "main")[1].tasks] == ["greet", "sleep"]
client.kv.set_key_value("acme", "limit", "main", '{"rows": 3}')
assert client.kv.key_value("acme", "limit", "main").value == {"rows": 3}
assert [one.key for one in client.kv.list_all_keys("main").results] == ["limit"]
print(client.kv.delete_key_value("acme", "limit", "main"))
"""


@pytest.fixture
def programs():
    return environment("kestrapy", "kestrapy==2.0.3", "regex")  # It imports regex and does not ask for it.


@pytest.mark.timeout(600)
def test_kestrapy_starts_follows_and_kills_an_execution(site, programs):
    inputs = [{"id": "name", "type": "STRING"}, {"id": "rows", "type": "INT"}]
    site.flow(
        "slow", log("greet", "{{ inputs.name }} {{ inputs.rows + 1 }}"), shell("sleep", "sleep 100"), inputs=inputs
    )
    site.flow("quick")
    url = listen(site, tokens=[{"name": "sdk", "token": "secret", "access": "operate"}]).url

    done = subprocess.run([programs / "python", "-c", OPERATING, url], capture_output=True, text=True)

    assert done.stdout == "True\n", done.stderr


@pytest.mark.timeout(600)
def test_kestrapy_creates_finds_locks_and_deletes_assets(site, programs):
    api = Api(listen(site, tokens=[{"name": "sdk", "token": "secret", "access": "write"}]).daemon, "secret")
    api.post(REPORTS, report("orders", inputs=[{"id": "raw"}]))

    done = subprocess.run([programs / "python", "-c", SCRIPT, api.url], capture_output=True, text=True)

    assert done.stdout == "404\n", done.stderr
