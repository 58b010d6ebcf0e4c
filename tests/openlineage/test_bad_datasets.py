"""A bad dataset, a bad value or too many inputs cost only themselves, with a warning."""

import json

import pytest

from assetd.openlineage import events
from assetd.openlineage.datasets import dig
from support.api import LINEAGE, REPORTS, WAREHOUSE, dataset, event, listen
from support.intake import RULES, edges, receive, receive_with_warnings
from support.site import ROOT, TABLE, report, table

NEEDED = [path.split(".") for path in ("eventType", "outputs", "run", "run.runId", "job", "job.name", "job.namespace")]


@pytest.fixture
def site(site):
    site.configure(openlineage=RULES)
    return site


def ours(name, **facet):
    return dataset(name, assetd_asset=facet)


def files(first, last):
    return [{"namespace": "s3://lake", "name": f"part-{n}"} for n in range(first, last)]


def test_the_command_warns_of_a_nameless_dataset_and_succeeds(new_site):
    site = new_site()
    done = site.cli("report", "--openlineage", ROOT / "tests/data/nameless-dataset.jsonl")

    assert "jsonl:1: inputs[0] (namespace 'file', name ''): the dataset is left out: its name is empty" in done.stderr
    assert [kind for kind, _ in site.events()] == ["CREATED", "USED"]


def test_a_malformed_dataset_is_left_out(site):
    bad = [
        None,
        5,
        [],
        {},
        {"name": "x"},
        dataset(float("nan")),
        dataset({}),
        dataset("\ud800"),
        dataset("x" * 200_000),
    ]

    caused, warnings = receive_with_warnings(site, event("COMPLETE", inputs=bad, outputs=[*bad, "good", dataset(7)]))
    assert caused == [
        "CREATED good",
        "CREATED 7",
    ]
    assert [one.split(":")[0].split()[0] for one in warnings] == [
        f"{side}[{index}]" for side in ("inputs", "outputs") for index in range(len(bad))
    ]
    caused, warnings = receive_with_warnings(
        site, event("COMPLETE", "2", outputs=["good"]) | {"inputs": "raw", "eventTime": "noon"}
    )
    assert caused
    assert [one.split()[0] for one in warnings] == ["eventTime", "inputs"]


def with_each_part_marked(value):
    """The value once for each of its keys and values, with MARK in that place."""
    yield "MARK"
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], marked, *value[index + 1 :]] for marked in with_each_part_marked(item))
    elif isinstance(value, dict):
        yield value | {"MARK": 1}
        for key, item in value.items():
            yield from (value | {key: marked} for marked in with_each_part_marked(item))


@pytest.mark.parametrize("bad", ['"caf\\udce9"', "1e999", "9" * 5000], ids=["surrogate", "infinite", "long"])
def test_a_value_that_strict_json_refuses_costs_an_event_no_other_output_and_an_array_no_other_report(new_site, bad):
    site = new_site()

    def body(items):
        return json.dumps(items).replace('"MARK":', '"caf\\udce9":').replace('"MARK"', bad).encode()

    facets = {"documentation": {"description": "d"}, "assetd_asset": {"type": "T", "metadata": {"k": ["v"]}}}
    odd = dataset("odd", **facets) | {"outputFacets": {"outputStatistics": {"rowCount": 1}}}
    whole = event("COMPLETE", inputs=[odd], outputs=[odd], parent="p", sql={"query": "q"})
    whole["run"]["facets"]["errorMessage"] = {"message": "m"}
    events, good = list(with_each_part_marked(whole)), set()
    for number, one in enumerate(events):
        if "MARK" not in (one, *(dig(one, *path) for path in NEEDED)):
            one["run"] = one["run"] | {"runId": f"run{number}"}
            one["outputs"] = [*one["outputs"], dataset(f"good{number}")]
            good.add(f"good{number}")
    reports = [
        *with_each_part_marked(report(table("t", k=["v"]), inputs=[{"id": "in"}], taskRunId="r")),
        report("last"),
    ]
    api = listen(site)

    answer = api.post(f"{LINEAGE}/batch", body(events))
    api.post(REPORTS, body(reports), status=400)

    written = {asset["metadata"].get("name", asset["id"]) for one in site.lineage() for asset in one["outputs"]}
    assert len(good) > 50 and {*good, "last"} <= written, answer["failed_events"]
    assert "Traceback" not in api.daemon.output()


