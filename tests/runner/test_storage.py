"""Task files in `storage`, on one daemon."""

import re
import shutil
import socket

import pytest

from assetd.config.settings import load_config
from assetd.model.errors import BadInput
from assetd.stores import store
from support.postgres import run
from support.s3 import KEY, REGION, SECRET
from support.site import report, shell, stored, task
from support.stored import install_file_plugins, kept, play_with_plugins, storage_in, store_of

MAKE = shell("make", "echo hello > a.csv", outputFiles=["a.csv"])
URI = "{{ outputs.make.outputFiles['a.csv'] }}"


@pytest.fixture(scope="module")
def daemon(module_site):
    install_file_plugins(module_site)
    module_site.secret("WORD", "files")
    with module_site.serving():
        yield module_site


@pytest.fixture(scope="module")
def one_bucket(s3):
    return s3.bucket()


@pytest.fixture
def in_bucket(daemon, one_bucket, request):
    daemon.configure(storage=storage_in(one_bucket, re.sub(r"\W", "", request.node.name)[-60:]))
    return daemon


@pytest.fixture
def in_directory(daemon, tmp_path):
    daemon.configure(storage=str(tmp_path / "shared"))
    return daemon


@pytest.fixture(params=["in_bucket", "in_directory"])
def site(request, s3):
    return request.getfixturevalue(request.param)


def read(id, uri, **properties):
    return {"id": id, "type": "files.Read", "uri": uri, **properties}


def python(id, script, **properties):
    return task(id, "scripts.python.Script", script=script, **properties)


def test_every_way_to_read_a_file_finds_it_in_the_store(site):
    opens = f"from urllib.request import urlopen\nprint(urlopen('{URI}').read().decode(), end='')"
    done = play_with_plugins(
        site,
        MAKE,
        shell("printed", f"cat {URI}"),
        shell("staged", "cat in", inputFiles={"in": URI}),
        shell("env", f'python3 -c "{opens.replace(URI, "$U")}"', env={"U": URI}),
        python("uri", opens),
        shell("file", "python3 a.py", inputFiles={"a.py": opens}),
        task("each", "core.flow.ForEach", values=[URI], tasks=[shell("item", "cat {{ taskrun.value }}")]),
        task("set", "core.kv.Set", key="file", value=URI),
        shell("kv", "cat {{ kv('file') }}"),
        task("sql", "jdbc.duckdb.Query", sql=f"FROM read_csv('{URI}', header = false)", fetchType="STORE"),
        read("rows", "{{ outputs.sql.uri }}"),
    )
    assert (done.state, done.log.count("hello")) == ("SUCCESS", 7)
    assert "hello" in done.outputs["rows"]["text"]
    assert len(kept(site)) == 2
    assert [file for file in (site.home / "state/files" / done.id).rglob("*") if file.is_file()] == []


def test_a_file_goes_into_a_subflow_and_comes_back_as_its_output(in_bucket):
    doubles = shell("make", "cat {{ inputs.file }} {{ inputs.file }} > a.csv", outputFiles=["a.csv"])
    outputs = [{"id": "file", "type": "FILE", "value": URI}]
    in_bucket.flow("child", doubles, inputs=[{"id": "file", "type": "STRING"}], outputs=outputs)
    child = task("child", "core.flow.Subflow", namespace="acme", flowId="child", inputs={"file": URI})
    done = in_bucket.play(MAKE, child, shell("read", "cat {{ outputs.child.outputs.file }}"))
    assert done.log[-2:] == ["hello", "hello"]


def test_a_script_that_passes_a_file_on_names_the_stored_one(in_bucket):
    relay = "from kestra import Kestra\nKestra.outputs(dict(file={}))"
    done = in_bucket.play(
        MAKE,
        python("path", relay.format(f"'{URI}'")),
        python("uri", relay.format("__import__('os').environ['U']"), env={"U": URI}),
    )
    assert {done.outputs[id]["vars"]["file"] for id in ("path", "uri")} == {
        *done.outputs["make"]["outputFiles"].values()
    }


def test_a_uri_that_a_task_wrote_down_leads_to_the_file_after_its_download_is_gone(in_bucket):
    done = in_bucket.play(
        MAKE,
        task("row", "jdbc.duckdb.Query", sql="SELECT :uri AS uri", parameters={"uri": URI}, fetchType="FETCH_ONE"),
        shell("use", "cat {{ outputs.row.row.uri }} in", inputFiles={"in": "{{ outputs.row.row.uri }}"}),
    )
    assert done.log == ["hello", "hello"]


