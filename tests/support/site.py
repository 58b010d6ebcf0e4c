import base64
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from assetd.app import executions, mending, starting
from assetd.config.settings import Config
from assetd.flows.loading import load_flows
from assetd.model.actors import Actor
from assetd.runtime import Runtime
from assetd.storage.database import Database
from support.postgres import Sql, run
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
TABLE = "io.kestra.plugin.ee.assets.Table"
# A busy machine can keep a daemon from renewing a short lease. Only a test that waits for one to run out uses it.
LEASE, SHORT_LEASE = "PT30S", "PT4S"
FAR_MONTH = (datetime.now(UTC).month + 5) % 12 + 1
FAR_CRON = f"0 0 1 {FAR_MONTH} *"  # Half a year away, so that no tick comes during a test.
OPERATOR = Actor("user:tester", access="operate")
LOG = {"id": "log", "type": "io.kestra.plugin.core.log.Log", "message": "ran"}


def task(id, type, **properties):
    """`type` leaves off io.kestra.plugin."""
    return {"id": id, "type": f"io.kestra.plugin.{type}", **properties}


def shell(id, *commands, **properties):
    return task(id, "scripts.shell.Commands", commands=list(commands), **properties)


def log(id, message, **properties):
    return task(id, "core.log.Log", message=message, **properties)


def fail(id="fail", **properties):
    return task(id, "core.execution.Fail", **properties)


def on_events(id="on", events=("CREATED", "UPDATED"), **filters):
    return task(id, "ee.assets.EventTrigger", events=list(events), **filters)


def table(id, namespace="acme", **metadata):
    return {"id": id, "type": TABLE, "namespace": namespace, "metadata": metadata}


def report(*outputs, **fields):
    """An output may be just an id."""
    outputs = [table(output) if isinstance(output, str) else output for output in outputs]
    return {"namespace": "acme", "flowId": "outside", "taskId": "load", "outputs": outputs, **fields}


def feeds(source, target, **fields):
    """A report of a run that reads one asset and writes another."""
    return report(target, inputs=[{"id": source}], **fields)


def loaded(*places, **settings):
    """The flows in these files or directories."""
    return load_flows(Config(**settings).model_copy(update={"flows": places}))


def stored(uri):
    """The file that a task's output names."""
    return Path(uri.removeprefix("file://"))


