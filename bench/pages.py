"""Every web page, on a large catalog beside one of a tenth of its size. A row gives the worst of its addresses."""

import json
import sys
from datetime import UTC, datetime, timedelta
from itertools import islice

from bench.growth import timed
from bench.rig import SKIPPED, Row, ms, percentile
from support.api import LINEAGE, event
from support.postgres import run
from support.readiness import check, part, writing
from support.shipping import shipper, to_files
from support.site import FAR_CRON, fail, on_events, report, table, task
from support.waiting import wait_for

TOKENS = [
    {"name": "all", "token": "all", "access": "operate"},
    {"name": "limited", "token": "limited", "access": "operate", "namespaces": ["team"]},
]
DEADLINE = {"id": "by", "type": "assetd.trigger.Deadline", "cron": FAR_CRON, "allOf": ["joined", "report"]}
FRESHNESS = task("fresh", "kestra.ee.assets.FreshnessTrigger", assetId="warehouse.table_700", maxStaleness="PT1S")
# Running them all would take minutes. Every fifth fails.
FINISH = """
    UPDATE assetd.executions SET started = now(), ended = now(), error = CASE WHEN seq % 5 = 0 THEN 'it broke' END,
        state = CASE WHEN seq % 5 = 0 THEN 'FAILED' ELSE 'SUCCESS' END
    WHERE state = 'QUEUED'
"""


def _hour(number):
    return f"{datetime(2014, 1, 1, tzinfo=UTC) + timedelta(hours=number):%Y-%m-%dT%H}"


def _load(number, **more):
    """A run of one of the jobs that make a tree of tables, in which each feeds three."""
    source, target = f"warehouse.table_{(number - 1) // 3}", table(f"warehouse.table_{number}")
    return report(target, inputs=[{"id": source}], flowId=f"job_{number // 10}", taskId=f"load_{number}", **more)