def test_a_run_event_without_its_run_gets_a_warning(site):
    _, warnings = receive_with_warnings(site, event("COMPLETE", outputs=["a"]) | {"run": None})

    assert warnings == ["the event has no `run`, so it counts as a JobEvent, which starts no flow"]


def test_many_bad_datasets_give_a_few_warnings_and_a_count(site):
    caused, warnings = receive_with_warnings(site, event("COMPLETE", outputs=[*[{}] * 30_000, "good"]))
    assert caused == ["CREATED good"]
    assert warnings[20:] == ["and 29,980 more like these"]


def test_a_bad_value_is_left_out_of_its_dataset(site):
    site.configure(limits={"metadataDepth": 3, "changeSize": 100_000})
    values = {"mean": float("nan"), "id": 2**70, "deep": [[[[1]]]], "nul": "\0", "long": "x" * 60_000}
    outputs = [
        ours("a", metadata=values | {"layer": "mart"}),
        ours("b", type=" ", metadata=[1]),
        dataset("c") | {"outputFacets": {"outputStatistics": {"rowCount": 2**70}}},
        dataset("d", documentation={"description": "x" * 60_000}),
    ]

    caused, warnings = receive_with_warnings(site, event("COMPLETE", outputs=outputs))
    assert caused == [f"CREATED {name}" for name in "abcd"]
    assert site.asset("a")["metadata"] == {
        "layer": "mart",
        "openlineage_namespace": WAREHOUSE,
        "openlineage_name": "a",
    }
    assert site.asset("b")["type"] == TABLE
    named = [*(("a", f"key {key!r}") for key in values), ("b", "type"), ("b", "metadata")]
    for (name, part), warning in zip([*named, ("c", "rowCount"), ("d", "description")], warnings, strict=True):
        assert f"name {name!r}" in warning
        assert part in warning


def test_assets_whose_stored_size_passes_the_limit_are_left_out_inputs_first(site):
    sizes = {"wide1": 9000, "wide2": 9000, "wide3": 9500, "huge": 30_000}
    receive(site, event("COMPLETE", "0", outputs=[ours(name, metadata={"text": "x" * n}) for name, n in sizes.items()]))
    site.configure(limits={"changeSize": 25_000})
    reads = [event("START", "1", inputs=[*sizes, "small"]), event("COMPLETE", "1", outputs=["good"])]

    caused, warnings = receive_with_warnings(site, *reads * 2, singly=False)
    assert caused == ["CREATED small", "CREATED good"]
    assert [one.split()[0] for one in warnings] == ["huge", "wide3"]
    assert edges(site) == {(name, "good") for name in ("wide1", "wide2", "small")}
    caused, warnings = receive_with_warnings(site, event("COMPLETE", "2", outputs=["huge", "good"]))
    assert caused == ["UPDATED good"]
    assert warnings == ["huge is left out: with it, the assets as stored are larger than limits.changeSize"]
    assert receive(
        site, event("COMPLETE", "3", inputs=["huge"], outputs=[ours("wide1", metadata={"text": "y" * 9000})])
    )
    caused, warnings = receive_with_warnings(
        site, {"job": {"namespace": "acme", "name": "j"}, "inputs": [dataset("huge"), dataset("new")]}
    )
    assert caused == []
    assert ([one.split()[0] for one in warnings], site.events()[-1]) == (["huge"], ("CREATED", "new"))
    assert site.asset("huge")["metadata"]["text"] == "x" * 30_000


def test_only_datasets_past_the_good_and_different_ones_that_are_kept_are_freed():
    pieces, seen = [[None, *files(0, 1)] * 20_000, files(0, 20_005)], set()

    for piece in pieces:
        events.free_excess_datasets(piece, seen)

    assert [piece.count({}) for piece in pieces] == [0, 5]


def test_a_run_with_too_many_inputs_keeps_its_outputs(new_site):
    site = new_site()
    api = listen(site)

    started = api.post(LINEAGE, event("START", inputs=files(0, 200_000)))
    ended = api.post(LINEAGE, event("COMPLETE", at=1, inputs=files(9000, 12_000), outputs=["orders"]))

    assert started["warnings"][0].startswith("190,000 of the inputs are left out")
    assert ended["warnings"][0].startswith("2,000 of the inputs are left out")
    [lineage] = site.lineage()
    assert (len(lineage["inputs"]), len(lineage["outputs"])) == (10_000, 1)
    assert api.post(LINEAGE, event("COMPLETE", at=1, inputs=files(9000, 12_000), outputs=["orders"]))["duplicate"]
