"""The S3 tasks, against a real server. They share one bucket, in which each test has a directory."""

import asyncio
import json
import re
import sys
from datetime import datetime

import pytest
from aiohttp import web

from assetd.model.errors import BadInput
from assetd.model.problems import validate
from assetd.tasks import s3 as tasks
from support.s3 import KEY, REGION, SECRET, Bucket
from support.site import loaded, shell, stored, task
from support.waiting import wait_for

BUCKET = "of-the-tasks"
MAKE = shell(
    "make",
    "mkdir sub; printf A > a.csv; printf BB > b.csv; printf C > sub/a.csv; head -c 40000000 /dev/zero > large",
    outputFiles=["a.csv", "b.csv", "sub/a.csv", "large"],
)
A, B, OTHER_A, LARGE = (f"{{{{ outputs.make.outputFiles['{name}'] }}}}" for name in MAKE["outputFiles"])


@pytest.fixture(scope="module")
def bucket(s3):
    assert s3.request("PUT", f"/{BUCKET}")[0] == 200
    return Bucket(s3, BUCKET)


@pytest.fixture(scope="module")
def site(module_site, s3, bucket):
    for name, value in {"S3": SECRET, "REGION": REGION, "WRONG": "not-the-s3cr3t"}.items():
        module_site.secret(name, value)
    values = {"endpointOverride": s3.endpoint, "region": "{{ secret('REGION') }}"}
    values |= {"accessKeyId": KEY, "secretKeyId": "{{ secret('S3') }}", "allowFailure": True}
    module_site.configure(pluginDefaults=[{"type": "io.kestra.plugin.aws", "values": values}])
    module_site.configure(limits={"taskOutputSize": "64KiB"})
    with module_site.serving():
        yield module_site


def upload(id, source, key, **properties):
    return task(id, "aws.s3.Upload", key=key, **{"from": source}, bucket=BUCKET) | properties


def download(id, **properties):
    return task(id, "aws.s3.Download", bucket=BUCKET) | properties


def listing(id, **properties):
    return task(id, "aws.s3.List", bucket=BUCKET) | properties


def keys(done, id):
    assert done.states[id] == "SUCCESS", done
    return [one["key"] for one in done.outputs[id]["objects"]]


def test_one_file_is_the_key_itself_and_several_lie_below_it(site, bucket):
    done = site.play(
        MAKE,
        upload("one", A, "up/one", compatibilityMode=True, forcePathStyle=False),
        upload("list", [A, B], "up/list"),
        upload("text", f'["{A}", "{B}"]', "up/text/"),
        upload("map", {"x/1": A, "2": OTHER_A}, "up/map"),
        upload("short", [A], "up/short"),
        upload("computed", f"{{{{ [{A.strip('{ }')}] }}}}", "up/computed"),
        upload("below", [A], "up/below/"),
        upload("none", "{{ [] }}", "up/none"),
    )

    assert done.state == "SUCCESS", done
    assert {key.removeprefix("up/"): bucket.get(key).decode() for key in bucket.keys("up/")} == {
        "one": "A",
        "list/a.csv": "A",
        "list/b.csv": "BB",
        "text/a.csv": "A",
        "text/b.csv": "BB",
        "map/x/1": "A",
        "map/2": "C",
        "short": "A",
        "computed/a.csv": "A",
        "below/a.csv": "A",
    }
    assert (done.outputs["one"]["key"], done.outputs["one"]["eTag"]) == ("up/one", "7fc56270e7a70fa81a5935b72eacbe29")
    assert {name: one["contentLength"] for name, one in done.outputs["list"]["files"].items()} == {
        "a.csv": 1,
        "b.csv": 2,
    }
    assert done.outputs["none"] == {"bucket": bucket.name, "key": "up/none", "files": {}}


def test_an_upload_with_one_wrong_file_or_name_writes_nothing(site, bucket):
    outside = (site.home / "assetd.yaml").as_uri()
    done = site.play(
        MAKE,
        upload("clash", [B, A, OTHER_A], "refused"),
        upload("outside", [A, outside], "refused"),
        upload("blank", "", "refused"),
        upload("climbs", {"a": A, "../b": B}, "refused"),
    )

    assert "two files would both be 'refused/a.csv'" in done.errors["clash"]
    assert all("is not a file that a task made" in done.errors[id] for id in ("outside", "blank"))
    assert "cannot be an object's name" in done.errors["climbs"]
    assert bucket.keys("refused") == []


