"""How a daemon shares out its slots."""

from support.site import on_events, report, shell
from support.waiting import wait_for


def test_one_flows_backlog_leaves_a_slot_for_another_flow(site):
    site.configure(workers=16)
    stuck = site.flow("stuck", shell("s", "sleep 600"), triggers=[on_events(assetId="many")])
    other = site.flow("other", triggers=[on_events(assetId="one")])
    site.daemon()
    site.send(*[report("many")] * 40)
    wait_for(lambda: sum(row["state"] == "RUNNING" for row in site.executions(stuck)) >= 14)

    site.send(report("one"))

    assert site.ended(other)[0]["state"] == "SUCCESS"
    assert sum(row["state"] == "QUEUED" for row in site.executions(stuck)) == 26


def test_a_quiet_flow_starts_while_slow_flows_hold_every_shared_slot(site):
    site.configure(workers=16)
    slow = [site.flow(f"slow{n}", shell("s", "sleep 600"), triggers=[on_events(assetId="many")]) for n in range(2)]
    other = site.flow("other", triggers=[on_events(assetId="one")])
    site.daemon()
    site.send(*[report("many")] * 20)
    wait_for(lambda: sum(row["state"] == "RUNNING" for row in site.executions()) == 14)

    site.send(report("one"))

    assert site.ended(other)[0]["state"] == "SUCCESS"
    assert [sum(row["state"] == "RUNNING" for row in site.executions(flow)) for flow in slow] == [7, 7]
