"""Each built-in task type, and where its data ends up."""

import base64
import json
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

import pytest
from aiohttp import web
from kestra import Kestra

from support.site import TABLE, fail, log, shell, stored, table, task
from support.waiting import free_port, wait_for

TOKEN = "it's-a-s3cret-" + "0123456789" * 20
HOSTILE = 'O\'Brien", "x": "&a=b $(touch pwned) `id` \\ %41 ;--\né'
DATA = {"inputs": [{"id": "x", "type": "STRING"}], "given": {"x": HOSTILE}}
X = "{{ inputs.x }}"


@pytest.fixture(scope="module")
def site(module_site):
    module_site.secret("TOKEN", TOKEN)
    module_site.secret("USER", "postgres")
    module_site.secret("DIRECTORY", "state")
    module_site.configure(limits={"taskOutputSize": 100_000})
    with module_site.serving():
        yield module_site


@pytest.fixture
def warehouse(postgres):
    name = postgres.create()
    yield {"url": f"jdbc:postgresql://127.0.0.1:{postgres.port}/{name}", "username": "{{ secret('USER') }}"}
    postgres.drop(name)


def may_fail(*tasks):
    return [one | {"allowFailure": True} for one in tasks]


def test_the_core_tasks_log_return_and_fail(site):
    done = site.play(
        task("one", "core.debug.Return", format="{{ 1 + 1 }}"),
        task("two", "core.output.OutputValues", values={"a": {"b": "{{ outputs.one.value }}"}, "n": 1}),
        log("say", ["{{ outputs.two.values.a.b }}", "more"], level="WARN"),
        fail("passes", condition="{{ 1 > 2 }}"),
        fail(errorMessage="stop {{ task.id }}"),
        log("never", "never"),
    )
    assert done.outputs["two"] == {"values": {"a": {"b": "2"}, "n": 1}}
    assert (done.state, done.error, done.log) == ("FAILED", "fail: stop fail", ["2", "more", "stop fail"])


def test_a_request_sends_its_properties_and_gives_the_answer(site, receiver):
    receiver.answer = lambda received: web.Response(status=201, text="é", headers={"X-Id": "7"})
    auth = {"type": "BASIC", "username": "ada", "password": "pw"}
    properties = {"method": "put", "headers": {"X-A": "b"}, "params": {"q": "a b"}, "options": {"auth": auth}}
    outputs = site.play(task("call", "core.http.Request", uri=receiver.url, body="{}", **properties)).outputs["call"]
    [sent] = receiver.requests
    assert (sent.method, sent.path, sent.headers["X-A"], sent.json) == ("PUT", "/?q=a+b", "b", {})
    assert sent.headers["Content-Type"] == "application/json"
    assert base64.b64decode(sent.headers["Authorization"].split()[1]) == b"ada:pw"
    assert (outputs["code"], outputs["body"], outputs["headers"]["x-id"]) == (201, "é", ["7"])


def test_a_call_fails_on_an_error_status_no_answer_a_huge_answer_or_an_empty_download(site, receiver):
    answers = {"/gone": lambda: web.Response(status=404, text="gone"), "/huge": lambda: web.Response(text="x" * 10**6)}
    receiver.answer = lambda received: answers.get(received.path, lambda: 200)()
    done = site.play(
        *may_fail(
            task("gone", "core.http.Request", uri=f"{receiver.url}/gone"),
            task("allowed", "core.http.Request", uri=f"{receiver.url}/gone", options={"allowFailed": True}),
            task("down", "core.http.Request", uri=f"http://127.0.0.1:{free_port()}/private"),
            task("huge", "core.http.Request", uri=f"{receiver.url}/huge"),
            task("large", "core.http.Download", uri=f"{receiver.url}/huge"),
            task("empty", "core.http.Download", uri=receiver.url),
            task("accepted", "core.http.Download", uri=receiver.url, failOnEmptyResponse=False),
        )
    )
    assert [name for name, error in done.errors.items() if not error] == ["allowed", "large", "accepted"]
    assert done.errors["gone"] == "127.0.0.1 answered 404 Not Found: gone"
    assert "failed" in done.errors["down"] and "private" not in done.errors["down"]
    assert "limits.taskOutputSize" in done.errors["huge"]
    assert stored(done.outputs["large"]["uri"]).stat().st_size == 10**6


