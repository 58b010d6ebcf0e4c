from contextlib import contextmanager
from pathlib import Path

from assetd.config.settings import Config
from assetd.flows.loading import load_flows
from assetd.runner import history
from assetd.runtime import Runtime
from assetd.storage.database import Database
from support.postgres import run
from support.site import Site, task
from support.waiting import wait_for


def loaded(*places, **settings):
    return load_flows(Config(**settings).model_copy(update={"flows": places}))


class Stage(Site):
    """One daemon for a module's tests. It starts and reads executions in-process, which spares a process for each."""

    def open(self):
        self.process = self.daemon()
        self.db = Database(self.database, "main")
        run(self.db.open())
        self.runtime = Runtime(Config(), self.db)

    def start(self, flow, **inputs):
        return run(history.start(self.runtime, flow, inputs))

    def load(self, *tasks, id="main", **properties):
        flow = self.flow(id, *tasks, **properties)
        self.reload()
        return flow

    def reload(self):
        loaded(self.home / "flows")  # Says at once why the daemon would refuse them.
        self.process.reload()

    def play(self, *tasks, given=None, **properties):
        """Loads a flow of these tasks, and runs it to its end."""
        return self.end(self.start(self.load(*tasks, **properties), **given or {}))

    def end(self, execution_id):
        wait_for(lambda: self.sql.value("SELECT ended FROM assetd.executions WHERE id = $1", execution_id))
        return Ended(run(history.show(self.db, execution_id)), self.messages(execution_id))

    def kill(self, execution_id):
        run(history.kill(self.db, [execution_id]))


class Ended:
    def __init__(self, shown, log):
        self.id, self.state, self.error, self.inputs = (shown[key] for key in ("id", "state", "error", "inputs"))
        self.runs = shown["taskRuns"]
        self.outputs = {one["taskId"]: one["outputs"] for one in self.runs}
        self.states = {one["taskId"]: one["state"] for one in self.runs}
        self.errors = {one["taskId"]: one["error"] for one in self.runs}
        self.log = log

    def __repr__(self):
        return f"{self.state} {self.errors} {self.log[-5:]}"


def log(id, message, **properties):
    return task(id, "core.log.Log", message=message, **properties)


def fail(id="fail", **properties):
    return task(id, "core.execution.Fail", **properties)


def stored(uri):
    return Path(uri.removeprefix("file://"))


@contextmanager
def staged(postgres, template, home, secrets=None, **settings):
    name = postgres.create(template)
    stage = Stage(home, postgres.url(name))
    try:
        stage.configure(**settings)
        for key, value in (secrets or {}).items():
            stage.secret(key, value)
        stage.open()
        yield stage
        assert "Traceback" not in stage.process.output()
        run(stage.db.close())
    finally:
        stage.close()
        postgres.drop(name)
