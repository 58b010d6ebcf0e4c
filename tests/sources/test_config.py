import json

import pytest

from assetd.config.settings import load_config
from assetd.model.errors import BadInput
from assetd.stores import store
from assetd.stores.pattern import Pattern
from support.postgres import run


def load(home, *sources):
    (home / "assetd.yaml").write_text(json.dumps({"sources": [{"asset": "a", "url": "drop"} | one for one in sources]}))
    return run(load_config(home / "assetd.yaml")).sources


@pytest.mark.parametrize(
    ("pattern", "name", "partition"),
    [
        ("**", "a/b/c.csv", ""),
        ("*.csv", "a/b.csv", None),
        ("**.csv", "a/b.csv", ""),
        ("**/*.csv", "b.csv", ""),
        ("a/**/b/**/?.csv", "a/b/b/x/1.csv", ""),
        ("a.csv", "abcsv", None),
        ("*.csv", "a.csv\n", None),
        ("dt={partition}/*.csv", "dt=2026-03-01/a.csv", "2026-03-01"),
        ("dt={partition}/*.csv", "dt=/a.csv", None),
        ("dt={partition}/*", "dt=2026-03-01 06%3A00/a", "2026-03-01 06:00"),
        ("{partition}/*", "100%25/a", "100%25"),
        ("y={partition}/m={partition}/{partition}.csv", "y=2026/m=03/01.csv", "2026/03/01"),
        ("*_{partition}.csv", "eu_prices_20260301.csv", "20260301"),
        ("p_{partition}_*.csv", "p_20260301_eu_1.csv", "20260301"),
        ("_log/*.tmp", "_log/1.tmp", ""),
        *(("**", name, None) for name in (".a", "_a", "a/_temporary/0/b", "a.TMP", "a.part", "a~", "a.tmp/b", "")),
        *(("*", name, None) for name in ("a.crdownload", "~$a.xlsx", "a._COPYING_", "a_$folder$")),
        pytest.param("*a" * 20 + "*a{partition}a" + "*a" * 20 + "*b", "a" * 1000, None, id="many stars"),
        pytest.param("**/a/" * 30 + "b", "a/" * 500 + "c", None, id="many directories"),
    ],
)
def test_a_pattern_gives_the_partition_of_a_name(pattern, name, partition):
    assert Pattern(pattern).partition(name) == partition


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pattern": "dt={date}/*"}, r"sources\[0\].pattern: 'dt={date}' is not valid"),
        ({"pattern": "/srv/*"}, "must be a path below the url"),
        ({"pattern": "a**/b"}, r"Put \*\* between slashes"),
        ({"pattern": "{partition}*"}, "does not say where the partition ends"),
        ({"pattern": "{partition}.csv", "completeWhen": "_SUCCESS"}, "completeWhen: needs a directory for each"),
        ({"completeWhen": "*.done"}, "completeWhen: .* Use a file's name"),
        ({"url": "s3://drop/*.csv"}, "Put . and {partition} in `pattern`"),
        ({"url": "https://drop/"}, "is no store's URL"),
        ({"url": "s3://key:hunter2@drop/"}, "takes no credentials"),
        ({"url": " "}, "url: .* not all blank"),
        ({"url": "drop/prices", "options": {"region": "x"}}, "options: are for a URL such as s3://BUCKET/PATH"),
        ({"intervall": "1s"}, "Did you mean interval?"),
    ],
)
def test_a_wrong_source_is_refused_with_its_key(tmp_path, keys, message):
    with pytest.raises(BadInput, match=message) as refusal:
        load(tmp_path, keys)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ("{options: {secretAccessKey: hunter2}}", "must be a valid list, not a map"),
        ("[[{options: {secretAccessKey: hunter2}}]]", "must be a map of keys and values, not a list"),
        ("[{asset: a, url: 's3://drop', options: {secretAccessKey:hunter2}}]", "with a space after the colon"),
    ],
)
def test_a_slip_in_the_yaml_shows_no_secret(tmp_path, sources, message):
    (tmp_path / "assetd.yaml").write_text(f"sources: {sources}")
    with pytest.raises(BadInput, match=message) as refusal:
        run(load_config(tmp_path / "assetd.yaml"))
    assert "hunter2" not in str(refusal.value)


def test_two_spellings_of_a_place_are_one_source(tmp_path):
    for one, other in (("drop/", f"file://{tmp_path}/drop"), ("s3://drop/a", "s3://drop/a/")):
        with pytest.raises(BadInput, match=r"sources\[1\]: has the asset and the url of sources\[0\]"):
            load(tmp_path, {"url": one}, {"url": other})


def test_without_the_extra_a_bucket_gets_the_install_command_and_a_directory_works(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "find_spec", lambda name: None)
    assert load(tmp_path, {})[0].url == f"{tmp_path}/drop/"
    with pytest.raises(BadInput, match=r"assetd.yaml:1: sources\[0\].url: .* pip install '.\[stores\]'"):
        load(tmp_path, {"url": "s3://drop"})