def test_data_arrives_intact_in_a_url_a_form_a_json_body_and_a_slack_message(site, receiver):
    def post(id, **properties):
        return task(id, "core.http.Request", **{"uri": receiver.url, "method": "POST", **properties})

    done = site.play(
        post("url", uri=f"{receiver.url}/?a={X}"),
        post("form", body=f"{X}={X}", contentType="application/x-www-form-urlencoded"),
        post("xml", body=f"<a>{X}</a>", headers={"Content-Type": "application/soap+xml"}),
        post("text", body='{"a": "' + X + '"}'),
        post("map", body={"a": X}),
        task("slack", "slack.notifications.SlackIncomingWebhook", url=receiver.url, messageText=X),
        task("payload", "slack.notifications.SlackIncomingWebhook", url=receiver.url, payload='{"a": ' + X + "}"),
        post("header", headers={"X-A": X}),
        **DATA,
    )
    url, form, xml, *bodies = receiver.requests
    assert parse_qsl(urlsplit(url.path).query) == [("a", HOSTILE)]
    assert parse_qsl(form.body.decode()) == [(HOSTILE, HOSTILE)]
    assert ElementTree.fromstring(xml.body).text == HOSTILE
    assert [one.json for one in bodies] == [{"a": HOSTILE}, {"a": HOSTILE}, {"text": HOSTILE}, {"a": HOSTILE}]
    assert "cannot be sent" in done.errors["header"]


def test_data_arrives_intact_in_commands_scripts_input_files_and_the_environment(site):
    python = f"open('out', 'w').write('{X}')"
    tasks = [
        shell("commands", f"printf %s {X} > out"),
        task("script", "scripts.shell.Script", script=f'printf %s "{X}" > out'),
        task("python", "scripts.python.Script", script=python),
        task("py_file", "scripts.python.Commands", commands="python a.py", inputFiles={"a.py": python}),
        shell("sh_file", "sh a.sh", inputFiles={"a.sh": f"printf %s {X} > out"}),
        shell("whole_file", "cp a.json out", inputFiles={"a.json": X}),
        shell("env", 'printf %s "$A" > out', env={"A": X}),
        shell("env_as_json", 'printf %s "$A" > out', env='{"A": "' + X + '"}'),
    ]
    done = site.play(*(one | {"outputFiles": ["*"]} for one in tasks), **DATA)
    assert done.state == "SUCCESS", done
    for outputs in done.outputs.values():
        assert stored(outputs["outputFiles"]["out"]).read_text() == HOSTILE
        assert outputs["outputFiles"].keys() <= {"out", "a.py", "a.sh", "a.json"}


def test_data_adds_nothing_to_a_list_or_a_map_that_is_written_as_json_text(site):
    entry = table("as.text") | {"metadata": '{"a": "' + X + '"}'}
    say = log("say", "{{ item.value }}", assets={"outputs": [entry]})
    done = site.play(task("loop", "core.flow.Loop", values=f'["{X}"]', tasks=[say]), **DATA)
    assert (done.log, site.asset("as.text")["metadata"]) == ([HOSTILE], {"a": HOSTILE})


def test_commands_share_one_shell_and_stop_at_the_first_that_fails(site):
    branches = "if false; then", "echo no", "else", "echo $A", "fi", "true &&", "echo joined"
    done = site.play(
        *may_fail(
            shell("split", *branches, beforeCommands=["A=before"]),
            shell("plain", "echo why >&2", "(exit 3)", "echo never"),
            shell("chain", "false && true", "echo never"),
        )
    )
    assert done.errors == {
        "split": None,
        "plain": "the process exited with status 3: why",
        "chain": "the process exited with status 1",
    }
    assert done.log[:2] == ["before", "joined"] and "never" not in done.log


def test_the_kestra_package_gives_outputs_logs_and_metrics_and_bad_json_only_warns(site):
    script = """
import sys
from kestra import Kestra
Kestra.outputs({"rows": 5})
print('::{"outputs": {"more": [1]}}::', file=sys.stderr)
Kestra.logger().warning("careful")
Kestra.counter("seen", 2)
print("::{oops}::")
"""
    done = site.play(task("py", "scripts.python.Script", script=script))
    assert (done.state, done.outputs["py"]["vars"]) == ("SUCCESS", {"rows": 5, "more": [1]})
    assert all(text in "\n".join(done.log) for text in ("careful", "metric seen = 2", "passed over"))


