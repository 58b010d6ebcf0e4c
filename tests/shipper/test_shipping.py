from support.shipping import positions, shipped, shipper, to_endpoint, to_files
from support.site import on_events, report, table


def refuse(receiver, *names):
    receiver.answer = lambda received: 400 if any(one["name"] in names for one in received.json["outputs"]) else 200


def test_a_lone_refused_event_waits_then_is_parked_and_the_other_exporter_goes_on(site, receiver):
    shipper(site, to_files(), to_endpoint(receiver.url))
    refuse(receiver, "bad")
    site.send(report("bad"))
    assert "none is parked" in site.cli("catch-up", status=1).stdout
    assert (positions(shipped(site)), site.sql("TABLE assetd.parked")) == ([1], [])
    site.send(report("good"))
    assert "ol: 1 event sent, 1 parked" in site.cli("catch-up").stdout
    [parked] = site.json("parked", "list")
    assert parked["body"]["outputs"][0]["id"] == "bad"
    refuse(receiver)
    site.cli("parked", "retry", parked["id"])
    assert "1 of 1 retried delivered" in site.cli("ship").stdout
    assert receiver.accepted[-3].json["outputs"][0]["name"] == "bad"  # Its parent's START and end follow.
    assert (positions(shipped(site)), site.sql("TABLE assetd.parked")) == ([1, 2], [])


def test_delete_waits_for_a_slower_shipper_and_spares_dropped_events_and_triggers(site, receiver):
    fast = shipper(site, to_endpoint(receiver.url), delete=True)
    slow = shipper(site, to_files(), flow="slow")
    lagging = site.flow("lagging", triggers=[on_events()])
    refuse(receiver, "dropped")
    site.report(report("a"), report("dropped"), report("b"))
    site.cli("ship", fast)
    assert positions(site.lineage()) == [1, 2, 3]
    site.cli("parked", "drop", "--all")
    site.cli("ship", slow)
    site.cli("ship", fast)
    assert (positions(site.lineage()), positions(shipped(site))) == ([2], [1, 2, 3])
    assert not site.executions(lagging)
    site.cli("catch-up")
    assert len(site.ended(lagging)) == 3


def test_delete_spares_what_was_filtered_trimmed_skipped_or_not_sent_to_a_new_exporter(site):
    def ship(*reports):
        site.send(*reports)
        site.cli("catch-up")
        return positions(site.lineage())

    shipper(site, to_files(), flowId="wanted")
    assert ship(report("filtered")) == [1]
    shipper(site, to_files(), delete=True, assetNamespace="acme")
    assert ship(report("whole"), report("kept", table("trimmed", "other"))) == [1, 3]
    assert [[asset["id"] for asset in event["outputs"]] for event in shipped(site)] == [["whole"], ["kept"]]
    site.sql("UPDATE assetd.kv SET value = jsonb_set(value, '{files,position}', '4')")
    assert ship(report("skipped"), report("next")) == [1, 3, 4]
    site.report(report("old"))
    site.sql("UPDATE assetd.lineage_events SET time = time - interval '2 days'")
    shipper(site, to_files(), to_files("added"), delete=True, assetNamespace="acme")
    assert ship(report("new")) == [1, 3, 4, 6]
    assert positions(shipped(site, "added")) == [7]


def test_windows_and_resets_beside_a_daemon(site):
    flow = shipper(site, to_files(), offsetKey="own", flowNamespace="acme")
    site.report(report("a"), report("b"), report("c", namespace="acme.sub"), report("d", namespace="acmes"))
    site.sql("UPDATE assetd.lineage_events SET time = time - interval '2 days' * (3 - position) WHERE position < 3")
    site.daemon()
    site.run(flow)
    outputs = site.sql.value("SELECT outputs FROM assetd.task_runs")
    assert (outputs["size"], len(outputs["outputs"]["files"]["uris"])) == (1, 1)
    assert outputs["endFetchedDate"] == site.lineage()[-1]["timestamp"]
    offsets = site.sql("SELECT key, value FROM assetd.kv")
    assert offsets[0]["key"] == "own_ship_ship"
    site.cli("ship", "--since", "2020-01-01", "--until", "P3D")
    assert site.sql("SELECT key, value FROM assetd.kv") == offsets
    site.cli("ship", "--reset", "files", "--to", "72h")
    site.cli("ship")
    assert positions(shipped(site)) == [3, 1, 2, 3]


def test_an_exporter_may_be_named_self(site):
    shipper(site, to_files("self"))
    site.report(report("a"))
    site.cli("ship")
    assert positions(shipped(site, "self")) == [1]


def test_an_offset_past_64_bits_fails_its_exporter_with_the_remedy_and_nothing_else(site):
    shipper(site, to_files())
    site.cli("ship")
    site.sql("UPDATE assetd.kv SET value = jsonb_set(value, '{files,position}', $1::text::jsonb)", str(2**63))
    site.report(report("a"))
    failed = site.cli("ship", status=1)
    assert "--reset files" in failed.stdout + failed.stderr
    assert "files" in site.cli("status", status=None).stdout