def _reports(assets):
    """They make 9 events for each asset, and the outside runs make the tenth."""
    yield report(table("team.small", "team"), namespace="team")
    yield from (_load(number) for number in range(1, assets))
    yield from (
        report(part("hot", _hour(number)), flowId="busy", taskRunId=f"write-{number}") for number in range(assets)
    )
    yield report("hot", flowId="busy", state="FAILED", taskRunId="failed-write")
    yield from (report(inputs=[{"id": "hot"}], flowId="reader", taskRunId=f"read-{number}") for number in range(assets))
    yield from (_load(number, taskRunId=f"again-{number}") for number in range(1, assets * 9 // 10))
    for number in range(assets // 50):
        yield report(f"warehouse.table_{assets - 1 - number}", inputs=[{"id": "hub"}], flowId=f"fan_{number}")
    yield from (report(part("orders", _hour(number))) for number in range(assets // 20))
    for number in range(assets // 2, assets, 100):
        yield report(checks=[check(f"warehouse.table_{number}", passed=False)], flowId="audit")
        yield _load(number + 1, state="FAILED")


def _outside_runs(assets):
    """One job has half of the runs. Every hundredth run fails."""
    for number in range(assets // 3):
        job = f"model_{number % 2 and number % (assets // 50)}"
        yield event(
            "FAIL" if number % 100 == 1 else "COMPLETE",
            f"run-{number}",
            job=job,
            inputs=[f"shop.raw.{job}"],
            outputs=[f"shop.main.{job}"],
        )


def _filled(rig, assets):
    site = rig.site()
    site.configure(http=site.settings["http"] | {"tokens": TOKENS})
    site.flow("noisy", writing("made", inputs=["hot"]), triggers=[on_events(assetId="hot")])
    site.flow("join", writing("joined"), triggers=[on_events(allOf=["orders", "payments"], partitionBy="HOUR")])
    site.flow("daily", fail(), writing("report"), triggers=[task("daily", "core.trigger.Schedule", cron=FAR_CRON)])
    site.flow("own", fail(), namespace="team")
    site.flow("late", triggers=[DEADLINE])
    site.flow("watch", triggers=[FRESHNESS])
    shipper(site, to_files())
    site.daemon()
    site.cli("flow", "pause", "acme.noisy")
    for flow in ("acme.daily", "team.own"):
        site.run(flow, status=1)
    client = rig.client(site, "all")
    for path, items in (("/api/v1/main/reports", _reports(assets)), (f"{LINEAGE}/batch", _outside_runs(assets))):
        while batch := list(islice(items, 1000)):
            run(client.send("POST", path, json.dumps(batch).encode()))
    wait_for(lambda: site.sql.value("SELECT (SELECT event FROM assetd.head) = position FROM assetd.cursor"), 900)
    wait_for(lambda: not site.sql.value("SELECT EXISTS (TABLE assetd.unindexed)"), 900)
    site.sql("UPDATE assetd.triggers SET due = now() WHERE id IN ('by', 'fresh')")
    for flow in ("acme.late", "acme.watch"):
        site.ended(flow)
    site.sql(FINISH)
    site.sql("VACUUM ANALYZE")
    site.sql("CHECKPOINT")
    return site


def _paths(site):
    """For each kind of page, the addresses that stand for it. A `team:` before one asks with the limited token."""
    group = site.sql.value("SELECT id FROM assetd.groups ORDER BY partition LIMIT 1")
    position = site.sql.value(
        "SELECT max(position) FROM assetd.asset_events WHERE asset_id = 'hot' AND kind = 'UPDATED'"
    )
    [failed] = (one["id"] for one in site.executions("acme.daily"))
    leaf = site.sql.value("SELECT asset_id FROM assetd.results WHERE name <> '' ORDER BY id LIMIT 1")
    assets = ("warehouse.table_1", "warehouse.table_700", leaf, "hot", "hub", "joined", "made")
    flows = ("noisy", "join", "daily", "job_7", "reader", "model_0")
    return {
        "The overview": ["/", "/?kind=CHECK", "team:/"],
        "The list of assets": ["/assets", "/assets?after=warehouse.table_5", "team:/assets"],
        "A search": [
            *(f"/assets?q={words}" for words in ("small", "table+ware", "nothing", "shop.main")),
            "team:/assets?q=table",
        ],
        "An asset": [
            *(f"/assets/{id}" for id in assets),
            f"/assets/hot?partition={_hour(500)}",
            "team:/assets/team.small",
        ],
        "An asset's history": [
            f"/assets/hot/history?only={sort}" for sort in ("", "writes", "reads", "failures", "checks")
        ],
        "An asset's impact": ["/assets/warehouse.table_1/impact", "/assets/hub/impact"],
        "An asset's neighbours": ["/assets/hot/neighbours", "/assets/hub/neighbours?side=downstream"],
        "An event": [f"/events/{position}"],
        "The list of flows and jobs": [
            "/flows",
            "/flows?only=failing",
            "/flows?q=job_7",
            "/flows?q=nothing",
            "team:/flows",
        ],
        "A flow or a job": [f"/flows/acme.{id}" for id in flows],
        "An outside run": ["/runs/run-1", "/runs/write-7?flow=acme.busy"],
        "The list of executions": [
            *(
                f"/executions?{query}"
                for query in ("", "state=FAILED", "flow=daily", "flow=noisy&state=KILLED", "state=SUCCESS")
            ),
            "team:/executions",
        ],
        "An execution": [f"/executions/{failed}"],
        "Waiting groups": ["/waiting", "/waiting?flow=acme.join", f"/waiting/{group}", "team:/waiting"],
        "The forms": [
            f"/waiting/{group}/release",
            f"/executions/{failed}/retry",
            *(f"/flows/acme.noisy/{verb}" for verb in ("run", "retry", "pause")),
            f"/flows/acme.join/backfill?first={_hour(0)}&last={_hour(23)}",
        ],
    }


def pages(rig):
    sizes = {"small": max(1000, rig.size(10_000)), "large": max(10_000, rig.size(100_000))}
    sites = {name: _filled(rig, size) for name, size in sizes.items() if rig.baselines or name == "large"}
    paths = {name: _paths(site) for name, site in sites.items()}

    def medians(kind, number):
        """The two sizes take turns."""
        token = "limited" if paths["large"][kind][number].startswith("team:") else "all"
        asked = {
            name: (rig.client(site, token), paths[name][kind][number].removeprefix("team:"))
            for name, site in sites.items()
        }
        turns = [
            {name: run(timed(client.send("GET", path))) for name, (client, path) in asked.items()} for _ in range(21)
        ]
        return [percentile([turn[name] for turn in turns], 0.5) if name in sites else SKIPPED for name in sizes]

    for kind, addresses in paths["large"].items():
        measured = [medians(kind, number) for number in range(len(addresses))]
        for address, (less, more) in zip(addresses, measured, strict=True):
            print(f"{ms(less):>10} {ms(more):>10}  {address}", file=sys.stderr)
        less, more = max(measured, key=lambda pair: pair[1] / pair[0])
        yield Row(kind, more, ms(more), f"a tenth: {ms(less)}", more / less, at_most=2)
