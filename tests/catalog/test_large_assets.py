"""A small report can name much that is stored. No transaction or execution may grow with that."""

import pytest

from support.api import LINEAGE, REPORTS, event, listen
from support.site import LOG, report, table, task

WIDE = [table(f"wide{n}", text="x" * 4000) for n in range(6)]
ALL = [{"id": one["id"]} for one in WIDE]


@pytest.fixture
def tight(site):
    """Room for four of the wide assets' events."""
    site.configure(limits={"changeSize": 20_000})
    site.report(*map(report, WIDE))
    return site


def largest_transaction(site):
    return site.sql.value("SELECT max(sum) FROM (SELECT sum(size) FROM assetd.asset_events GROUP BY xmin::text) sizes")


def test_a_batch_is_split_in_order_and_only_a_report_that_is_too_large_alone_is_refused(tight):
    api = listen(tight)
    reads = [report(inputs=ALL[:1], taskRunId=str(n)) for n in range(20)]

    answer = api.post(REPORTS, [*reads[:10], report(inputs=ALL), *reads[10:]], status=413)

    assert "limits.changeSize" in answer["results"].pop(10)["error"]
    assert [receipt["position"] for receipt in answer["results"]] == list(range(7, 27))
    assert largest_transaction(tight) <= 20_000


def test_the_inbox_parks_only_the_report_that_is_too_large(tight):
    tight.send(*[report(inputs=ALL[:3])] * 5, report(inputs=ALL), report("innocent"))
    tight.cli("catch-up", status=None)

    [parked] = tight.json("parked", "list")
    assert "limits.changeSize" in parked["reason"]
    assert (len(tight.lineage()), tight.events()[-2]) == (12, ("CREATED", "innocent"))
    assert largest_transaction(tight) <= 20_000


def test_a_batch_of_openlineage_events_is_split_too(tight):
    events = [event("COMPLETE", str(n), outputs=[f"t{n}"]) for n in range(40)]

    assert listen(tight).post(f"{LINEAGE}/batch", events)["status"] == "success"

    assert len(tight.lineage()) == 46
    assert largest_transaction(tight) <= 20_000


def test_a_task_that_declares_too_much_fails_and_a_purge_goes_in_parts(tight):
    reader = tight.flow("reader", LOG | {"assets": {"inputs": ALL}})
    purge = tight.flow("purge", task("purge", "kestra.ee.assets.PurgeAssets", endDate="{{ now() }}"))

    assert "limits.changeSize" in tight.run(reader, status=1)["error"]
    tight.configure(limits={})
    tight.report(report(table("huge", text="x" * 30_000)))
    tight.configure(limits={"changeSize": 20_000})
    purged = tight.run(purge)
    assert purged["taskRuns"][0]["outputs"] == {"purgedAssetsCount": 6}
    assert tight.messages(purged["id"])[0].startswith("huge was not purged")


def test_the_limit_counts_bytes(tight):
    assert "limits.changeSize" in tight.report(report(table("t", text="日" * 8000)), status=2).stderr
