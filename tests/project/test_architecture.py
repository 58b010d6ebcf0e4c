"""A trigger type and an action cost what docs/architecture.md says."""

import re
import shutil

import pytest

from support.api import ACTIONS, listen
from support.site import ROOT


@pytest.fixture
def extended(site):
    [example] = re.findall(r"```python\n(from datetime.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)
    site.write("every.py", example)
    (site.home / "more").mkdir()
    shutil.copy(ROOT / "tests/data/made_up_action.py", site.home / "more/echoes.py")
    site.command = [site.command[0], shutil.copy(ROOT / "tests/data/made_up_additions.py", site.home)]
    return site


def test_the_trigger_type_of_the_page_starts_its_flow_again_and_again(extended):
    flow = extended.flow("often", triggers=[{"id": "often", "type": "assetd.trigger.Every", "interval": "PT0.2S"}])

    extended.daemon()

    first, second, *_ = extended.ended(flow, 2)
    assert (first["state"], first["trigger"]["due"] < second["trigger"]["due"]) == ("SUCCESS", True)


def test_a_new_action_has_a_route_that_is_validated_and_documented_and_its_command_works_through_it(extended):
    api, path = listen(extended), f"{ACTIONS}/echoes.echo"

    assert api.get(f"{path}?notBefore=PT1M&namespace=acme") == {"namespace": "acme", "seconds": 60}
    assert "Did you mean notBefore?" in api.get(f"{path}?not_before=PT1M", status=400)["detail"]
    document = api.get("/openapi.json")
    assert [one["name"] for one in document["paths"][path]["get"]["parameters"]] == ["namespace", "notBefore"]
    assert list(document["components"]["schemas"]["Echo"]["properties"]) == ["namespace", "seconds"]
    for place in ((), ("--server", api.url)):
        assert extended.json(*place, "asset", "echo", "2min") == [{"namespace": None, "seconds": 120}]
        assert "'soon' is not a duration" in extended.cli(*place, "asset", "echo", "soon", status=2).stderr
