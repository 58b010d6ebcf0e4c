"""Two namespaces that are entangled in every way. All that is of `hidden` holds that word, or has a known id.

An asset that does not exist has no namespace, so those that the flows of both name begin with a letter alone.
"""

import itertools
import json
import re

import pytest

from assetd.app import assets, lineage, readiness, shipping, starting
from assetd.app.actions import every_action
from assetd.model.actors import Actor
from assetd.model.assets import Declaration
from assetd.model.errors import AssetdError
from support.api import dataset, event
from support.lineage import apply, schema
from support.pages import Reader
from support.readiness import asserting, check, with_facets, writing
from support.shipping import to_endpoint
from support.site import FAR_CRON, fail, on_events, report, table, task
from support.waiting import free_port

TOKENS = [{"name": "team", "token": "team", "access": "operate", "namespaces": ["acme"]}]
TEAM = Actor("token:team", scope=("acme",), access="operate")
STRANGER = Actor("token:hidden_person", access="operate")
SIDES = (("acme", "hidden"), ("hidden", "acme"))
DAY = "2026-03-01"


def write_flows(site, own, other):
    def flow(id, *tasks, **properties):
        site.flow(f"{own}_{id}", *tasks, namespace=own, **properties)

    def call(id, **properties):
        return task(f"call_{id}", "core.flow.Subflow", namespace=other, flowId=f"{other}_{id}", **properties)

    def writes(*ids, inputs=()):
        return writing(*(table(id, own) for id in ids), id=f"{own}_build", inputs=inputs)

    both = [f"{own}_raw", f"{other}_raw"]
    flow("broken", fail(f"{own}_step", errorMessage=f"{own} error"), writes(f"{own[0]}_owed", "global_owed"))
    flow("fine", writes(f"{own}_made"), outputs=[{"id": "value", "type": "STRING", "value": f"{own} value"}])
    flow("off", disabled=True)
    flow("caller", call("fine"), call("off", allowFailure=True), call("broken"), writes(f"{own}_after"))
    flow("early", fail(), call("fine"))
    flow("locker", task("lock", "kestra.ee.locks.Acquire", assetId=f"{other}_held", ttl="PT1H"))
    flow("intruder", writing(table(f"{own}_held", own)))
    follows = [{"flowId": f"{other}_broken", "namespace": other}]
    flow("follower", triggers=[task("after", "core.trigger.Flow", dependsOn=follows)])
    flow("reader", writes(f"{own}_copy", inputs=both), triggers=[on_events(assetId=f"{other}_raw")])
    flow("pair", writes(f"{own}_paired"), triggers=[on_events(allOf=both)])
    gate = {"allOf": [*both, f"{other[0]}_owed", f"{own[0]}_to_come"], "partitionBy": "DAY", "checks": "NOT_FAILED"}
    flow("join", writes(f"{own[0]}_mart"), triggers=[on_events(**gate)])
    flow("gate", writes(f"{own}_gated"), triggers=[on_events(assetId=f"{own}_raw", checks="NOT_FAILED")])
    missing = [f"{own[0]}_mart", f"{other[0]}_mart", f"{own}_copy", "global_owed"]
    flow("late", triggers=[{"id": "by", "type": "assetd.trigger.Deadline", "cron": FAR_CRON, "allOf": missing}])
    fresh = {"assetId": f"{other}_raw", "maxStaleness": "PT0.1S", "interval": "PT1S", "repeat": False}
    flow("stale", triggers=[task("old", "kestra.ee.assets.FreshnessTrigger", **fresh)])
    exporter = to_endpoint(f"http://127.0.0.1:{free_port()}/{own}") | {"id": f"{own}_exporter"}
    flow("ship", task("ship", "ee.assets.AssetShipper", assetExporters=[exporter]))