def test_a_script_that_changes_its_download_does_not_pass_for_having_changed_the_stored_file(in_bucket):
    done = in_bucket.play(MAKE, shell("append", 'echo more >> "${U#file://}"', env={"U": URI}))
    assert "is in `storage`, and cannot be changed" in done.error


def test_a_glob_beside_a_stored_file_does_not_pass_for_all_the_files_of_its_task(in_directory):
    def counts(id, glob):
        sql = f"SELECT count(*) FROM '{URI.removesuffix('}}')} | replace({{'a.csv': '{glob}'}}) }}}}'"
        return task(id, "jdbc.duckdb.Query", sql=sql, allowFailure=True)

    make = shell("make", "seq 3 | tee a.csv > ab.csv", outputFiles=["*.csv"])
    done = in_directory.play(make, counts("all", "*.csv"), counts("some", "a*"), counts("directory", ""))
    assert [id for id, error in done.errors.items() if "is alone" not in (error or "")] == ["make"]


def test_any_name_gives_a_uri_that_a_script_can_print(site):
    names = ["a b", "it's", '"$(x)"', "100%", "%20", "two\nlines", "é", "~", "end.", "a#1", "é" * 120, "d/a b"]
    make = f"import os\nos.mkdir('d')\nfor n, name in enumerate({names!r}): open(name, 'w').write(f'{{n}}\\n')"
    show = "cat {% for file in outputs.make.outputFiles %}{{ file.value }} {% endfor %}"
    done = site.play(python("make", make, outputFiles=["**"]), shell("show", show))
    assert sorted(map(int, done.log)) == list(range(len(names)))
    assert sorted(done.outputs["make"]["outputFiles"]) == sorted(names)


def test_a_plug_in_hands_on_its_file_wherever_it_names_it(in_bucket):
    write = {"id": "write", "type": "files.Write", "assets": {"enableAuto": True}}
    forgets = {"id": "forgets", "type": "files.Write", "forgets": True}
    done = play_with_plugins(in_bucket, write, read("read", "{{ outputs.write.uri }}"), forgets)
    uri = done.outputs["write"]["uri"]
    assert done.outputs["write"] == {"uri": uri, "unquoted": uri, "deep": [{"text": f"It is in {uri}."}]}
    assert (uri[:5], in_bucket.asset("written")["metadata"]["path"]) == ("s3://", uri)
    assert (done.outputs["read"]["text"], len(kept(in_bucket))) == ("hello", 1)
    assert "there is no such file" in done.errors["forgets"]


def test_a_secret_spoils_no_uri_and_does_not_hide_behind_one(site):
    done = site.play(
        shell("secret", "true", env={"WORD": "{{ secret('WORD') }}"}),
        MAKE,
        shell("read", f"cat {URI}"),
        task("leak", "core.debug.Return", format=URI + "{{ secret('WORD') }}"),
    )
    assert done.log[0] == "hello"
    assert done.outputs["leak"]["value"].endswith("a.csv******")


def test_a_uri_from_outside_reads_nothing_that_no_task_of_this_database_made(in_bucket, one_bucket):
    url = in_bucket.settings["storage"]["url"]
    own = f"task-files/{in_bucket.db.id}"
    keys = ["private", f"task-files/{'0' * 32}/{'a' * 22}/{'b' * 22}/theirs", f"{own}/notes"]
    for key in keys:
        one_bucket.put(f"{url.split('/', 3)[3]}/{key}", "private")
    uris = [f"{url}/{key}" for key in (*keys, "exports/../private", f"{own}/{'a' * 22}/{'b' * 22}/..")]
    uris += [(in_bucket.home / "assetd.yaml").as_uri(), f"{in_bucket.home.as_uri()}/state/files/../../assetd.yaml"]
    done = play_with_plugins(in_bucket, *(read(f"t{n}", uri, allowFailure=True) for n, uri in enumerate(uris)))
    assert [error for error in done.errors.values() if not error or "Error" in error] == []


