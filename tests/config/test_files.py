"""Config and flow files as people write and save them."""

import pytest

from assetd.config.documents import parse
from assetd.config.settings import load_config
from assetd.flows.loading import load_flows
from assetd.model.errors import BadInput
from assetd.model.limits import Limits
from support.postgres import run
from support.site import ROOT
from support.texts import BOMB, SAVED

FLOW = """\
id: hello
namespace: acme
tasks:
  - id: log
    type: io.kestra.plugin.core.log.Log
    message: |
      one
      two
triggers:
  - id: daily
    type: io.kestra.plugin.core.trigger.Schedule
    cron: "@daily"
"""


def load(home, flow=FLOW, config="flows: [flow.yml]\n"):
    for name, text in (("flow.yml", flow), ("assetd.yaml", config)):
        (home / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_flows(run(load_config(home / "assetd.yaml")))


def refusal(home, **files):
    with pytest.raises(BadInput) as caught:
        load(home, **files)
    return str(caught.value).replace(f"{home}/", "")


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_config_and_flows_mean_the_same_however_they_were_saved(tmp_path, save):
    assert load(tmp_path, save(FLOW), save("flows:\n  - flow.yml\n"))[0].source == load(tmp_path)[0].source


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ('"@daily"', "@daily", 12, "begins with @ needs quotes"),
        ('"@daily"', "*/5 * * * *", 12, "begins with * needs quotes"),
        ('"@daily"', "* * * * *", 12, "begins with * needs quotes"),
        ("|\n      one\n      two", "{{ flow.id }}", 6, "begins with {{ needs quotes"),
        ("|\n      one\n      two", "{{ flow.id }} ran", 6, "begins with {{ needs quotes"),
        ("|\n      one\n      two", "note: this", 6, "a colon and a space"),
        ("    cron", "\tcron", 12, "tab here. Use spaces"),
        ("namespace: acme", "```", 2, "Remove the Markdown code fence"),
        ("namespace: acme", "namespace:\xa0acme", 3, "Line 2 has a no-break space"),
        ("namespace: acme", "namespace: acme\nid: again", 3, "'id' appears twice"),
        ("namespace: acme", "namespace: !env X", 2, "tag !env is not supported"),
        ("namespace: acme", "namespace: a\x1bcme", 2, "control character U+001B"),
        ("namespace: acme", "namespace: 1.10", 2, "Put quotes around it"),
        ("namespace: acme", "namespace: &me [*me]", 2, "alias of itself"),
        ("namespace: acme", "namespace: " + "[" * 200, 2, "nested more than 100 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_slip_in_yaml_is_named_with_its_line(tmp_path, old, new, line, cause):
    message = refusal(tmp_path, flow=FLOW.replace(old, new))
    assert message.startswith(f"flow.yml:{line}: ")
    assert cause in message


def test_another_encoding_is_named(tmp_path):
    assert "flow.yml:2: is not UTF-8" in refusal(tmp_path, flow=FLOW.replace("acme", "acmé").encode("latin-1"))
    assert "flow.yml:1: is not UTF-8" in refusal(tmp_path, flow=FLOW.encode("utf-16"))


def test_yaml_keeps_as_text_what_only_looks_like_another_type():
    [document] = parse(b"[on, no, 12:30, 2026-03-01, 007, 2026_03, 0, 0.5, -3, true, null]", "x", 100, "")
    assert document.value == ["on", "no", "12:30", "2026-03-01", "007", "2026_03", 0, 0.5, -3, True, None]


def test_every_mistake_of_a_config_is_told_at_once(tmp_path):
    config = "worker: 3\nlease: 10\ndatabase: mysql://db\nhttp:\n  listen: 0.0.0.0:80\nlimits: {flowsize: 1}\n"
    expected = [
        ("1: worker:", "Did you mean workers?"),
        ("2: lease:", "such as PT30S"),
        ("3: database:", "such as postgresql://"),
        ("5: http.listen:", "only loopback"),
        ("6: limits.flowsize:", "Did you mean flowSize?"),
    ]
    for line, (where, remedy) in zip(refusal(tmp_path, config=config).splitlines(), expected, strict=True):
        assert line.startswith(f"assetd.yaml:{where}")
        assert remedy in line


def test_every_mistake_of_every_flow_file_is_told_at_once_with_exit_2(site):
    site.write("flows/a.yml", FLOW.replace("acme", "Acme").replace("message", "mesage").replace("@daily", "61 * * * *"))
    site.write("flows/b.yml", FLOW.replace("log.Log", "log.Logg"))
    site.write("flows/c.yml", f"{FLOW}---\n{FLOW}")
    for command in ("validate", "run"):
        errors = site.cli(command, status=2).stderr
        for expected in (
            "a.yml:2: namespace: 'Acme' is not valid. Use 1 to 150 lower-case",
            "a.yml:6: tasks[0].mesage: unknown property. Did you mean message?",
            "a.yml:12: triggers[0].cron:",
            "b.yml:5: tasks[0].type:",
            "c.yml:14: id: acme.hello is defined in",
        ):
            assert expected in errors
    assert site.sql("TABLE assetd.flows") == []


def test_a_flow_file_is_read_once_however_it_is_reached_and_the_config_is_no_flow(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(load(tmp_path, config="flows: [., flow.yml]")) == 1


def test_the_commented_settings_of_the_starter_config_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET_DBT_TOKEN", "dG9rZW4=")
    lines = (ROOT / "config/assetd.yaml").read_text().splitlines()[2:]
    settings = [line.removeprefix("# ") for line in lines if not line.removeprefix("# ")[:1].isupper()]
    (tmp_path / "assetd.yaml").write_text("\n".join(settings))
    config = run(load_config(tmp_path / "assetd.yaml"))
    assert (config.http.tokens[0].token, config.state_dir, config.limits) == ("token", tmp_path / "state", Limits())


@pytest.mark.parametrize("flow", [BOMB, FLOW + "#" * 2**20], ids=["aliases", "bytes"])
def test_a_flow_past_its_limit_is_refused_by_name(tmp_path, flow):
    assert "limits.flowSize" in refusal(tmp_path, flow=flow)


def test_a_config_saved_as_yml_is_not_passed_over_in_silence(site):
    (site.home / "assetd.yaml").rename(site.home / "assetd.yml")
    assert "Rename it to assetd.yaml" in site.cli("validate", status=2).stderr