def test_files_pass_between_tasks_but_data_names_no_other_file(site):
    done = site.play(
        shell("make", "mkdir -p out/deep", "echo hi > out/deep/a.txt", outputFiles=["out/**"]),
        shell("read", "cat in/b", inputFiles={"in/b": "{{ outputs.make.outputFiles['out/deep/a.txt'] }}"}),
        *may_fail(
            shell("other", "cat a", inputFiles={"a": (site.home / "assetd.yaml").as_uri()}),
            shell("outside", "true", inputFiles={"../a": "text"}),
            shell("missing", "true", outputFiles=["report.csv"]),
        ),
    )
    assert done.log[0] == "hi"
    assert "is not a file that a task made" in done.errors["other"]
    assert "outside the working directory" in done.errors["outside"]
    assert "did not write report.csv" in done.errors["missing"]
    wait_for(lambda: not list((site.home / "state/work").iterdir()))


def test_postgresql_runs_statements_with_parameters_and_emits_the_tables_it_creates(site, warehouse):
    script = f"""
        CREATE TABLE public.people (name text, n numeric); -- a comment; with a semicolon
        CREATE TEMP TABLE scratch (a int);
        INSERT INTO people VALUES ('{X}', 1.5), (:name, :n::int);
        SELECT * FROM people ORDER BY n; SELECT $$a;b$$ AS text, '{{"a": 1}}'::jsonb AS doc, date '2026-03-01' AS day
    """
    properties = {"parameters": {"name": X, "n": 2}, "fetchType": "FETCH", "assets": {"enableAuto": True}}

    def query(id, sql, type="Query", **more):
        return task(id, f"jdbc.postgresql.{type}", sql=sql, **warehouse, **more)

    done = site.play(
        query("all", script, "Queries", **properties),
        query("undone", "DELETE FROM people; SELECT 1 / 0", "Queries", allowFailure=True),
        query("one", "SELECT count(*) FROM people", fetchType="FETCH_ONE"),
        query("store", "SELECT name FROM people", fetchType="STORE"),
        query("huge", "SELECT repeat('x', 200000)", fetchType="FETCH_ONE", allowFailure=True),
        query("bare", f"SELECT * FROM {X}", allowFailure=True),
        query("two", "SELECT 1; SELECT 2", allowFailure=True),
        **DATA,
    )
    assert [result["rows"] for result in done.outputs["all"]["outputs"]] == [
        [{"name": HOSTILE, "n": 1.5}, {"name": HOSTILE, "n": 2}],
        [{"text": "a;b", "doc": {"a": 1}, "day": "2026-03-01"}],
    ]
    assert done.outputs["one"] == {"row": {"count": 2}, "size": 1}
    assert Kestra.read(str(stored(done.outputs["store"]["uri"]))) == [{"name": HOSTILE}] * 2
    for name, cause in {"undone": "by zero", "huge": "STORE", "bare": "inputs.x", "two": "Use Queries"}.items():
        assert cause in done.errors[name]
    database = warehouse["url"].rpartition("/")[2]
    [asset] = site.lineage()[-1]["outputs"]
    assert (asset["id"], asset["type"], asset["namespace"]) == (f"{database}.people", TABLE, None)
    assert asset["metadata"] == {"system": "postgresql", "database": database, "name": "people"}


def test_a_time_out_cancels_the_query_on_the_server(site, warehouse):
    done = site.play(task("slow", "jdbc.postgresql.Query", sql="SELECT pg_sleep(600)", timeout="PT2S", **warehouse))
    assert "timed out" in done.error
    running = "SELECT FROM pg_stat_activity WHERE datname = $1 AND query = 'SELECT pg_sleep(600)' AND state = 'active'"
    wait_for(lambda: not site.sql(running, warehouse["url"].rpartition("/")[2]))


def test_duckdb_reads_input_files_and_keeps_a_database_under_the_name_that_data_gives(site):
    url = "jdbc:duckdb:{{ 'my ' ~ execution.id }}.db"
    create = "CREATE TABLE t AS FROM read_csv('{{ workingDir }}/a.csv'); COPY t TO 'b.csv'"
    select = f"SELECT a, '{X}' AS x, :x AS p, TIMESTAMPTZ '2026-03-01 10:00:00Z' AS time FROM t"
    done = site.play(
        task("make", "jdbc.duckdb.Queries", url=url, sql=create, inputFiles={"a.csv": "a\n7\n"}, outputFiles="b.csv"),
        task("read", "jdbc.duckdb.Query", url=url, sql=select, parameters={"x": X}, fetchType="FETCH_ONE"),
        task("away", "jdbc.duckdb.Query", url="jdbc:duckdb:{{ '../' ~ execution.id }}", sql="SELECT 1"),
        **DATA,
    )
    row = done.outputs["read"]["row"]
    assert (row["a"], row["x"], row["p"], row["time"][:7]) == (7, HOSTILE, HOSTILE, "2026-03")
    assert stored(done.outputs["make"]["outputFiles"]["b.csv"]).read_text() == "a\n7\n"
    assert (site.home / f"state/my {done.id}.db").exists()
    assert "may not hold /" in done.errors["away"]


