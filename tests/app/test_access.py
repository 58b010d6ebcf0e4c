"""Each action checks its actor itself, whichever door it is called from."""

from datetime import timedelta

import pytest

from assetd.app import assets, events, executions, flows, kv, mending, parked, shipping, starting, status, triggers
from assetd.app.actions import every_action
from assetd.model.actors import Actor
from assetd.model.errors import BadInput, Forbidden, NotFound
from support.site import on_events, table
from support.triggers import drain, load_triggers, write

ACTIONS = every_action()
SALES = Actor("token:sales", scope=("sales",), access="operate")


@pytest.mark.parametrize(
    ("access", "names"),
    [
        (
            "read",
            "assets.create assets.put assets.delete assets.lock assets.unlock reports.apply reports.apply_openlineage",
        ),
        ("write", "starting.start mending.retry mending.kill flows.pause triggers.replay"),
        (
            "write",
            "kv.entries kv.get kv.put kv.delete parked.oldest parked.retry parked.drop shipping.start shipping.reset",
        ),
    ],
)
def test_an_actor_with_too_little_access_is_refused_before_anything_is_read(access, names):
    for name in names.split():
        with pytest.raises(Forbidden, match="the token ci may only read"):
            ACTIONS[name].with_json(None, Actor("token:ci", access=access), {})


@pytest.mark.parametrize("action", [status.show, parked.oldest, shipping.reset, triggers.explain, triggers.replay])
def test_what_covers_all_namespaces_is_refused_to_a_limited_actor(action):
    with pytest.raises(Forbidden, match="covers all namespaces"):
        action.with_json(None, SALES, {})


def test_every_action_says_what_it_does_and_has_typed_parameters():
    for action in ACTIONS.values():
        assert action.signature.summary
        assert action.signature.model.model_json_schema()["type"] == "object"


def test_a_limited_actor_neither_sees_nor_changes_another_namespace(site):
    load_triggers(site, on_events())
    write(site, table("orders", "acme"))
    drain(site)
    site.call(kv.put, "acme", "secret", 1)
    [execution] = site.call(executions.newest)

    assert site.call(assets.search, actor=SALES) == []
    assert site.call(assets.usages, "orders", actor=SALES) == []
    assert site.call(events.after, 0, actor=SALES) == []
    assert site.call(events.latest, "orders", limit=5, actor=SALES) == []
    for listing in (flows.current, flows.names, flows.search, executions.newest, kv.entries):
        assert (len(site.call(listing)), site.call(listing, actor=SALES)) == (1, [])
    for action in (executions.show, executions.logs, mending.kill, mending.retry):
        with pytest.raises(NotFound):
            site.call(action, execution["id"], actor=SALES)
    for action in (kv.get, kv.delete):
        with pytest.raises(NotFound):
            site.call(action, "acme", "secret", actor=SALES)
    with pytest.raises(NotFound):
        site.call(assets.lock, "orders", ttl=timedelta(minutes=1), actor=SALES)
    with pytest.raises(Forbidden):
        site.call(kv.put, "acme", "secret", 2, actor=SALES)
    with pytest.raises(BadInput, match="None is loaded"):
        site.call(starting.start, "acme.mart", actor=SALES)
    with pytest.raises(BadInput, match="None is loaded"):
        site.call(flows.pause, "acme.mart", actor=SALES)
    assert [one["state"] for one in site.call(executions.newest)] == ["QUEUED"]
    assert site.call(kv.get, "acme", "secret")["value"] == 1


def test_an_execution_hides_the_assets_of_its_trigger_that_the_actor_may_not_see(site):
    load_triggers(site, on_events(allOf=["orders", "salaries"]))
    write(site, table("orders", "acme"), table("salaries", "hr"))
    drain(site)
    acme = Actor("token:acme", scope=("acme",))

    shown = site.call(executions.show, site.executions()[0]["id"], actor=acme)

    assert [asset["id"] for asset in shown["trigger"]["assets"]] == ["orders"]
    assert "salaries" not in str(shown)