@pytest.mark.parametrize("source", [A, LARGE], ids=["whole", "in parts"])
def test_an_object_comes_back_with_its_content_type_metadata_and_tags(site, s3, bucket, source):
    key, properties = (
        "round/a b#%[é]'$(x).csv",
        {"metadata": {"Owner": "data team", "rows": 3}, "tagging": {"a b": "c"}},
    )
    done = site.play(
        MAKE,
        upload("up", source, key, contentType="text/csv", cacheControl="no-cache", **properties),
        download("down", key=key),
        shell("same", f"cmp {source} {{{{ outputs.down.uri }}}}"),
    )

    assert done.state == "SUCCESS", done
    down = done.outputs["down"]
    assert (down["contentType"], down["metadata"]) == ("text/csv", {"owner": "data team", "rows": "3"})
    assert (down["contentLength"], down["eTag"]) == (stored(down["uri"]).stat().st_size, done.outputs["up"]["eTag"])
    assert b"<Key>a b</Key><Value>c</Value>" in s3.request("GET", f"/{bucket.name}/{key}", tagging="")[1]


def test_a_download_that_is_uploaded_again_keeps_its_name(site, bucket):
    names = sorted(["a b.csv", "a_20b.csv", "a~20b.csv", "é" * 100 + ".csv", "end."])
    for name in names:
        bucket.put(f"from/{name}", name)
    uris = [f"{{{{ outputs.get.files['from/{name}'].uri }}}}" for name in names]
    reads = task("reads", "jdbc.duckdb.Query", sql=f"FROM read_text({uris!r})".replace('"', "'"))
    done = site.play(download("get", prefix="from/"), reads, upload("put", uris, "to"))

    assert {key: bucket.get(key).decode() for key in bucket.keys("to/")} == {f"to/{one}": one for one in names}, done


def test_a_folder_is_not_downloaded_as_an_empty_file(site, bucket):
    bucket.put("folder/empty", b"")
    done = site.play(download("folder", key="folder"), download("file", key="folder/empty"))

    assert (bool(done.errors["folder"]), done.states["file"]) == (True, "SUCCESS")


def test_a_download_can_ask_for_an_older_version(site, s3):
    versioned = s3.bucket()
    enable = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
    assert s3.request("PUT", f"/{versioned.name}", enable, versioning="")[0] == 200
    steps = (
        upload("old", A, "k"),
        upload("new", B, "k"),
        download("get", key="k", versionId="{{ outputs.old.versionId }}"),
    )

    done = site.play(MAKE, *(step | {"bucket": versioned.name} for step in steps))

    assert stored(done.outputs["get"]["uri"]).read_text() == "A", done


def test_a_list_takes_a_plain_prefix_and_tells_folders_from_empty_files(site, bucket):
    for key in ("ls/", "ls/day/", "ls/empty"):
        bucket.put(key, b"")
    for key in ("ls/day/1.csv", "ls/day/2.csv.gz", "ls/day-3.csv", "ls/night.csv", "lsx"):
        bucket.put(key, "abc")
    done = site.play(
        listing("all", prefix="ls"),
        listing("part", prefix="ls/da", filter="FILES"),
        listing("folders", prefix="ls/", filter="DIRECTORY"),
        listing("level", prefix="ls/", delimiter="/", filter="FILES"),
        listing("whole", prefix="ls/", regexp=r"(?i)LS/DAY.*\.csv|night"),
        listing("nothing", prefix="ls/z/"),
    )

    assert keys(done, "all") == sorted(bucket.keys("ls")) and len(keys(done, "all")) == 8
    assert keys(done, "part") == ["ls/day-3.csv", "ls/day/1.csv", "ls/day/2.csv.gz"]
    assert "ls/day/" in keys(done, "folders") and all(key.endswith("/") for key in keys(done, "folders"))
    assert keys(done, "level") == ["ls/day-3.csv", "ls/empty", "ls/night.csv"]
    assert keys(done, "whole") == ["ls/day-3.csv", "ls/day/1.csv"]
    assert keys(done, "nothing") == []
    first = done.outputs["part"]["objects"][0]
    assert (first["size"], first["etag"]) == (3, "900150983cd24fb0d6963f7d28e17f72")
    assert datetime.fromisoformat(first["lastModified"]).tzinfo


