"""Columns, impact and the relay."""

import json
import time
from urllib.request import Request, urlopen

from bench.rig import SKIPPED, Row, ms, percentile, rates
from bench.shipping import ship, shipper
from support.api import ASSETS, LINEAGE, WAREHOUSE, dataset, event
from support.lineage import fields, schema
from support.site import feeds

_TABLES = "SELECT relid::regclass::text AS name FROM pg_stat_user_tables WHERE schemaname = 'assetd'"


def _call(site, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(f"http://127.0.0.1:{site.port}{path}", data, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)


def _receive(site, events):
    for start in range(0, len(events), 100):
        assert _call(site, f"{LINEAGE}/batch", events[start : start + 100])["status"] == "success"


def _model_runs(count, columns, jobs=1):
    """The START and the COMPLETE of each run, as dbt sends them."""
    names = [f"column_{n}" for n in range(columns)]
    origins = {name: {"inputFields": [{"namespace": WAREHOUSE, "name": "raw", "field": name}]} for name in names}
    facets = {"schema": fields(**dict.fromkeys(names, "varchar")), "columnLineage": {"fields": origins}}
    return [
        event(kind, f"run-{n}", at=at, job=f"model_{n % jobs}", inputs=["raw"], outputs=[output])
        for n in range(count)
        for output in [dataset(f"model_{n % jobs}", **facets if columns else {})]
        for at, kind in enumerate(("START", "COMPLETE"))
    ]


def _stored_bytes(rig, count, columns):
    site = rig.site()
    daemon = site.daemon()
    _receive(site, _model_runs(count, columns))
    daemon.stop()
    assert len(site.sql("TABLE assetd.schemas")) == bool(columns)
    sizes = (f"SELECT coalesce(sum(octet_length(t::text)), 0) FROM {row['name']} t" for row in site.sql(_TABLES))
    return sum(map(site.sql.value, sizes))


def columns(rig):
    count = rig.size(1000)
    ours, theirs = _stored_bytes(rig, count, 200), _stored_bytes(rig, count, 0) if rig.baselines else SKIPPED
    work = f"Stored by {count:,} runs of a model with 200 columns"
    yield Row(work, ours, f"{ours / 1e6:.2f} MB", f"with none: {theirs / 1e6:.2f} MB", ours / theirs, at_most=1.05)


def _fill_trees(rig, site, assets):
    """Trees of 1,000 assets, each with ten children and its 50 columns from its parent. One flow's tasks make all."""
    reports = []
    for number in range(assets):
        tree, place = divmod(number, 1000)
        own, parent = f"t{tree}.a{place}", f"t{tree}.a{(place - 1) // 10}" if place else "raw"
        made = schema(own, **{f"c{n}": ("int", f"{parent}.c{n}") for n in range(50)})
        reports.append(feeds(parent, own, taskId=own, schemas=[made]))
    for start in range(0, assets, 200):
        rig.fill(site, reports[start : start + 200])
    site.sql("VACUUM ANALYZE")


def _impact_seconds(site, asset, answers):
    def once():
        began = time.perf_counter()
        assert len(_call(site, f"{ASSETS}/{asset}/impact?column=c7")) == answers
        return time.perf_counter() - began

    return percentile([once() for _ in range(21)], 0.5)


def impact(rig):
    large, small = rig.site(), rig.site()
    for site, assets in ((large, max(1000, rig.size(10_000))), (small, 1000)):
        site.daemon()
        _fill_trees(rig, site, assets)
    ours, theirs = (_impact_seconds(site, "t0.a1", 110) for site in (large, small))
    work = "`impact` of a column, with 110 answers among 10,000 assets"
    yield Row(work, ours, ms(ours), f"among 1,000: {ms(theirs)}", ours / theirs, at_most=1.5)
    whole = _impact_seconds(large, "t0.a0", 999)
    yield Row("The same with 999 answers", whole, ms(whole), f"with 110: {ms(ours)}", whole / ours, at_most=12)


def relay(rig):
    site, events = rig.site(), _model_runs(rig.size(10_000), 10, jobs=200)
    flow = shipper(site, "out", "ee.openlineage.OpenLineageAssetExporter", uri=rig.sink.url, relay=True)
    site.daemon()
    _receive(site, events)
    ours, theirs = ship(site, flow, len(events)), SKIPPED
    assert len(rig.sink.arrivals[LINEAGE]) == len(events)
    if rig.baselines:
        site.write("events.json", "\n".join(map(json.dumps, events)))
        theirs = float(rig.peer("relay", site.home / "events.json", rig.sink.url).stdout.read())
    yield rates("Relaying OpenLineage", len(events), ours, "the `http` transport", theirs, 5)
