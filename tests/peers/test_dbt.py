"""A real dbt, through its OpenLineage wrapper."""

import json

import pytest

from support.api import ASSETS, listen
from support.lineage import hops, impact, shown, warnings
from support.readiness import install_recipe
from support.shipping import shipper, to_endpoint
from support.site import on_events

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
in_both_modes = pytest.mark.parametrize(
    "flags", [[], ["--consume-structured-logs"]], ids=["artifacts", "structured logs"]
)

ORDERS = "{{ config(materialized='table') }} select 1 as id, 5 as amount"


def listening(site):
    site.configure(openlineage={"datasets": [{"match": "duckdb://*", "namespace": "acme", "idPrefix": ""}]})
    return listen(site, tokens=[{"name": "dbt", "token": "for-dbt", "access": "write", "namespaces": ["acme"]}])


@in_both_modes
def test_dbt_build_starts_a_flow_once_for_each_model_built(site, dbt, flags):
    models = {
        "orders.sql": ORDERS,
        "paid.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('orders') }} where amount > 0",
        "revenue.sql": "select sum(amount) as total from {{ ref('paid') }}",
        "broken.sql": "select no_such_column from {{ ref('orders') }}",
        "schema.yml": "models: [{name: orders, columns: [{name: id, data_tests: [unique, not_null]}]}]",
    }
    flow = site.flow("on_model", triggers=[on_events(assetType="io.kestra.plugin.ee.assets.Table")])
    api = listening(site)

    printed = dbt(api.url, models, flags)
    site.settle()

    assert "ERROR=1" in printed, printed
    started = sorted(row["trigger"]["asset"]["id"] for row in site.executions(flow))
    assert started == ["analytics.main.orders", "analytics.main.revenue"], printed
    path = f"{ASSETS}/analytics.main.revenue/dependencies"
    nodes = api.get(path, headers={"Authorization": "Bearer for-dbt"})["nodes"]
    if flags:  # Otherwise dbt-ol does not say what an ephemeral model read.
        assert "analytics.main.orders" in [node["id"] for node in nodes]
    assert any("broken" in one["job"] for one in site.json("job", "list", "--state", "FAILED"))


@in_both_modes
def test_a_renamed_model_leaves_the_graph_and_feast_gets_dbts_own_events(site, dbt, feast, flags):
    def models(name):
        columns = "[{name: id, data_type: int, data_tests: [unique]}, {name: amount, data_type: int}]"
        return {
            f"{name}.sql": ORDERS,
            "revenue.sql": f"select sum(amount) as total, max(id) as last from {{{{ ref('{name}') }}}}",
            "schema.yml": f"models: [{{name: {name}, columns: {columns}}}]",
        }

    orders, sales, revenue = (f"analytics.main.{name}" for name in ("orders", "sales", "revenue"))
    watcher = site.flow("watch", triggers=[on_events(assetId=orders)])
    shipper(site, to_endpoint(feast.url, timeout="PT60S", relay=True, concurrency=1))
    api = listening(site)

    dbt(api.url, models("orders"), flags)
    assert [one["name"] for one in shown(site, orders)["columns"]] == ["id", "amount"]
    is_traced = any("columnLineage" in row["body"] for row in site.sql("SELECT body FROM assetd.received_events"))
    assert is_traced or flags  # With structured logs, dbt-ol mostly has no compiled SQL to parse.
    assert impact(site, orders, column="amount") == [(1, revenue, "total" if is_traced else None)]

    dbt(api.url, models("sales") | {"orders.sql": None}, flags)
    assert hops(site, revenue) == {(sales, revenue)}
    assert warnings(site) == [("NO_WRITER", orders)]
    site.cli("asset", "merge", orders, sales)
    dbt(api.url, {}, flags)
    assert ([row["trigger"]["asset"]["id"] for row in site.ended(watcher, 2)], warnings(site)) == ([orders, sales], [])

    site.cli("ship")
    runs = site.json("job", "list")
    [job] = {one["job"] for one in runs if one["outputs"] == [revenue]}
    assert {(sales, job), (job, revenue)} <= feast.edges()
    events = json.dumps(feast.get("events?limit=1000"))
    assert all(one["id"] in events for one in runs)
    assert all(facet in events for facet in ("dataQualityAssertions", "sum(amount)"))
    assert "columnLineage" in events or not is_traced
    assert "urn:assetd" not in events and site.json("parked", "list") == []


@in_both_modes
def test_a_failing_test_holds_a_flow_and_alerts_another_until_it_passes(site, dbt, flags):
    tests = "models: [{name: orders, columns: [{name: id, data_tests: [unique, not_null]}]}]"
    bad = "{{ config(materialized='table') }} select null::int as id, 5 as amount"
    gate, alert = install_recipe(site, "publish"), install_recipe(site, "bad_data")
    api = listening(site)

    printed = dbt(api.url, {"orders.sql": bad, "schema.yml": tests}, flags)
    [alerted] = site.ended(alert)
    site.settle()
    assert site.executions(gate) == [], printed
    assert "not_null" in site.messages(alerted["id"])[0]
    [group] = site.json("waiting", "list")
    assert [(hold["kind"], hold["assets"]) for hold in group["holds"]] == [("CHECKS", ["analytics.main.orders"])]
    assert site.json("why", "analytics.main.orders")[-1]["reason"] == "CHECK_FAILED"

    dbt(api.url, {"orders.sql": ORDERS}, flags)
    [started] = site.ended(gate)
    site.settle()
    assert (len(site.executions(gate)), len(site.executions(alert)), site.json("waiting", "list")) == (1, 1, [])
    assert [one["event"] for one in site.json("execution", "show", started["id"])[0]["events"]] == [
        "CREATED",
        "UPDATED",
    ]
    assert [one["passed"] for one in shown(site, "analytics.main.orders")["checks"]] == [True, True]
