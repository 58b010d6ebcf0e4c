"""A real dbt, through its OpenLineage wrapper."""

import os
import subprocess

import pytest

from support.api import ASSETS, listen
from support.peers import environment
from support.site import on_events

pytestmark = pytest.mark.slow

PROJECT = {
    "dbt_project.yml": "{name: shop, profile: shop}",
    "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb, path: analytics.duckdb, threads: 1}}}",
    "models/orders.sql": "{{ config(materialized='table') }} select 1 as id, 5 as amount",
    "models/paid.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('orders') }} where amount > 0",
    "models/revenue.sql": "select sum(amount) as total from {{ ref('paid') }}",
    "models/broken.sql": "select no_such_column from {{ ref('orders') }}",
    "models/schema.yml": "models: [{name: orders, columns: [{name: id, data_tests: [unique, not_null]}]}]",
}


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("flags", [[], ["--consume-structured-logs"]], ids=["artifacts", "structured logs"])
def test_dbt_build_starts_a_flow_once_for_each_model_built(site, tmp_path, flags):
    programs = environment("dbt", "--only-binary=:all:", "openlineage-dbt", "dbt-duckdb", "dbt-core<1.12")
    (tmp_path / "shop/models").mkdir(parents=True)
    for name, text in PROJECT.items():
        (tmp_path / "shop" / name).write_text(text)
    flow = site.flow("on_model", triggers=[on_events(assetType="io.kestra.plugin.ee.assets.Table")])
    site.configure(openlineage={"datasets": [{"match": "duckdb://*", "namespace": "acme", "idPrefix": ""}]})
    api = listen(site, tokens=[{"name": "dbt", "token": "for-dbt", "access": "write", "namespaces": ["acme"]}])
    env = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "OPENLINEAGE_URL": api.url,
        "OPENLINEAGE_API_KEY": "for-dbt",
        "OPENLINEAGE_NAMESPACE": "acme",
        "DO_NOT_TRACK": "1",
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "False",
    }

    command = [programs / "dbt-ol", *flags, "build", "--profiles-dir", "."]
    done = subprocess.run(command, cwd=tmp_path / "shop", env=env, capture_output=True, text=True)
    site.settle()

    assert "ERROR=1" in done.stdout, done.stdout + done.stderr
    started = sorted(row["trigger"]["asset"]["id"] for row in site.executions(flow))
    assert started == ["analytics.main.orders", "analytics.main.revenue"], done.stdout + done.stderr
    path = f"{ASSETS}/analytics.main.revenue/dependencies"
    nodes = api.get(path, headers={"Authorization": "Bearer for-dbt"})["nodes"]
    if flags:  # Otherwise dbt-ol does not say what an ephemeral model read.
        assert "analytics.main.orders" in [node["id"] for node in nodes]
