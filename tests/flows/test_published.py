"""The flows of Kestra's documentation, read where they lie. Only addresses are changed."""

import json
import re
import shutil
import sqlite3
import textwrap
from contextlib import closing

import duckdb
import pytest
from aiohttp import web
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from assetd.app import mending
from assetd.flows.schema import flow_schema
from assetd.model.errors import BadInput
from support.postgres import Sql
from support.s3 import KEY, REGION, SECRET, Bucket
from support.site import TABLE, loaded, report, stored
from support.waiting import wait_for

MISTYPED = "pluginpage--assetShipper.yml"


@pytest.fixture
def site(shared, site):
    site.secret("POSTGRES_USER", "postgres")
    site.secret("POSTGRES_PASSWORD", "unchecked")
    with site.serving():
        yield site


@pytest.fixture
def publish(shared, site):
    def publish(*names, changes=()):
        for name in names:
            text = (shared / f"kestra/flows/{name}.yml").read_text()
            for pattern, replacement in changes:
                text = re.sub(pattern, replacement, text)
            assert set(re.findall(r"^[^#\n]*://([\w.]+)", text, re.MULTILINE)) <= {"127.0.0.1"}
            site.write(f"flows/{name}.yml", text)
        site.reload()

    return publish


def test_each_published_flow_loads_and_fits_the_schema_but_the_one_with_a_mistyped_uri(shared):
    files = sorted((shared / "kestra/flows").iterdir())
    schema = Draft202012Validator(flow_schema())
    assert len(files) > 1
    for file in files:
        if file.name == MISTYPED:
            with pytest.raises(BadInput, match=rf"{file.name}:\d+: .*uri: .* is not a URL"):
                loaded(file)
        else:
            assert len(loaded(file)) == 1
            schema.validate(YAML(typ="safe").load(file))


def test_ten_runs_of_the_guides_producer_build_ten_marts_and_a_deletion_is_audited(site, publish, receiver):
    def orders(received):
        return web.Response(text="order_id,customer_name\n" + "1,Ada\n" * len(receiver.requests))

    receiver.answer = orders
    warehouse = site.home / "warehouse.duckdb"
    changes = [(r"uri: https://\S+", f"uri: {receiver.url}/orders.csv"), (r"(?<=jdbc:duckdb:)\S+", str(warehouse))]
    publish("guide--load_staging_orders", "guide--build_orders_mart", "guide--audit_asset_deletions", changes=changes)

    for _ in range(10):
        assert site.end(site.start("company.data.load_staging_orders")).state == "SUCCESS"
    site.settle()

    marts = site.executions("company.data.build_orders_mart")
    assert [row["state"] for row in marts] == ["SUCCESS"] * 10
    assert [site.messages(row["id"])[0].split()[6] for row in marts] == ["CREATED"] + ["UPDATED"] * 9
    with duckdb.connect(warehouse) as connection:
        assert connection.execute("FROM mart_orders_by_customer").fetchall() == [("Ada", 10)]

    site.send({"namespace": "a", "flowId": "b", "taskId": "c", "outputs": [{"id": "loose", "type": TABLE}]})
    site.settle()
    site.cli("asset", "delete", "loose")
    [audit] = site.ended("company.governance.audit_asset_deletions")
    assert "in namespace Global" in site.messages(audit["id"])[0]


def test_the_declaration_flows_build_a_postgresql_table_and_emit_an_export(site, publish, postgres, new_database):
    url = new_database()
    address = f"//127.0.0.1:{postgres.port}/{url.rpartition('/')[2]}"
    publish("declaration--build_orders_daily", "declaration--export_contacts", changes=[(r"//postgres:\S+", address)])
    with Sql(url) as sql:
        sql.script("CREATE SCHEMA raw; CREATE SCHEMA analytics")
        sql.script("CREATE TABLE raw.orders AS SELECT current_date AS order_date, generate_series(1, 3) AS amount")
        assert site.end(site.start("company.data.build_orders_daily")).state == "SUCCESS"
        assert sql("SELECT orders, revenue FROM analytics.orders_daily") == [{"orders": 3, "revenue": 6}]
    assert site.asset("analytics.orders_daily")["metadata"]["system"] == "postgres"

    assert site.end(site.start("company.data.export_contacts")).state == "SUCCESS"
    assert site.asset("exports.contacts_csv")["metadata"] == {"path": "contacts.csv"}
    assert [one["id"] for one in site.lineage()[-1]["inputs"]] == ["crm.contacts"]


