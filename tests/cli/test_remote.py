"""A command does through --server what it does with a config and a database."""

import json
import re
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from ruamel.yaml import YAML

from assetd.cli.main import _LOCAL, app
from support.api import Api, event, listen
from support.readiness import JOIN, check, part
from support.shipping import shipper, to_files
from support.site import FAR_CRON, fail, feeds, log, on_events, report, shell, task
from support.waiting import free_port, wait_for

TOKENS = [
    {"name": "ci", "token": "ci-token", "access": "operate"},
    {"name": "viewer", "token": "viewer-token", "namespaces": ["sales"]},
]
REPORTS = [
    feeds("raw", "stage", taskRunId="run-1"),
    report(part("orders", "2026-03-01"), checks=[check("orders", passed=False, partition="2026-03-01")]),
    report(part("orders", "2026-03-02")),
    report("odd", flowId="tab\t\x1b[31m é"),
    report("a", state="DONE"),
]
FILES = {
    "reports.jsonl": "\n".join([*map(json.dumps, REPORTS), '{"namespace": NaN}', '{"a": "\\ud800"}', "{"]),
    "reports.yml": "- namespace: acme\n  flowId: f\n  taskId: t\n  outputs:\n    - id: -wrong\n",
    "events.jsonl": json.dumps(event("COMPLETE", outputs=["shop.sales"])),
    "large.jsonl": json.dumps(report("large", errorMessage="x" * 2**20)) + "\n" + json.dumps(report("small")),
}
FIND = {
    "FAILED": "SELECT id FROM assetd.executions WHERE state = 'FAILED' ORDER BY seq LIMIT 1",
    "QUEUED": "SELECT id FROM assetd.executions WHERE state = 'QUEUED' ORDER BY seq LIMIT 1",
    "GROUP": "SELECT id FROM assetd.groups ORDER BY partition LIMIT 1",
}
COMMANDS = """
    2 report reports.jsonl
    2 report reports.yml --json
    0 report events.jsonl --openlineage --no-trigger --json
    2 report large.jsonl
    0 asset set vm --type VM --namespace acme -m cores=4 --json
    2 asset set -- -vm
    0 asset list --namespace acme -m cores=4
    0 asset list --limit 2
    0 asset show orders
    1 asset show nothing
    0 asset lock vm --ttl 1h --owner ada
    1 asset delete vm
    0 asset unlock vm
    0 asset alias vm machine
    0 asset rename vm server
    0 asset merge server small
    0 asset delete small
    0 asset usages stage
    0 asset graph raw
    0 asset impact raw --json
    0 event list --limit 3
    0 job list --state success
    0 job show run-1
    0 partition list orders
    0 waiting list
    0 why orders --partition 2026-03-01
    0 explain acme.join orders
    0 waiting release GROUP
    0 waiting drop GROUP
    0 flow list
    0 flow run acme.greet -i name=Zoë
    0 flow run acme.join --event orders --json
    0 flow run acme.yearly --date 2026-03-01
    1 flow run acme.broken
    2 flow run acme.gret
    0 execution show FAILED
    0 execution logs FAILED --follow
    0 flow pause acme.broken
    0 execution retry FAILED --latest --from-start
    1 execution retry QUEUED
    0 execution kill --flow acme.broken
    0 execution retry --state KILLED --since 1h
    0 execution kill QUEUED
    0 flow resume acme.broken
    0 execution list --json
    0 replay acme.join --since 1h --force --dry-run
    0 backfill acme.join --from 2026-03-01 --to 2026-03-03
    0 backfill acme.join --cancel
    0 kv set acme limit 1e3
    0 kv get acme limit
    0 kv list
    0 kv delete acme limit
    0 parked list
    0 parked retry 1
    0 parked drop --all
    1 status --check --max-export-lag 0s
    0 ship
    0 ship --reset files --to 2020-01-01
    0 catch-up
"""


def remote(site, url, *arguments, token="ci-token", **options):
    """Runs a command in a directory with no config."""
    home = site.home / "laptop"
    home.mkdir(exist_ok=True)
    command, env = [*site.command, *arguments], site.env | {"ASSETD_URL": url, "ASSETD_TOKEN": token}
    return subprocess.run(command, cwd=home, env=env | options, capture_output=True, text=True)