def test_a_task_that_fails_keeps_its_files_in_the_store(in_bucket):
    broken = shell("make", "echo why > a.csv", "exit 3", outputFiles=["a.csv"])
    done = in_bucket.play(broken, errors=[shell("show", f"cat {URI}")])
    assert (done.state, done.log[-1], len(kept(in_bucket))) == ("FAILED", "why", 1)


def test_a_store_that_fails_fails_the_task_and_a_retry_mends_it(in_directory, tmp_path):
    site = in_directory
    (tmp_path / "shared").write_text("a file is in the way")
    broken = shell("broken", "touch a", "exit 3", outputFiles=["a"], allowFailure=True)
    done = site.play(broken, MAKE, shell("use", f"cat {URI}"))
    assert done.error.startswith("make: storage: cannot write file:///")
    assert done.errors["broken"] == "the process exited with status 3"

    (tmp_path / "shared").unlink()
    site.cli("execution", "retry", done.id)

    assert site.end(done.id).log[-1] == "hello"


@pytest.mark.parametrize("ending", ["kill", "timeout"])
def test_an_upload_that_hangs_is_ended_by_a_kill_or_the_time_out(daemon, one_bucket, ending):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = one_bucket.options | {"endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}", "readTimeout": "1h"}
        daemon.configure(storage={"url": "s3://silent", "options": options})
        if ending == "timeout":
            assert daemon.play(MAKE | {"timeout": "PT2S"}).error == "make: timed out after 2 s"
            return
        execution_id = daemon.start(daemon.load(MAKE))
        silent.settimeout(60)
        with silent.accept()[0]:
            daemon.kill(execution_id)
            done = daemon.end(execution_id)
    assert (done.state, done.outputs["make"]) == ("KILLED", {})


def test_storage_can_be_turned_on_and_moved_and_says_so_when_it_is_gone(daemon, tmp_path):
    def made(storage):
        daemon.configure(storage=storage)
        return daemon.play(MAKE).outputs["make"]["outputFiles"]["a.csv"]

    def used(uri, storage):
        daemon.configure(storage=storage)
        done = daemon.play(shell("use", "cat {{ vars.uri }} || true"), variables={"uri": uri})
        return done.error or done.log[-1]

    on_disk, stored = made(None), made(str(tmp_path / "old"))
    assert used(on_disk, str(tmp_path / "old")) == "hello"
    assert "was made with `storage` in the config, and this daemon has none" in used(stored, None)
    assert "is not in `storage`" in used(stored, str(tmp_path / "new"))
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert used(stored, str(tmp_path / "new")) == "hello"


def test_a_removed_file_fails_whatever_is_given_its_uri_and_names_the_key(site):
    uri = site.play(MAKE).outputs["make"]["outputFiles"]["a.csv"]
    run(store_of(site).delete(kept(site)))
    readers = [
        shell("printed", "cat {{ vars.uri }} || true"),
        shell("staged", "true", inputFiles={"in": uri}),
        shell("env", "true", env={"U": uri}),
        python("uri", f"'{uri}'[7:]"),
        task("sql", "jdbc.duckdb.Query", sql=f"FROM '{uri}'"),
    ]
    mention = shell("mention", "true", inputFiles={"event.json": f'{{"path": "{uri}"}}'})
    done = site.play(*(one | {"allowFailure": True} for one in readers), mention, variables={"uri": uri})
    assert [id for id, error in done.errors.items() if "is not in `storage`" not in (error or "")] == ["mention"]
    assert done.states["mention"] == "SUCCESS"


def test_without_storage_a_task_may_mention_a_removed_file_and_its_error_names_the_key(daemon):
    daemon.configure(storage=None)
    earlier = daemon.play(MAKE).outputs["make"]["outputFiles"]["a.csv"]
    shutil.rmtree(stored(earlier).parents[1])
    taken = f"file:///srv/exports/lineage-20260301T000000Z-{1:015}-{2:015}-a.json"
    cleans = shell("cleans", 'rm -f "${U#file://}"', env={"U": URI})
    done = daemon.play(
        MAKE,
        cleans,
        cleans | {"id": "again"},
        shell("tests", "test ! -f {{ vars.uri }}", f"echo {taken}", env={"U": taken}),
        task("records", "jdbc.duckdb.Query", sql=f"SELECT '{earlier}' AS uri", fetchType="FETCH_ONE"),
        shell("script", f"cat {URI}", allowFailure=True),
        task("query", "jdbc.duckdb.Query", sql=f"FROM '{URI}'"),
        variables={"uri": earlier},
    )
    assert done.outputs["records"]["row"] == {"uri": earlier}
    assert [id for id, error in done.errors.items() if "set `storage`" in (error or "")] == ["script", "query"]


