"""Reports with partitions and checks, outside runs, and what then waits or has started, in the test's own process."""

import re

from assetd.app import readiness
from support.api import dataset, event
from support.intake import RULES
from support.lineage import apply, store_flows
from support.site import LOG, ROOT, on_events, report, table
from support.triggers import drain

JOIN = {"allOf": ["orders", "payments"], "partitionBy": "DAY"}


def part(asset_id, partition=None):
    return table(asset_id) | ({"partition": partition} if partition else {})


def check(asset_id, passed=True, name="no_nulls", **more):
    return {"asset": asset_id, "name": name, "passed": passed, **more}


def sent(site, *reports):
    """Applies reports or OpenLineage events, and lets the triggers read them."""
    receipts = apply(site, *reports)
    drain(site)
    return receipts


def wrote(site, asset_id, partition=None, **fields):
    return sent(site, report(part(asset_id, partition), **fields))


def checked(site, *checks, **fields):
    return sent(site, report(checks=list(checks), taskId="audit", **fields))


def writing(*outputs, id="build", inputs=()):
    """A task that declares these outputs. One may be just an id."""
    declared = [table(one) if isinstance(one, str) else one for one in outputs]
    return LOG | {"id": id, "assets": {"inputs": [{"id": one} for one in inputs], "outputs": declared}}


def mart(site, *tasks, id="mart", events=("CREATED", "UPDATED"), **properties):
    """Deploys a flow with one EventTrigger. OpenLineage datasets get their names as ids."""
    site.configure(openlineage=RULES | site.settings.get("openlineage", {}))
    flow = site.flow(id, *tasks, triggers=[on_events(events=events, **properties)])
    store_flows(site)
    return flow


def runs(site, flow="acme.mart"):
    """For each of the flow's executions, its partition, or else the ids of its assets."""
    rows = site.executions(flow)
    return [row["partition"] or [asset["id"] for asset in row["trigger"]["assets"]] for row in rows]


def finish(site, flow="acme.mart", state="SUCCESS"):
    """Ends the flow's executions as a worker would, and lets the triggers see that."""
    site.sql("UPDATE assetd.executions SET state = $2, ended = now() WHERE flow = $1 AND ended IS NULL", flow, state)
    drain(site)


def waiting(site, flow="acme.mart"):
    return site.call(readiness.waiting, flow=flow)


def held(site, flow="acme.mart"):
    """For the partition of each group, the kinds of its holds with their assets."""
    return {one["partition"]: [(hold["kind"], *hold["assets"]) for hold in one["holds"]] for one in waiting(site, flow)}


def details(site, flow="acme.mart"):
    return "; ".join(hold["detail"] for one in waiting(site, flow) for hold in one["holds"])


def why(site, asset_id, partition=None):
    steps = site.call(readiness.why, asset_id, partition=partition)
    return [(step["asset"], step["reason"], step["flow"]) for step in steps]


def with_facets(sent_event, **run_facets):
    sent_event["run"]["facets"] |= run_facets
    return sent_event


def tagged(sent_event, partition):
    return with_facets(sent_event, tags={"tags": [{"key": "partition", "value": partition}]})


def asserting(name, passed, holder="inputFacets", /, **more):
    assertions = {"assertions": [{"assertion": "not_null", "column": "id", "success": passed, **more}]}
    return dataset(name) | {holder: {"dataQualityAssertions": assertions}}


def build(root, *models, passed=None):
    """The events of a dbt build: its START, each model, each model's test if `passed` is given, and its end."""
    events = [event("START", root, job="app")]
    for model in models:
        events += [
            event(kind, f"{root}-{model}", job=model, outputs=[model], parent=root) for kind in ("START", "COMPLETE")
        ]
    for model in models if passed is not None else ():
        test = {"job": f"{model}.test", "inputs": [asserting(model, passed)], "jobType": {"jobType": "TEST"}}
        events += [event("COMPLETE" if passed else "FAIL", f"{root}-{model}-test", parent=root, **test)]
    return [*events, event("FAIL" if passed is False else "COMPLETE", root, at=9, job="app")]


def install_recipe(site, flow_id, page="docs/readiness.md"):
    """Writes the flow of that id as the manual has it, and returns its name."""
    [text] = re.findall(rf"^```yaml\n(id: {flow_id}\n.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert len(text.splitlines()) < 25
    site.write(f"flows/{flow_id}.yml", text)
    return f"acme.{flow_id}"
