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