def evened(text):
    """Without what differs between two databases: ids, times, processes, who asked, and the lines of the log."""
    for pattern, placeholder in (
        (r'^\{.*"event":"[a-z]+\.[a-z_]+".*\n', ""),
        (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
        (r"\b[A-Za-z0-9]{22}\b", "ID"),
        (r"(pid|for) \d+", r"\1 N"),
        (r"token:ci|user:(?!ada)[\w-]+", "ME"),
    ):
        text = re.sub(pattern, placeholder, text, flags=re.M)
    return text


@pytest.mark.timeout(600)
def test_every_command_prints_the_same_and_exits_the_same_through_a_server(new_site):
    def story(site, is_remote):
        site.flow("greet", log("greet", "Hello {{ inputs.name }}"), inputs=[{"id": "name", "type": "STRING"}])
        site.flow("broken", log("first", "fine"), fail())
        site.flow("join", triggers=[on_events(**JOIN)])
        site.flow(
            "yearly", log("day", "{{ trigger.date }}"), triggers=[task("t", "core.trigger.Schedule", cron=FAR_CRON)]
        )
        shipper(site, to_files())
        url = listen(site, tokens=TOKENS).url
        site.send({"wrong": 1}, {"wrong": 2})
        (site.home / "laptop").mkdir()
        for name, text in FILES.items():
            site.write(f"laptop/{name}" if is_remote else name, text)
        for _, *words in lines:
            if not site.sql.value("SELECT bool_or(paused) FROM assetd.flows"):
                site.settle()
            words = [site.sql.value(FIND[word]) if word in FIND else word for word in words]
            done = remote(site, url, *words) if is_remote else site.cli(*words, status=None)
            yield done.returncode, evened(done.stdout), evened(done.stderr)

    lines = [line.split() for line in COMMANDS.strip().splitlines()]
    with ThreadPoolExecutor() as threads:
        here, there = threads.map(list, (story(new_site(), False), story(new_site(), True)))

    for (status, *words), local, through_server in zip(lines, here, there, strict=True):
        assert through_server == local, words
        assert local[0] == int(status), (words, local)
    groups = {name: [sub for sub in app[name] if not sub.startswith("-")] for name in app if not name.startswith("-")}
    every = {f"{name} {sub}".strip() for name, subs in groups.items() for sub in subs or [""]}
    tried = {" ".join(words[: 2 if groups[words[0]] else 1]) for _, *words in lines}
    assert every - tried == {*_LOCAL, "token new"}


@pytest.fixture(scope="module")
def served(module_site):
    module_site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS})
    module_site.flow("slow", shell("sleep", "echo begun", "sleep 100"))
    with module_site.serving():
        module_site.url = Api(module_site.process).url
        yield module_site


@pytest.mark.parametrize(
    ("url", "token", "status", "cause"),
    [
        ("{url}", "wrong-token", 2, "{url} does not know the token in ASSETD_TOKEN"),
        ("{url}", "", 2, "{url} needs a token"),
        ("{url}", "two\nlines", 2, "ASSETD_TOKEN holds a line break"),
        ("{url}", "viewer-token", 1, "the token viewer may only read. This needs a token with `access: operate`"),
        ("{url}/api/v1", "ci-token", 2, "{url}/api/v1 answered 404 Not Found, not as this version of assetd does"),
        ("https://{host}", "ci-token", 2, "https://{host} does not speak TLS"),
        ("http://me:ci-token@{host}", "", 2, "the URL of {url} holds a user or a password"),
        ("{host}", "ci-token", 2, "the server '{host}' is not a URL"),
        ("http://127.0.0.1:port", "ci-token", 2, "the server 'http://127.0.0.1:port' is not a URL"),
        ("http://127.0.0.1:{closed}", "ci-token", 1, "cannot connect to http://127.0.0.1:{closed}: Connection refused"),
    ],
)
def test_a_wrong_url_or_token_gets_one_line_that_names_it(served, url, token, status, cause):
    names = {"url": served.url, "host": served.url.removeprefix("http://"), "closed": free_port()}

    done = remote(served, url.format(**names), "kv", "list", token=token)

    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (status, "")
    assert line.startswith(f"error: {cause.format(**names)}")
    assert "-token" not in line


def test_a_certificate_must_be_trusted(site):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=assetd"
    subprocess.run(["openssl", *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=site.home, check=True)
    url = listen(site, tls={"certificate": "cert.pem", "key": "key.pem"}).url

    [untrusted] = remote(site, url, "flow", "list").stderr.splitlines()
    [plain] = remote(site, url.replace("https", "http"), "flow", "list").stderr.splitlines()

    assert untrusted.startswith(f"error: the certificate of {url} is not trusted: self-signed certificate")
    assert plain.endswith("If it uses TLS, write https://")
    assert remote(site, url, "flow", "list", SSL_CERT_FILE=str(site.home / "cert.pem")).returncode == 0


@contextmanager
def proxy_that_answers(*answers):
    """Gives its URL. It takes one request for each answer, and then refuses connections."""

    def serve():
        with server:
            for answer in answers:
                with server.accept()[0] as connection, connection.makefile("rb") as request:
                    request.read(int(re.search(rb"Length: (\d+)", b"".join(iter(request.readline, b"\r\n")))[1]))
                    connection.sendall(answer)

    server = socket.create_server(("127.0.0.1", 0))
    url, thread = f"http://127.0.0.1:{server.getsockname()[1]}", threading.Thread(target=serve, daemon=True)
    thread.start()
    yield url
    thread.join()


FIRST, DOWN = b'{"id":"first"}\n', b'{"problem":{"status":503,"detail":"It is down"}}\n'


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"Transfer-Encoding: chunked\r\n\r\nf\r\n%s\r\n" % FIRST, "gave no whole answer"),
        (b"Content-Length: 99\r\n\r\n" + FIRST, "gave no whole answer"),
        (b"\r\n" + FIRST + b'{"id"', "gave no whole answer"),
        (b"\r\n" + FIRST + DOWN, "It is down"),
    ],
)
def test_a_list_that_breaks_off_is_an_error(served, rest, cause):
    with proxy_that_answers(b"HTTP/1.1 200 OK\r\nAssetd-Action: assets.search\r\n" + rest) as url:
        done = remote(served, url, "asset", "list", "--json")

    assert (done.returncode, done.stdout, cause in done.stderr) == (1, FIRST.decode(), True)


