"""The daemons of the fault run, of the working tree or of an earlier commit."""

import signal
import subprocess
import threading
import tomllib
from collections import Counter
from urllib.parse import urlsplit

import orjson

from support.s3 import SECRET
from support.site import ROOT
from support.waiting import wait_for

TIMEOUT = 600


def has_commit(commit):
    return (
        subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True).returncode == 0
    )


def unpack(commit, tree):
    """Gives the variables with which this Python runs that commit's assetd, on the libraries that it has."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    tree.mkdir()
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
    (installed := tree / f"daemon/assetd-{project['version']}.dist-info").mkdir()
    (installed / "METADATA").write_text(f"Name: assetd\nVersion: {project['version']}\n")
    with (installed / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            file.writelines([f"[{group}]\n", *(f"{name} = {target}\n" for name, target in entries.items())])
    return {"PYTHONPATH": f"{tree}/daemon:{tree}/exporters"}


class Daemon:
    """One process. Its log is long, so each line is read once."""

    def __init__(self, site, is_old):
        self.process = site.spawn("run")
        self.is_old = is_old
        self.is_outdated = False
        """Whether a newer daemon was started during its life, whose migration may stop it."""
        self.bad_lines = []
        self.taken = Counter()
        """The executions that it has started or resumed, by flow, as far as its log has been read."""
        self._events = Counter()
        self._address = None
        self._read = 0
        self._reading = threading.Lock()

    def events(self):
        """How often it has logged each event."""
        with self._reading, self.process.log.open("rb") as log:
            log.seek(self._read)
            for line in log:
                if line.endswith(b"\n"):
                    self._read += len(line)
                    self._note(line)
            return self._events.copy()

    def _note(self, line):
        logged = orjson.loads(line) if line.startswith(b"{") else {"event": "not JSON"}
        event = logged["event"]
        self._events[event] += 1
        if event in ("execution.started", "execution.resumed"):
            self.taken[logged["flow"]] += 1
        elif event == "daemon.ready":
            self._address = urlsplit(logged["url"]).netloc
        is_expected = event == "daemon.crashed" and self.is_outdated  # So the first release stops on a newer schema.
        if (event.endswith((".crashed", "not JSON")) and not is_expected) or SECRET.encode() in line:
            self.bad_lines.append(f"{self.process.log}: {line[-500:].decode(errors='replace')}")

    def address(self):
        """Where it listens, once it is ready."""
        if not self._address:
            self.events()
        return self._address

    def has_ended(self):
        return self.process.popen.poll() is not None

    def ended_by_itself(self, signalled):
        status = self.process.wait()
        return not self.is_outdated and (not signalled or status not in (0, -signal.SIGKILL))


class Node:
    """One daemon after another."""

    def __init__(self, site, old_release):
        """`old_release` is what `unpack` gave, or empty."""
        self.site = site
        self.daemons = []
        self._signalled = set()
        self._todays_env = site.env
        self.is_old = bool(old_release)
        site.env = site.env | old_release

    @property
    def daemon(self):
        return self.daemons[-1]

    def start(self):
        self.daemons.append(Daemon(self.site, self.is_old))

    def install_working_tree(self):
        """For the next daemon."""
        self.site.env, self.is_old = self._todays_env, False

    def ready(self):
        """Waits for a daemon that serves. As systemd would, it starts another for one that a migration has stopped."""
        if self.daemon.is_outdated and self.daemon.has_ended():
            self.start()
        wait_for(lambda: self.daemon.address() or self.daemon.has_ended(), TIMEOUT)
        assert self.daemon.address(), self.daemon.process.output()[-3000:]

    def end(self, number):
        if not self.daemon.has_ended():
            self._signalled.add(self.daemon)
            self.daemon.process.signal(number)

    def replace(self, number):
        self.end(number)
        self.start()

    def reload(self):
        """Asks again if an outage makes the daemon refuse."""

        def answers():
            events = self.daemon.events()
            return events["daemon.reloaded"], events["daemon.reload_refused"]

        def is_reloaded():
            before = answers()
            self.daemon.process.signal(signal.SIGHUP)
            wait_for(lambda: answers() != before, TIMEOUT)
            return answers()[0] > before[0]

        wait_for(is_reloaded, TIMEOUT)

    def taken(self, flow):
        for daemon in self.daemons:
            daemon.events()
        return sum(daemon.taken[flow] for daemon in self.daemons)

    def ended_by_themselves(self):
        """Waits for all of its daemons to end."""
        return [str(one.process.log) for one in self.daemons if one.ended_by_itself(one in self._signalled)]