def test_the_references_python_example_installs_kestra_once_and_emits_its_asset(site, shared):
    reference = (shared / "kestra/asset-declaration.txt").read_text()
    example = reference[reference.index("- id: export_report") : reference.index("\nFailure behavior\n")]
    site.write("flows/example.yml", "id: example\nnamespace: acme\ntasks:\n" + textwrap.indent(example, "  "))
    site.reload()

    installing = site.start("acme.example")
    wait_for(lambda: site.executions("acme.example")[0]["ended"], 150)  # pip is slow on a busy machine.
    first = site.end(installing)
    assert first.state == "SUCCESS", first
    second = site.end(site.start("acme.example"))

    assert (first.log[0], second.state, second.log) == ("Installing kestra", "SUCCESS", [])
    assert site.asset("reports.weekly_revenue")["namespace"] is None


def test_the_published_flows_that_set_list_and_pick_assets_run(site, publish):
    names = "register_customers_table", "list_data_team_tables", "pick_tables"
    publish("blog-1.3--asset_lifecycle_ops", "docs-1.2--list_assets_metadata", *(f"docs-ref--{one}" for one in names))
    wanted = "analytics.customers_by_country"

    def logged(flow, **inputs):
        done = site.end(site.start(f"company.{flow}", **inputs))
        assert done.state == "SUCCESS", done
        return done.log

    assert logged("data.asset_lifecycle_ops") == logged("data.register_customers_table") == []
    assert logged("data.list_data_team_tables") == [f'["{wanted}"]']
    assert logged("data.pick_tables", tables=wanted) == [f"Selected {wanted}"]
    assert json.loads(logged("team.list_assets_metadata")[0])[0]["id"] == wanted


def test_the_published_sqlite_flow_builds_its_table_and_declares_it(site, publish):
    publish("docs-1.2--pipeline_with_assets")

    done = site.end(site.start("company.team.pipeline_with_assets"))

    assert done.state == "SUCCESS", done
    with closing(sqlite3.connect(stored(done.outputs["create_trips_table"]["databaseUri"]))) as connection:
        assert connection.execute("SELECT count(*) FROM trips").fetchall() == [(4,)]
    assert site.asset("trips")["metadata"] == {"database": "sqlite", "table": "trips"}


@pytest.mark.parametrize("storage", [False, True])
def test_the_published_archive_flow_uploads_each_event_and_a_retry_mends_a_failed_upload(shared, new_site, s3, storage):
    site, archive, flow = new_site(), Bucket(s3, "company-lineage"), "company.platform.ship_lineage_to_s3"
    s3.request("DELETE", "/company-lineage")
    for name, value in {"DEFAULT_REGION": REGION, "ACCESS_KEY_ID": KEY, "SECRET_KEY_ID": SECRET}.items():
        site.secret(f"AWS_{name}", value)
    # Each path holds a secret, the region, which must not be masked in a file's URI.
    site.configure(stateDir=f"state-{REGION}")
    if storage:
        site.configure(storage={"url": f"{s3.bucket().url}/{REGION}", "options": s3.options})
    site.configure(pluginDefaults=[{"type": "io.kestra.plugin.aws", "values": {"endpointOverride": s3.endpoint}}])
    shutil.copy(shared / "kestra/flows/howto-openlineage--ship_lineage_to_s3.yml", site.home / "flows")

    def archived():
        return [json.loads(line) for key in archive.keys("kestra/") for line in archive.get(key).splitlines()]

    with site.serving():
        site.send(report("orders"), report("payments"))
        site.settle()
        failed = site.end(site.start(flow))
        assert "company-lineage" in failed.errors["upload"] and "the bucket does not exist" in failed.errors["upload"]
        assert failed.outputs["export_lineage"]["outputs"]["file"]["uris"][0].startswith("s3:" if storage else "file:")

        assert s3.request("PUT", "/company-lineage")[0] == 200
        site.call(mending.retry, failed.id)
        mended = site.end(failed.id)
        assert mended.state == "SUCCESS", mended
        assert re.fullmatch(r"kestra/\d{4}-\d\d-\d\d/kestra-log-file-\S+\.json", *archive.keys())
        assert archived() == site.lineage() and len(archived()) == 2

        idle = site.end(site.start(flow))
        assert (idle.state, idle.outputs["upload"]["files"]) == ("SUCCESS", {})

        site.send(report("refunds"))
        site.settle()
        assert site.end(site.start(flow)).state == "SUCCESS"
        assert archived() == site.lineage() and len(archived()) == 3
    for key in archive.keys("kestra/"):
        archive.delete(key)