def test_assets_are_set_listed_purged_and_deleted(site):
    def put(name, **more):
        metadata = {"team": name[0]}
        return task(name, "kestra.ee.assets.Set", assetId=name, assetType="T", metadata=metadata, **more)

    def listing(id, **more):
        return task(id, "kestra.ee.assets.List", namespace="shop", types=["T"], **more)

    team_a = [{"field": "team", "type": "EQUAL_TO", "value": "a"}]
    done = site.play(
        *(put(name, namespace="shop", assetDescription="d") for name in ("a1", "a2", "b1")),
        put("a3", namespace="shop.east"),
        put("a1", allowFailure=True) | {"id": "again"},
        listing("fetch", fetchType="FETCH", metadataQuery=team_a),
        listing("one", fetchType="FETCH_ONE"),
        listing("store"),
        log("function", "{{ assets(namespace='shop', metadata={'team': 'a'}) | length }}"),
        task("early", "kestra.ee.assets.PurgeAssets", namespace="shop", endDate="2020-01-01T00:00:00Z"),
        task("purge", "kestra.ee.assets.PurgeAssets", namespace="shop", endDate="{{ now() }}", metadataQuery=team_a),
        task("delete", "kestra.ee.assets.Delete", assetId="b1"),
        listing("none", fetchType="FETCH"),
    )
    assert "exists already" in done.errors["again"]
    assert [asset["id"] for asset in done.outputs["fetch"]["assets"]] == ["a1", "a2"]
    assert done.outputs["one"]["asset"]["description"] == "d"
    assert len(stored(done.outputs["store"]["uri"]).read_text().splitlines()) == 3
    assert done.log[-1] == "3"
    assert [done.outputs[name]["purgedAssetsCount"] for name in ("early", "purge")] == [0, 3]
    assert done.outputs["none"] == {"assets": [], "size": 0}


def test_a_secret_reaches_its_task_and_is_stored_and_logged_nowhere(site, receiver):
    secret = "{{ secret('TOKEN') }}"
    site.flow("child", inputs=[{"id": "a", "type": "STRING"}])
    done = site.play(
        task("call", "core.http.Request", uri=receiver.url, headers={"X-Token": secret}),
        task("value", "core.debug.Return", format=secret, assets={"outputs": [table("leak", token=secret)]}),
        task("each", "core.flow.ForEach", values=[secret], tasks=[log("item", "{{ taskrun.value }}")]),
        *may_fail(
            shell("print", 'echo "$T"', 'echo "$T" >&2', "false", env={"T": secret}),
            task("quoted_in_part", "core.http.Request", uri=secret),
            task("sub", "core.flow.Subflow", namespace="acme", flowId="child", inputs={"a": secret}),
        ),
        inputs=[{"id": "token", "type": "STRING", "defaults": secret}],
    )
    assert receiver.requests[0].headers["X-Token"] == TOKEN
    assert done.outputs["value"] == {"value": "******"} and done.log.count("******") == 3
    tables = ("executions", "task_runs", "logs", "assets", "asset_events", "lineage_events")
    everything = [site.sql(f"SELECT t::text FROM assetd.{name} t") for name in tables]
    assert "s3cret" not in json.dumps(everything) + site.process.output()


def test_a_secret_that_is_a_common_word_spoils_no_literal_and_no_file_uri(site):
    reveal = {"A": "{{ secret('USER') }}", "B": "{{ secret('DIRECTORY') }}"}
    done = site.play(
        shell("make", "echo hi > a", env=reveal, outputFiles="a", assets={"outputs": [table("w", system="postgres")]}),
        shell("read", "cat a", inputFiles={"a": "{{ outputs.make.outputFiles.a }}"}),
    )
    assert (done.log, site.asset("w")["metadata"]) == (["hi"], {"system": "postgres"})


def test_a_tasks_environment_holds_none_of_the_daemons_secrets(site):
    names = {line.partition("=")[0] for line in site.play(shell("env", "env")).log}
    assert {"PATH", "WORKING_DIR"} <= names
    assert not [name for name in names if name.startswith(("SECRET_", "PYTEST_"))]
