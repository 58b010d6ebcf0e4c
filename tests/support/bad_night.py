"""A daemon after a night in which much went wrong, with 300 assets of awkward names.

`dbt-failing-build` and `airflow-failing-dag` in tests/data are what dbt-ol and Airflow 3 sent for small projects
of ours, less the facets that assetd does not read.
"""

from datetime import UTC, datetime, timedelta

from assetd.app import assets, shipping
from assetd.model.names import Dataset
from support.api import WAREHOUSE, dataset, event
from support.lineage import apply, recorded, schema
from support.pages import MARKUP, serve
from support.readiness import JOIN, check, part, writing
from support.shipping import shipper, to_endpoint, to_files
from support.site import FAR_CRON, LOG, feeds, on_events, report, shell, table, task
from support.waiting import free_port

TOKENS = [{"name": "ada", "token": "for-ada", "access": "operate"}]
CUSTOMERS = "analytics.main.customers"
EUROS = Dataset(WAREHOUSE, "shop.public.refunds_in_euros").key
LONG = "_".join(["customer_lifetime_value_by_acquisition_channel"] * 3)
NAMES = [
    "每日订单汇总",
    "заказы за день",
    "طلبات_اليوم",
    "📦 orders ✨",
    MARKUP,
    LONG * 2,
    "a b  c",
    "%2F?#&",
    "'\"",
    "W" * 90,
]
_PUSH = 'seq -f "sent batch %g" 1500; test -e "$0" || { echo "ledger.acme.example refused the upload" >&2; exit 7; }'


def day(days_ago):
    return f"{datetime.now(UTC) - timedelta(days=days_ago):%Y-%m-%d}"


def stage(site):
    """Gives the URL. The flow acme.push_ledger fails until the file `ledger_is_up` is in the site's home."""
    _write_flows(site)
    url = serve(site, tokens=TOKENS)
    _fill_catalog(site)
    apply(site, *recorded("airflow-failing-dag"), *recorded("dbt-failing-build"))
    for ago in range(12, 0, -1):
        apply(site, report(part("orders", day(ago)), flowId="load_orders"))
        failed = [check("payments", False, "no_negative_amounts", partition=day(ago), message="3 rows")] * (ago == 2)
        apply(site, report(part("payments", day(ago)), flowId="load_payments", checks=failed))
    apply(site, report("fx_rates"))
    site.start("acme.month_end")
    site.call(shipping.start, flow="acme.ship")
    site.settle()
    return url


def _write_flows(site):
    site.configure(openlineage={"datasets": [{"match": "duckdb://*", "namespace": "acme", "idPrefix": ""}]})
    gate = on_events(assetId=CUSTOMERS, checks="NOT_FAILED")
    site.flow("publish", writing("crm.customers", inputs=[CUSTOMERS]), triggers=[gate])
    site.flow(
        "refund_report",
        writing("finance.refunds", inputs=[EUROS, "fx_rates"]),
        triggers=[on_events(allOf=[EUROS, "fx_rates"])],
    )
    build = writing(part("revenue", "{{ trigger.partition }}"), inputs=["orders", "payments"])
    site.flow("daily_revenue", build, triggers=[on_events(**JOIN, checks="NOT_FAILED")], description=MARKUP)
    push = shell("push", _PUSH.replace("$0", str(site.home / "ledger_is_up")))
    site.flow("push_ledger", push, writing("finance.ledger", id="confirm", inputs=["revenue"]))
    call = task("ledger", "core.flow.Subflow", namespace="acme", flowId="push_ledger")
    inputs = [{"id": "region", "type": "SELECT", "values": ["eu", MARKUP], "defaults": "eu", "description": MARKUP}]
    site.flow("month_end", call, inputs=inputs, triggers=[task("monthly", "core.trigger.Schedule", cron=FAR_CRON)])
    for namespace in ("acme.emea", "acme.apac"):
        site.flow(LONG[:100], LOG, namespace=namespace)
    shipper(site, to_files(), to_endpoint(f"http://127.0.0.1:{free_port()}"))


def _fill_catalog(site):
    def named(number):
        return f"{NAMES[number % len(NAMES)]}_{number}"

    def run(number, inputs, output):
        datasets = {"inputs": [dataset(named(one)) for one in inputs], "outputs": [dataset(named(output))]}
        return event("COMPLETE", f"run/{number} ?", job=f"make {named(number)}"[:100], **datasets)

    apply(site, run(0, range(1, 46), 0), *(run(number, [(number - 46) // 4], number) for number in range(46, 200)))
    described = {"displayName": MARKUP, "description": " ".join(NAMES)}
    longs = [table(f"{LONG}.{number}", **dict(zip(NAMES, NAMES, strict=True))) | described for number in range(100)]
    apply(
        site,
        *(
            feeds("revenue" if n < 3 else longs[n // 3 - 1]["id"], one, flowId=f"{LONG[:60]}_{n}")
            for n, one in enumerate(longs)
        ),
    )
    apply(site, report("dropped_table", "fx_rates", schemas=[schema("fx_rates", **dict.fromkeys(NAMES, "text"))]))
    site.call(assets.delete, "dropped_table")
