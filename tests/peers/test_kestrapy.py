"""Kestra's own client against the asset routes."""

import subprocess

import pytest

from support.api import REPORTS, Api, listen
from support.peers import environment
from support.site import report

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


@pytest.mark.timeout(600)
def test_kestrapy_creates_finds_locks_and_deletes_assets(site):
    programs = environment("kestrapy", "kestrapy==2.0.3", "regex")  # It imports regex and does not ask for it.
    api = Api(listen(site, tokens=[{"name": "sdk", "token": "secret", "access": "write"}]).daemon, "secret")
    api.post(REPORTS, report("orders", inputs=[{"id": "raw"}]))

    done = subprocess.run([programs / "python", "-c", SCRIPT, api.url], capture_output=True, text=True)

    assert done.stdout == "404\n", done.stderr