def send_reports(site, own, other):
    def sent(job, *outputs, **fields):
        ids = {"executionId": f"{own}_{job}_execution", "taskRunId": f"{own}_{job}_run"}
        apply(site, report(*outputs, namespace=own, flowId=f"{own}_{job}", taskId=f"{own}_task", **ids, **fields))

    raw, theirs = table(f"{own}_raw", own, note=own), table(f"{other}_raw", other)
    sent("load", raw | {"partition": [DAY, "2026-03-02"]}, table("global_shared", None), inputs=[theirs])
    columns = schema(f"{own}_view", **{f"{own}_column": ("int", f"{other}_raw.{other}_column")})
    sent("view", table(f"{own}_view", own), inputs=[theirs, {"id": "global_shared"}], schemas=[columns])
    sent("across", table(f"{other}_given", other), inputs=[raw])
    owed = table(f"{other}_given", other), table(f"{other[0]}_never", other), table("global_shared", None)
    sent("crash", *owed, state="FAILED", errorMessage=f"{own} error")
    sent("audit", checks=[check(f"{other}_raw", False, partition=DAY), check("global_shared", False)])


def located(one):
    """The dataset in the warehouse of the namespace that its name begins with."""
    one = dataset(one) if isinstance(one, str) else one
    return one | {"namespace": f"postgres://{one['name'].partition('_')[0]}"}


def send_runs(site, own, other):
    """Each run has its parent in the other namespace."""

    def child(kind, name, **sides):
        datasets = {side: [located(one) for one in given] for side, given in sides.items()}
        parent = {"run": {"runId": f"{other}_parent_run"}, "job": {"namespace": other, "name": f"{other}_parent"}}
        one = event(kind, f"{own}_{name}_run", at=2, job=f"{own}_{name}", namespace=own, **datasets)
        return with_facets(one, parent=parent, errorMessage={"message": f"{own} error"} if kind == "FAIL" else {})

    apply(
        site,
        event("START", f"{other}_parent_run", job=f"{other}_parent", namespace=other),
        child("COMPLETE", "model", inputs=[f"{other}_raw"], outputs=[f"{own}_modelled"]),
        child("COMPLETE", "feed", outputs=[f"{own}_raw"]),
        child("FAIL", "failing", inputs=[f"{own}_raw"], outputs=[f"{own}_view"]),
        child("FAIL", "test", inputs=[asserting(f"{own}_modelled", False)]),
        child("START", "going", outputs=[f"{own}_made", f"{other}_copy"]),
        event("FAIL", f"{other}_parent_run", at=9, job=f"{other}_parent", namespace=other),
    )


def rearrange(site):
    """Assets leave `acme`, come to it, and go."""
    ours = [table(id) for id in ("moved_out", "merged_out", "gone_out", "acme_deleted")]
    theirs = [table(id, "hidden", note="hidden") for id in ("moved_in", "hidden_deleted", "hidden_whole")]
    apply(site, report(*ours, inputs=[{"id": "acme_raw"}]), report(*theirs, namespace="hidden", flowId="hidden_job"))
    for id, namespace in (("moved_out", "hidden"), ("gone_out", "hidden"), ("moved_in", "acme")):
        site.call(assets.put, Declaration.model_validate(table(id, namespace, note=namespace)))
    site.call(lineage.rename, "moved_out", "hidden_moved")
    site.call(lineage.rename, "gone_out", "hidden_gone")
    site.call(lineage.merge, "merged_out", "hidden_whole")
    site.call(lineage.alias, "hidden_raw", "other_name")
    for id in ("gone_out", "acme_deleted", "hidden_deleted"):
        site.call(assets.delete, id, actor=STRANGER)


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site
    sources = [{"asset": f"{own}_files", "namespace": own, "url": f"{site.home}/hidden/{own}"} for own, _ in SIDES]
    rules = [{"match": f"postgres://{own}*", "namespace": own, "idPrefix": ""} for own, _ in SIDES]
    site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS}, openlineage={"datasets": rules}, sources=sources)
    for own, other in SIDES:
        write_flows(site, own, other)
        apply(site, report(table(f"{own}_held", own), table(f"{own}_raw", own), namespace=own, flowId=own))
    with site.serving():
        for own, _ in SIDES:
            site.end(site.start(f"{own}.{own}_locker"))
        for own, other in SIDES:
            for id in ("caller", "early", "intruder"):
                site.call(starting.start, f"{own}.{own}_{id}", actor=STRANGER)
            site.call(shipping.start, flow=f"{own}.{own}_ship")
            send_reports(site, own, other)
        site.settle()
        for own, other in SIDES:
            send_runs(site, own, other)
        rearrange(site)
        for own, _ in SIDES:
            site.ended(f"{own}.{own}_stale")
        site.sql("UPDATE assetd.triggers SET due = now() WHERE id = 'by'")
        for own, _ in SIDES:
            site.ended(f"{own}.{own}_late")
        site.settle()
        site.call(readiness.drop, site.call(readiness.waiting, flow="acme.acme_join")[-1]["id"], actor=STRANGER)
        site.settle()
        yield site