class Site:
    """A config, its flows and its database.

    A test uses it as a person does, through `assetd` processes, or in its own process, through `runtime`.
    """

    def __init__(self, home, database):
        self.home = home
        self.database = database
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ASSETD_")}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Compiling assetd anew would double each command's time.
        self.settings = {"database": database, "stateDir": "state", "lease": LEASE, "drain": "PT1S"}
        self.command = [sys.executable, "-m", "assetd"]
        self.process = None  # The daemon that was started last.
        self._processes = []
        self._databases = []
        (home / "flows").mkdir(parents=True)
        self.configure()

    def configure(self, **settings):
        self.settings |= settings
        (self.home / "assetd.yaml").write_text(json.dumps(self.settings, indent=1))

    def secret(self, name, value):
        self.env[f"SECRET_{name}"] = base64.b64encode(value.encode()).decode()

    def write(self, name, text):
        (self.home / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return self.home / name

    def flow(self, id, *tasks, namespace="acme", **properties):
        """Writes a flow file, and returns the flow's name."""
        flow = {"id": id, "namespace": namespace, "tasks": list(tasks or [LOG]), **properties}
        self.write(f"flows/{namespace}.{id}.yml", json.dumps(flow, indent=1, ensure_ascii=False))
        return f"{namespace}.{id}"

    # Through processes

    def cli(self, *arguments, input="", status=0):
        """Asserts the exit status, unless that is None, and that no traceback is shown."""
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.home, env=self.env, input=input, capture_output=True, text=True)
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self.cli(*arguments, "--json", **options).stdout.splitlines()]

    def report(self, *reports, flags=(), status=0):
        return self.cli("report", *flags, input="".join(json.dumps(one) + "\n" for one in reports), status=status)

    def run(self, flow, *arguments, status=0):
        """Runs a flow to its end, and returns the execution."""
        [execution] = self.json("flow", "run", flow, *arguments, status=status)
        return execution

    def spawn(self, *arguments):
        self._processes.append(Process(self, arguments, self.home / f"process-{len(self._processes)}.log"))
        return self._processes[-1]

    def daemon(self):
        self.process = self.spawn("run")
        self.process.wait_for("daemon.ready")
        return self.process

    @contextmanager
    def serving(self):
        """Starts a daemon for a fixture, and asserts afterwards that it printed no traceback."""
        daemon = self.daemon()
        yield self
        assert "Traceback" not in daemon.output()

    def reload(self):
        loaded(self.home / "flows")  # Says at once why the daemon would refuse them.
        self.process.reload()

    def load(self, *tasks, id="main", **properties):
        """Writes a flow, has the running daemon load it, and returns its name."""
        flow = self.flow(id, *tasks, **properties)
        self.reload()
        return flow

    # In this process

    @property
    def config(self):
        return Config.model_validate(self.settings | {"stateDir": self.home / self.settings["stateDir"]})

    @cached_property
    def runtime(self):
        """Opened on first use, with the settings of that moment."""
        return Runtime(self.config, self.connect())

    @property
    def db(self):
        return self.runtime.db

    def connect(self, url=None, tenant="main"):
        """Opens another pool of connections, as another process would."""
        self._databases.append(db := Database(url or self.database, tenant))
        run(db.open())
        return db

    def call(self, action, /, *arguments, actor=OPERATOR, **options):
        """The result of an action of `assetd.app`. What it streams becomes a list."""
        called = action(self.runtime, actor, *arguments, **options)

        async def result():
            return [item async for item in called] if hasattr(called, "__aiter__") else await called

        return run(result())

    def start(self, flow, **inputs):
        """Queues an execution, and returns its id."""
        return self.call(starting.start, flow, inputs=inputs)["id"]

    def kill(self, execution_id):
        self.call(mending.kill, execution_id)

    def end(self, execution_id):
        """Waits for an execution to end."""
        wait_for(lambda: self.sql.value("SELECT ended FROM assetd.executions WHERE id = $1", execution_id))
        return Ended(self.call(executions.show, execution_id), self.messages(execution_id))

    def play(self, *tasks, given=None, **properties):
        """Has the running daemon load a flow of these tasks and run it to its end. `given` holds the inputs."""
        return self.end(self.start(self.load(*tasks, **properties), **given or {}))

    # Through SQL

    @cached_property
    def sql(self):
        return Sql(self.database)

    def send(self, *reports):
        """Through the inbox, which spares starting a process."""
        self.sql("SELECT assetd.report(one) FROM jsonb_array_elements($1) one", list(reports))

    def executions(self, flow=None):
        """The rows, oldest first."""
        return self.sql("SELECT * FROM assetd.executions WHERE $1::text IS NULL OR flow = $1 ORDER BY seq", flow)

    def ended(self, flow, count=1):
        """Waits for that many of the flow's executions to end, and returns all that have."""
        wait_for(lambda: sum(bool(row["ended"]) for row in self.executions(flow)) >= count)
        return [row for row in self.executions(flow) if row["ended"]]

    def settle(self):
        """Waits until a running daemon has nothing left to do."""
        busy = """
            SELECT EXISTS (TABLE assetd.inbox) OR EXISTS (SELECT FROM assetd.executions WHERE ended IS NULL)
                OR (SELECT event FROM assetd.head) > (SELECT position FROM assetd.cursor)
                OR EXISTS (TABLE assetd.signals) OR EXISTS (SELECT FROM assetd.groups WHERE due <= now())
                OR EXISTS (SELECT FROM assetd.endings e JOIN assetd.triggers t USING (flow)
                    WHERE t.id = e.trigger_id AND NOT t.suspended)
        """
        wait_for(lambda: not self.sql.value(busy))

    def expire_leases(self):
        """Lets other daemons take over what a killed one was running."""
        self.sql("UPDATE assetd.executions SET due = now() WHERE lease IS NOT NULL")

    def messages(self, execution_id):
        rows = self.sql("SELECT message FROM assetd.logs WHERE execution_id = $1 ORDER BY seq", execution_id)
        return [row["message"] for row in rows]

    def events(self):
        return [(row["kind"], row["asset_id"]) for row in self.sql("TABLE assetd.asset_events ORDER BY position")]

    def asset(self, asset_id):
        return self.sql.value("SELECT body FROM assetd.assets WHERE id = $1", asset_id)

    def lineage(self):
        return [json.loads(row["body"]) for row in self.sql("TABLE assetd.lineage_events ORDER BY position")]

    def close(self):
        for process in self._processes:
            process.kill()
            print(process.output()[-6000:])
        for db in self._databases:
            run(db.close())
        if "sql" in vars(self):
            self.sql.close()


class Ended:
    """An execution that has ended. `outputs`, `states` and `errors` are by task id."""

    def __init__(self, shown, log):
        self.id, self.state, self.error, self.inputs = (shown[key] for key in ("id", "state", "error", "inputs"))
        self.runs = shown["taskRuns"]
        self.outputs = {one["taskId"]: one["outputs"] for one in self.runs}
        self.states = {one["taskId"]: one["state"] for one in self.runs}
        self.errors = {one["taskId"]: one["error"] for one in self.runs}
        self.log = log

    def __repr__(self):
        return f"{self.state} {self.errors} {self.log[-5:]}"


class Process:
    def __init__(self, site, arguments, log):
        self.log = log
        with log.open("wb") as stream:
            self.popen = subprocess.Popen(
                [*site.command, *arguments],
                cwd=site.home,
                env=site.env,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    def output(self):
        return self.log.read_text()

    def logged(self, event):
        lines = self.output().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{") and f'"event":"{event}"' in line]

    def wait_for(self, event, count=1):
        wait_for(lambda: len(self.logged(event)) >= count or self.popen.poll() is not None)
        assert len(self.logged(event)) >= count, self.output()
        return self.logged(event)[count - 1]

    def signal(self, number):
        self.popen.send_signal(number)

    def reload(self):
        done = len(self.logged("daemon.reloaded"))
        self.signal(signal.SIGHUP)
        self.wait_for("daemon.reloaded", done + 1)

    def wait(self):
        return self.popen.wait(90)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.popen.kill()
        self.popen.wait()