def test_reports_whose_fate_is_unknown_are_not_sent_again(served):
    sizes = b'HTTP/1.1 200 OK\r\nAssetd-Action: reports.sizes\r\n\r\n{"reportSize":9999,"httpBodySize":9999}'
    file = served.write("two.jsonl", f"{json.dumps(report('a'))}\n" * 2)

    with proxy_that_answers(sizes, b"HTTP/1.1 524 Time-out\r\n\r\n") as url:
        done = remote(served, url, "report", str(file))

    assert done.returncode == 1
    assert done.stderr.endswith("answered 524 Time-out, so the command may or may not have been done\n")


def test_a_request_past_the_limit_is_halved_and_text_does_not_grow_on_its_way(site):
    site.configure(limits={"httpBodySize": 4000})
    url = listen(site).url
    lines = (json.dumps(report(f"a{n}", errorMessage="é" * 1500), ensure_ascii=False) for n in range(3))

    assert remote(site, url, "report", str(site.write("a.jsonl", "\n".join(lines)))).stdout == "3 reports applied.\n"


def test_a_command_that_follows_logs_outlasts_a_restart_of_the_daemon(site):
    flow = site.flow("gated", shell("wait", "echo begun", f"until test -e {site.home}/open; do sleep 0.1; done"))
    url = listen(site, listen=f"127.0.0.1:{free_port()}").url
    daemon, command = site.process, site.spawn("--server", url, "execution", "logs", "-f", site.start(flow))
    wait_for(lambda: "begun" in command.output())

    daemon.stop()
    wait_for(lambda: "Still waiting" in command.output())
    site.write("open", "")
    site.daemon()

    assert command.wait() == 0


def test_ctrl_c_ends_the_command_and_leaves_the_execution_running(served, monkeypatch):
    monkeypatch.setitem(served.env, "ASSETD_TOKEN", "ci-token")
    command = served.spawn("--server", served.url, "flow", "run", "acme.slow")
    wait_for(lambda: "begun" in command.output())

    command.signal(signal.SIGINT)

    assert command.wait() == 130
    assert command.output().splitlines()[-1].startswith("error: interrupted. The daemon goes on with the work")
    [execution] = served.executions("acme.slow")
    assert execution["state"] == "RUNNING"
    served.kill(execution["id"])


def test_a_limited_token_lists_the_last_events_of_its_own_namespace(served):
    own = [report({**part(f"lead{n}"), "namespace": "sales"}, namespace="sales") for n in range(2)]
    served.report(*own, *(report(f"foreign{n}") for n in range(5)))

    done = remote(served, served.url, "event", "list", "--limit", "2", token="viewer-token")

    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["lead1", "lead1"]


def test_the_local_commands_refuse_a_server_and_a_config_goes_before_the_variable(served):
    closed = f"http://127.0.0.1:{free_port()}"

    assert "takes no --server" in served.cli("--server", served.url, "migrate", status=2).stderr
    assert "--server is empty" in served.cli("--server", "", "status", status=2).stderr
    assert remote(served, closed, "schema").returncode == 0
    assert remote(served, closed, "-c", "../assetd.yaml", "flow", "list").returncode == 0


@pytest.mark.parametrize("command", ["--help", "status", "flow list", "execution list", "asset list", "catch-up"])
def test_a_command_through_a_server_imports_none_of_the_daemon(served, command):
    done = remote(served, served.url, *command.split(), PYTHONPROFILEIMPORTTIME="1")

    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.M))
    assert done.returncode == 0
    assert "assetd.cli.main" in imported
    assert imported & {"assetd.app", "assetd.storage", "asyncpg", "aiohttp", "pydantic", "structlog"} == set()


def test_a_new_token_works_once_its_line_is_in_the_config(site):
    arguments = ("token", "new", "1.10", "--access", "operate", "--namespace", "acme")
    (token, line), (other, _) = (site.cli(*arguments).stdout.splitlines() for _ in range(2))
    flow = site.flow("job")

    url = listen(site, tokens=YAML(typ="safe").load(line)).url

    execution = json.loads(remote(site, url, "flow", "run", flow, "--json", token=token).stdout)
    assert execution["operations"][0]["by"] == "token:1.10"
    assert remote(site, url, "flow", "list", token=other).returncode == 2
    assert "is not valid" in site.cli("token", "new", "two words", status=2).stderr
