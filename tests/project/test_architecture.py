"""A trigger type and an action cost what docs/architecture.md says."""

import re
import shutil

import pytest

from support.api import ASSETS, listen
from support.site import ROOT


@pytest.fixture
def extended(site):
    [example] = re.findall(r"```python\n(from datetime.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)
    site.write("every.py", example)
    site.command = [site.command[0], shutil.copy(ROOT / "tests/data/made_up_additions.py", site.home)]
    return site


def test_the_trigger_type_of_the_page_starts_its_flow_again_and_again(extended):
    flow = extended.flow("often", triggers=[{"id": "often", "type": "assetd.trigger.Every", "interval": "PT0.2S"}])

    extended.daemon()

    first, second, *_ = extended.ended(flow, 2)
    assert (first["state"], first["trigger"]["due"] < second["trigger"]["due"]) == ("SUCCESS", True)


def test_one_line_gives_an_action_a_command_with_flags_help_and_clear_errors(extended):
    assert extended.json("asset", "echo") == [{"namespace": None, "seconds": None}]
    assert extended.json("asset", "echo", "--not-before", "2min") == [{"namespace": None, "seconds": 120}]
    assert re.search(r"Give the arguments back.*An age", extended.cli("asset", "echo", "--help").stdout, re.S)
    assert extended.cli("asset", "echo", "--not-before", "soon", status=2).stderr.startswith("error: --not-before: ")
    assert extended.cli("asset", "echo", "--namespace", "X", status=2).stderr.startswith("error: --namespace: 'X' is")


def test_one_line_gives_an_action_a_route_that_is_validated_and_documented(extended):
    api = listen(extended)

    assert api.get(f"{ASSETS}/echo?notBefore=PT1M&namespace=acme") == {"namespace": "acme", "seconds": 60}
    assert "Did you mean notBefore?" in api.get(f"{ASSETS}/echo?not_before=PT1M", status=400)["detail"]
    api.get(f"{ASSETS}/unknown?allowDeleted=false", status=404)
    document = api.get("/openapi.json")
    operation = document["paths"]["/api/v1/{tenant}/assets/echo"]["get"]
    assert [one["name"] for one in operation["parameters"]] == ["tenant", "namespace", "notBefore"]
    assert list(document["components"]["schemas"]["Echo"]["properties"]) == ["namespace", "seconds"]