def test_a_list_is_whole_or_says_that_it_is_not(site, bucket):
    for number in range(1010):
        bucket.put(f"many/{number:04}")
    done = site.play(
        listing("past", prefix="many/", regexp=r".*/(00[0-2]|100)\d"),
        listing("exact", prefix="many/", regexp=r".*/100\d", maxKeys=1010, maxFiles=10),
        listing("keys", prefix="many/", regexp=r".*/100\d", maxKeys=1003),
        listing("files", prefix="many/", maxFiles=2),
        listing("large", prefix="many/"),
    )

    assert [len(keys(done, id)) for id in ("past", "exact", "keys", "files")] == [40, 10, 3, 2]
    cuts = [f"The list is cut at {bound}: there are more objects." for bound in ("maxKeys (1003)", "maxFiles (2)")]
    assert [line for line in done.log if "is cut" in line] == cuts
    assert "Narrow `prefix`" in done.errors["large"]


def test_a_regexp_that_would_search_for_ever_fails_the_task(site, bucket):
    bucket.put("slow/" + "a" * 200)
    done = site.play(listing("slow", prefix="slow/", regexp=r"slow/(a|aa)+\1{3}[bc]"))
    assert "regexp: the search took more than a second" in done.errors["slow"]


def test_several_objects_are_downloaded_each_to_a_file_of_its_own_whatever_their_names(site, bucket):
    names = ["a.csv", "sub/a.csv", "..up..", "%2e%2e%2fup", "{{ 1 + 1 }}", "é" * 120, f"{REGION}.csv"]
    bucket.put("down/sub/", b"")
    for name in names:
        bucket.put(f"down/{name}", name)

    done = site.play(
        download("all", prefix="down/"), download("none", prefix="down/z"), download("up", key="down/../x")
    )

    files = {key: stored(one["uri"]) for key, one in done.outputs["all"]["files"].items()}
    assert {key: file.read_text() for key, file in files.items()} == {f"down/{name}": name for name in names}
    assert all(file.resolve().is_relative_to(site.home / "state/files" / done.id) for file in files.values())
    assert files["down/a.csv"].name == "a.csv" and files[f"down/{REGION}.csv"].name == "download"
    assert done.outputs["none"] == {"files": {}} and "Nothing is downloaded: no object matches." in done.log
    assert "cannot be an object's name" in done.errors["up"]


def test_a_wrong_bucket_key_or_endpoint_is_named_and_no_secret_is(site, bucket):
    cases = {
        "s3://nowhere/k: .* the bucket does not exist": upload("bucket", A, "k", bucket="nowhere"),
        "s3://nowhere/.*bucket does not exist": listing("listed", bucket="nowhere"),
        f"{bucket.url}/absent: there is no such object": download("key", key="absent"),
        "the secret key is not that of": listing("secret", accessKeyId=KEY, secretKeyId="{{ secret('WRONG') }}"),
        "does not know this access key id": listing("id", accessKeyId="nobody", secretKeyId="plain-s3cr3t"),
        "no answer from http://127.0.0.1:9": download("endpoint", key="k", endpointOverride="http://127.0.0.1:9"),
        "secretKeyId: .*one line of ASCII": listing("line", accessKeyId=KEY, secretKeyId="{{ secret('S3') }}\nx"),
        "accessKeyId: is empty": listing("blank", accessKeyId="{{ '' }}", secretKeyId="x"),
    }
    done = site.play(MAKE, *cases.values())

    for cause, step in cases.items():
        assert re.search(cause, done.errors[step["id"]])
    assert "s3cr3t" not in json.dumps([done.runs, done.log]) + site.process.output()


