import shutil

import pytest

from support.shipping import shipper, to_endpoint
from support.site import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1200)
def test_feast_shows_the_graph_of_the_demo(site, feast):
    for name in ("load_orders.yml", "build_mart.yml"):
        shutil.copy(ROOT / "config/flows" / name, site.home / "flows")
    shipper(site, to_endpoint(feast.url, timeout="PT60S"))
    site.run("example.load_orders")
    site.cli("catch-up")
    assert feast.edges() >= {
        ("shop.orders", "load_orders.load"),
        ("load_orders.load", "warehouse.staged_orders"),
        ("warehouse.staged_orders", "build_mart.build"),
        ("build_mart.build", "warehouse.revenue"),
    }
