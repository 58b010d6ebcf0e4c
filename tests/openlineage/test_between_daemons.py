"""Several assetd that ship to each other, and the parent runs that a real shipper ends."""

from support.api import LINEAGE, REPORTS, event, listen
from support.shipping import shipped, shipper, to_endpoint, to_files
from support.site import LOG, fail, on_events, report, table, task
from support.waiting import wait_for

PLAIN_NAMES = {"datasets": [{"match": "*", "namespace": "acme", "idPrefix": ""}]}


class Node:
    """A daemon with one flow that starts on every write."""

    def __init__(self, site, name):
        self.site, self.name = site, name
        self.flow = site.flow("watch", triggers=[on_events()])
        site.configure(openlineage=PLAIN_NAMES)
        self.api = listen(site)

    def ships_to(self, *others):
        exporters = [
            to_endpoint(other.api.url, jobNamespace=f"from-{self.name}") | {"id": other.name} for other in others
        ]
        shipper(self.site, to_files(), *exporters)
        self.api.daemon.reload()

    def write(self):
        self.api.post(REPORTS, report(self.name, flowId=self.name))

    def ship(self):
        self.site.cli("ship")

    def started_by(self):
        self.site.settle()
        return sorted(row["trigger"]["asset"]["id"] for row in self.site.executions(self.flow))


def test_two_daemons_that_ship_to_each_other_take_each_run_once(new_site):
    a, b = (Node(new_site(), name) for name in "ab")
    for node, other in ((a, b), (b, a)):
        node.ships_to(other)
        node.write()

    for node in (a, b, a, b):
        node.ship()

    for node in (a, b):
        assert node.started_by() == ["a", "b"]
        assert [(one["flowId"] == node.name, "relayed" in one) for one in shipped(node.site)] == [
            (True, False),
            (False, True),
        ]


def test_a_run_goes_round_a_ring_once_and_is_one_run_by_two_ways(new_site):
    a, b, c = (Node(new_site(), name) for name in "abc")
    a.ships_to(b, c)
    b.ships_to(c)
    c.ships_to(a)
    for node in (a, b, c):
        node.write()

    for node in (a, b, c) * 2:
        node.ship()

    assert [node.started_by() for node in (a, b, c)] == [["a", "b", "c"]] * 3
    assert [len(node.site.lineage()) for node in (a, b, c)] == [3] * 3


def test_a_parent_run_ends_as_the_execution_or_the_other_tools_run_did(site, receiver):
    def parents():
        site.cli("ship")
        sent = [one.json for one in receiver.requests if not one.json["outputs"]]
        receiver.requests.clear()
        return sorted((one["job"]["name"], one["eventType"]) for one in sent)

    writes = LOG | {"assets": {"outputs": [table("a")]}}
    gate = site.home / "gate"
    wait = task("wait", "scripts.shell.Commands", commands=[f"until [ -e {gate} ]; do sleep 0.05; done"])
    flow = site.flow("own", writes, wait, fail(), triggers=[on_events(assetId="go")])
    shipper(site, to_endpoint(receiver.url))
    site.configure(openlineage=PLAIN_NAMES)
    api, tool = listen(site), {"namespace": "Airflow://prod"}
    api.post(LINEAGE, event("START", "dag", job="app", **tool))
    api.post(LINEAGE, event("COMPLETE", job="app.load", parent="dag", outputs=["go"], **tool))
    wait_for(lambda: site.asset("a"))

    assert parents() == [("app", "START"), ("own", "START")]

    gate.touch()
    site.ended(flow)
    api.post(LINEAGE, event("ABORT", "dag", at=5, job="app", **tool))

    assert parents() == [("app", "ABORT"), ("own", "FAIL")]
    assert parents() == []
