import json
import shutil
import subprocess
from contextlib import suppress
from urllib.request import urlopen

import pytest

from support.peers import environment
from support.shipping import shipper, to_endpoint
from support.site import ROOT
from support.waiting import free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1200)
def test_feast_shows_the_graph_of_the_demo(site):
    programs, port = environment("feast", "feast==0.68.*", "openlineage-python"), free_port()
    consumer = {"enabled": True, "connection_string": "sqlite:///lineage.db"}
    store = {"project": "demo", "provider": "local", "registry": "registry.db"}
    store["openlineage"] = {"enabled": True, "transport_type": "console", "consumer": consumer}
    site.write("feature_store.yaml", json.dumps(store))
    quiet = site.env | {"FEAST_USAGE": "False", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}
    command = [programs / "feast", "serve_lineage", "--host", "127.0.0.1", "--port", str(port)]

    def graph():
        assert feast.poll() is None
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/api/v1/lineage/openlineage/graph") as answer:
            return json.load(answer)

    with subprocess.Popen(command, cwd=site.home, env=quiet) as feast:
        try:
            for name in ("load_orders.yml", "build_mart.yml"):
                shutil.copy(ROOT / "config/flows" / name, site.home / "flows")
            shipper(site, to_endpoint(f"http://127.0.0.1:{port}", timeout="PT60S"))
            site.run("example.load_orders")
            wait_for(graph, 300)
            site.cli("catch-up")
            edges = {(edge["source_name"], edge["target_name"]) for edge in graph()["edges"]}
        finally:
            feast.kill()
    assert edges >= {
        ("shop.orders", "load_orders.load"),
        ("load_orders.load", "warehouse.staged_orders"),
        ("warehouse.staged_orders", "build_mart.build"),
        ("build_mart.build", "warehouse.revenue"),
    }