def test_flow_test_leaves_nothing_in_the_store(in_bucket):
    in_bucket.flow("tried", MAKE, shell("use", f"cat {URI}"))
    assert "hello" in in_bucket.cli("flow", "test", "flows/acme.tried.yml", "--run").stdout
    assert kept(in_bucket) == []


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("''", "must be a URL such as"),
        ("https://example.com/files", "is no store's URL"),
        ("s3://bucket/it's", "may hold only ASCII letters"),
        ("/mnt/shared files", "may hold only ASCII letters"),
        ("s3://key:secret@bucket", "takes no credentials"),
        ("{options: {region: x}}", "url: is required"),
    ],
)
def test_a_storage_that_cannot_be_used_is_refused_with_the_config(tmp_path, given, said):
    (tmp_path / "assetd.yaml").write_text(f"storage: {given}")
    with pytest.raises(BadInput, match=f"storage.*{said}"):
        run(load_config(tmp_path / "assetd.yaml"))


def test_a_storage_without_the_extra_gets_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "find_spec", lambda name: None)
    (tmp_path / "assetd.yaml").write_text("storage: s3://bucket")
    with pytest.raises(BadInput, match=r"pip install '\.\[stores\]'"):
        run(load_config(tmp_path / "assetd.yaml"))


def test_what_an_exporter_wrote_to_the_store_can_be_read_whatever_secret_its_uri_holds(site):
    site.send(report("orders"))
    exporter = {"id": "files", "type": "io.kestra.plugin.ee.assets.FileAssetExporter", "logFilePrefix": "to=x"}
    uri = "{{ outputs.ship.outputs.files.uris[0] }}"
    site.settle()
    done = site.play(
        shell("secret", "true", env={"WORD": "{{ secret('WORD') }}"}),
        task("ship", "ee.assets.AssetShipper", assetExporters=[exporter], lookbackPeriod="P1D"),
        shell("use", f"cmp in {uri}", "test -s in", inputFiles={"in": uri}),
        id=f"ships{len(site.executions())}",
    )
    assert (done.state, [name.partition("/")[0] for name in kept(site) if ".assetd" not in name]) == (
        "SUCCESS",
        ["exports"],
    )


def test_an_upload_of_stored_files_keeps_their_names(in_bucket, one_bucket):
    names = ["a b~20.csv", "é" * 100 + "."]
    make = shell("make", *(f"touch '{name}'" for name in names), outputFiles=["*"])
    uris = [f"{{{{ outputs.make.outputFiles['{name}'] }}}}" for name in names]
    login = {
        "accessKeyId": KEY,
        "secretKeyId": SECRET,
        "region": REGION,
        "endpointOverride": one_bucket.server.endpoint,
    }
    upload = task("upload", "aws.s3.Upload", bucket=one_bucket.name, key="named/", **login, **{"from": uris})
    assert in_bucket.play(make, upload).state == "SUCCESS"
    assert one_bucket.keys("named/") == [f"named/{name}" for name in names]

    download = task("get", "aws.s3.Download", bucket=one_bucket.name, key=f"named/{names[0]}", **login)
    in_bucket.play(download, upload | {"key": "again/", "from": "{{ outputs.get.uri }}"})
    assert one_bucket.keys("again/") == [f"again/{names[0]}"]


def test_a_command_needs_the_secret_of_the_store_only_to_run_tasks_itself(new_site, one_bucket):
    site, storage = new_site(), storage_in(one_bucket, "operated")
    site.configure(storage=storage | {"options": storage["options"] | {"secretAccessKey": "{{ secret('S3') }}"}})
    flow = site.flow("make", MAKE)
    assert "the secret S3 is not set" in site.cli("flow", "run", flow, status=2).stderr
    assert site.json("execution", "list") == []

    site.secret("S3", SECRET)
    site.daemon()
    del site.env["SECRET_S3"]
    site.run(flow)
    assert len(one_bucket.keys("operated/")) == 1