def ids_of(site, namespace):
    sql = "SELECT id FROM assetd.executions WHERE flow ^@ $1 UNION SELECT id FROM assetd.groups WHERE flow ^@ $1"
    return [row["id"] for row in site.sql(sql, namespace)]


def leaks(site):
    """A function that gives what is foreign in a text, with the words around it."""
    marker = r'(?<!-)(?<!type=")hidden'  # HTML has the word too.
    foreign = re.compile("|".join([marker, *ids_of(site, "hidden")]))
    return lambda text: [text[max(0, one.start() - 60) : one.end() + 40] for one in foreign.finditer(text)]


def test_no_page_tells_of_the_other_namespace_or_links_to_an_error(site):
    reader, foreign = Reader(site.process.wait_for("daemon.ready")["url"], "team"), leaks(site)
    pages = dict(reader.crawl("/"))

    assert {f"/executions/{one['id']}" for one in site.executions() if one["flow"].startswith("acme")} <= pages.keys()
    assert {path: page.words for path, page in pages.items() if page.status not in (200, 303)} == {}
    assert {path: found for path, page in pages.items() if (found := foreign(page.html))} == {}


def names(site):
    """What an action's parameters may hold: all names of both namespaces."""

    def column(sql):
        return [value for row in site.sql(sql) for value in row.values() if value]

    asset_ids = column("SELECT asset ->> 'id' FROM assetd.asset_events UNION SELECT key FROM assetd.names")
    asset_ids += [f"{own[0]}_{id}" for own, _ in SIDES for id in ("mart", "owed", "to_come")] + ["hidden_after"]
    keys = column("SELECT key FROM assetd.flows UNION SELECT namespace || '.' || flow_id FROM assetd.jobs")
    runs = column("SELECT run_id FROM assetd.openlineage_runs")
    runs += sorted({one[key] for one in site.lineage() for key in ("executionId", "taskRunId") if one[key]})
    executions, positions = ids_of(site, ""), column("SELECT position FROM assetd.asset_events")
    by_parameter = {"asset": asset_ids, "ids": asset_ids, "flow": keys, "job": keys, "parent": runs, "count": [1]}
    by_parameter |= {"uids": [*asset_ids, *(key.replace(".", "/", 1) for key in keys)], "position": positions}
    by_parameter |= {"side": ["inputs", "outputs"], "namespace": ["hidden"], "key": ["any"]}
    return by_parameter, {"assets": asset_ids, "lineage": asset_ids, "runs": runs}, executions


def test_no_action_tells_of_the_other_namespace(site):
    (by_parameter, ids, executions), foreign, found = names(site), leaks(site), {}
    for name, action in every_action().items():
        if action.changes or name.startswith("catch_up."):
            continue
        values = by_parameter | {"id": ids.get(name.partition(".")[0], executions), "upstream": [False, True]}
        taken = action.signature.parameters.parameters
        choices = {key: values[key] + [None] * (one.default is None) for key, one in taken.items() if key in values}
        if name in ("runs.page", "runs.show", "events.after"):  # Their pairs of parameters would be thousands.
            choices.pop("position" if name == "events.after" else "job")
        for chosen in itertools.product(*choices.values()):
            given = dict(zip(choices, chosen, strict=True))
            try:
                answer = json.dumps(site.call(action, actor=TEAM, **given), default=str)
            except AssetdError as error:
                answer = str(error)
            for text in (one for one in chosen if isinstance(one, str)):
                for part in (text, text.rpartition(":")[0], *re.split("[./]", text)):  # It may repeat what it was told.
                    answer = re.sub(rf"\b{re.escape(part)}\b", "", answer)
            if leaked := foreign(answer):
                found[name, *chosen] = leaked
    assert found == {}
