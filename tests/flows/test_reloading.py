"""A reload parses only the files that have changed, and misses none."""

import json
import os
from types import SimpleNamespace

import pytest

from assetd.config.settings import Config
from assetd.flows import loading, plugins
from assetd.model.errors import BadInput
from support.site import LOG, task


@pytest.fixture
def home(tmp_path, monkeypatch):
    """`load` gives each flow's first task, and leaves in `parsed` the names of the files that it parsed."""
    files, parse, parsed = loading.FlowFiles(), loading.parse, []
    monkeypatch.setattr(loading, "parse", lambda data, name, *rest: parsed.append(name[-5]) or parse(data, name, *rest))

    def write(name, first=LOG, id=None):
        (tmp_path / name).write_text(json.dumps({"id": id or name[0], "namespace": "acme", "tasks": [first]}))
        return tmp_path / name

    def load(**settings):
        parsed.clear()
        found = files.load(Config(**settings).model_copy(update={"flows": [tmp_path]}))
        return {one.flow.id: one.flow.tasks[0].task.source for one in found}

    write("a.yml", LOG | {"message": "old"})
    write("b.yml")
    load()
    return SimpleNamespace(path=tmp_path, write=write, load=load, parsed=parsed)


def test_only_a_changed_file_is_parsed_even_if_its_size_and_time_are_the_same(home):
    before = (home.path / "a.yml").stat()
    os.utime(home.write("a.yml", LOG | {"message": "new"}), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert home.load()["a"]["message"] == "new"
    assert home.parsed == ["a"]

    (home.path / "a.yml").unlink()
    assert list(home.load()) == ["b"]
    assert home.parsed == []


def test_a_link_is_followed_anew(home):
    for message in ("one", "two"):
        (home.path / "c.yml").unlink(missing_ok=True)
        (home.path / "c.yml").symlink_to(home.write(f"{message}.txt", LOG | {"message": message}, id="c"))
        assert home.load()["c"]["message"] == message


def test_settings_that_bear_on_parsing_are_applied_to_unchanged_files(home):
    for value in (1, True):  # Python finds these equal.
        defaults = [{"type": LOG["type"], "values": {"message": value}, "forced": True}]
        assert home.load(pluginDefaults=defaults)["b"]["message"] is value
    with pytest.raises(BadInput, match=r"larger than limits\.flowSize"):
        home.load(pluginDefaults=defaults, limits={"flowSize": 10})


@pytest.mark.parametrize(
    ("mistake", "message"), [({"first": {"id": "t"}}, "type: is required"), ({"id": "a"}, "a.yml too. Keep one")]
)
def test_a_mistake_is_refused_at_every_reload(home, mistake, message):
    home.write("c.yml", **mistake)
    for _ in range(2):
        with pytest.raises(BadInput, match=message):
            home.load()


def test_a_file_with_a_third_partys_type_is_always_parsed(home, monkeypatch):
    assert plugins._third_party_types() == []
    monkeypatch.setattr(plugins, "_third_party_types", lambda: ["io.kestra.plugin.core.debug.Return"])
    home.write("c.yml", task("t", "core.debug.Return", format="x"))
    home.load()
    home.load()
    assert home.parsed == ["c"]