@pytest.mark.parametrize("step", [upload("it", LARGE, "k"), download("it", key="k")], ids=["upload", "download"])
@pytest.mark.parametrize("end", ["kill", "timeout"])
def test_a_kill_or_a_time_out_ends_a_transfer_and_hangs_up(site, receiver, step, end):
    open_requests = []

    async def never(received):
        if received.method == "POST":
            return web.Response(
                text="<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
            )
        open_requests.append(received)
        try:
            await asyncio.Event().wait()
        finally:
            open_requests.remove(received)

    receiver.answer = never
    more = {"endpointOverride": receiver.url, "allowFailure": False} | ({"timeout": "PT2S"} if end == "timeout" else {})
    execution = site.start(site.load(MAKE, step | more))
    if end == "kill":
        wait_for(lambda: open_requests)
        site.kill(execution)

    assert site.end(execution).errors["it"] == "timed out after 2 s" or end == "kill"
    assert site.end(execution).state == ("KILLED" if end == "kill" else "FAILED")
    wait_for(lambda: not open_requests, 20)  # obstore by itself would give up only after a minute.
    assert not [*site.home.glob(f"state/files/{execution}/*/0/*")]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (upload("t", "x", "k", acl="private"), "acl: unknown property"),
        (listing("t", stsRoleArn="{{ 'arn' }}"), "stsRoleArn: unknown property"),
        (listing("t", bucket="s3://b/path"), "the bucket's name alone"),
        (listing("t", regexp="("), "is not a regular expression"),
        (listing("t", accessKeyId="key"), "needs both"),
        (listing("t", endpointOverride="http://me:pw@127.0.0.1"), "with no user"),
        (upload("t", {"a": None}, "k"), "from: must be a URI, a list"),
        (download("t"), "needs `key` for one object"),
        (download("t", key="k", prefix="p"), "prefix: is for a download of several"),
        (download("t", prefix="p", versionId="1"), "versionId: needs `key`"),
        (upload("t", "x", "k", metadata={"content-type": "a"}), "the name of a header"),
        (upload("t", "x", "k", contentType="a\r\nb: c"), "one line of ASCII"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_load(tmp_path, step, cause):
    (file := tmp_path / "f.yml").write_text(json.dumps({"id": "f", "namespace": "n", "tasks": [step]}))
    with pytest.raises(BadInput, match=cause):
        loaded(file)


def test_flow_test_masks_a_secret_key_that_is_written_out(new_site):
    site = new_site()
    site.flow("main", listing("list", accessKeyId=KEY, secretKeyId=SECRET))
    assert "secretKeyId: ******" in site.cli("flow", "test", "flows/acme.main.yml").stdout


def test_with_storage_a_database_goes_through_a_bucket_and_back(new_site, s3, bucket):
    site = new_site()
    values = {"endpointOverride": s3.endpoint, "accessKeyId": KEY, "secretKeyId": SECRET}
    site.configure(pluginDefaults=[{"type": "io.kestra.plugin.aws", "values": values}])
    site.configure(storage={"url": f"{bucket.url}/storage", "options": s3.options})
    flow = site.flow(
        "main",
        task(
            "make",
            "jdbc.sqlite.Query",
            url="jdbc:sqlite:a.db",
            sql="CREATE TABLE t AS SELECT 7 AS n",
            outputDbFile=True,
        ),
        upload("up", "{{ outputs.make.databaseUri }}", "through/"),
        download("down", prefix="through/"),
        task(
            "read",
            "jdbc.sqlite.Query",
            sqliteFile="{{ outputs.down.files['through/a.db'].uri }}",
            sql="SELECT n FROM t",
            fetchType="FETCH",
        ),
    )

    made, _, down, read = (run["outputs"] for run in site.run(flow)["taskRuns"])

    assert all(
        uri.startswith(f"{bucket.url}/storage/") for uri in (made["databaseUri"], down["files"]["through/a.db"]["uri"])
    )
    assert read["rows"] == [{"n": 7}]


def test_without_path_style_the_bucket_is_part_of_the_host(monkeypatch):
    monkeypatch.setattr(tasks, "Store", lambda url, options: options)
    given = {"bucket": "b", "forcePathStyle": False, "endpointOverride": "https://s3.example"}
    assert validate(tasks.List, given).store() == {
        "endpoint": "https://b.s3.example",
        "virtualHostedStyleRequest": "true",
    }


def test_without_the_extra_a_flow_loads_and_its_task_gives_the_install_command(new_site):
    site = new_site()
    site.command = [
        sys.executable,
        "-c",
        "import runpy, sys; sys.modules['obstore'] = None; runpy.run_module('assetd', run_name='__main__')",
    ]
    flow = site.flow("main", upload("up", [], "k", bucket="b"))

    checked = site.cli("validate")
    assert "pip install '.[stores]'" in checked.stdout + checked.stderr
    assert "pip install '.[stores]'" in site.run(flow, status=1)["taskRuns"][0]["error"]
