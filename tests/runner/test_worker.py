"""How a daemon shares out its slots."""

from support.site import on_events, report, shell
from support.waiting import wait_for


def test_one_flows_backlog_leaves_a_slot_for_another_flow(site):
    site.configure(workers=16)
    stuck = site.flow("stuck", shell("s", "sleep 600"), triggers=[on_events(assetId="many")])
    other = site.flow("other", triggers=[on_events(assetId="one")])
    site.daemon()
    site.send(*[report("many")] * 40)
    wait_for(lambda: sum(row["state"] == "RUNNING" for row in site.executions(stuck)) >= 15)

    site.send(report("one"))

    assert site.ended(other)[0]["state"] == "SUCCESS"
    assert sum(row["state"] == "QUEUED" for row in site.executions(stuck)) == 25


def test_a_quiet_flow_starts_while_slow_flows_hold_every_worker(site):
    site.configure(workers=1)
    slow = [site.flow(f"slow{n}", shell("s", "sleep 600"), triggers=[on_events(assetId="many")]) for n in range(2)]
    other = site.flow("other", triggers=[on_events(assetId="one")])
    site.daemon()
    site.send(*[report("many")] * 3)
    wait_for(lambda: sum(row["state"] == "RUNNING" for row in site.executions()) == 2)

    site.send(report("one"))

    assert site.ended(other)[0]["state"] == "SUCCESS"
    assert [[row["state"] for row in site.executions(flow)] for flow in slow] == [["RUNNING", "QUEUED", "QUEUED"]] * 2
