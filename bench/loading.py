"""Starting and reloading with many flows."""

import json
import time

from bench.growth import cpu_seconds
from bench.rig import SKIPPED, Row, ms
from support.site import LOG, on_events, table

SHAPES = {
    "a chain": lambda n, count: (f"n{n}", f"n{n + 1}"),
    "one cycle": lambda n, count: (f"n{n}", f"n{(n + 1) % count}"),
    "one namespace": lambda n, count: ("acme", "acme"),
}
"""For each flow, the namespace that its trigger watches and that of the asset that it writes."""


def _write(site, shape, count, message="Hello"):
    """Writes a file for each flow. Only those whose text differs count as changed."""
    for n in range(count):
        watched, written = SHAPES[shape](n, count)
        task = LOG | {
            "message": f"{message} {{{{ trigger.asset.id }}}}",
            "assets": {"outputs": [table(f"t{n}", written)]},
        }
        flow = {"id": f"f{n}", "namespace": "acme", "tasks": [task], "triggers": [on_events(namespace=watched)]}
        site.write(f"flows/{n}.yml", json.dumps(flow, indent=1))


def _started(rig, shape, count):
    """A site whose daemon is running, and the CPU seconds that it took to start."""
    site = rig.site()
    _write(site, shape, count)
    return site, _settled(site.daemon())


def _settled(daemon):
    """The daemon's CPU seconds so far. Its loops read the triggers just after it has logged that it is ready."""
    time.sleep(0.5)
    return cpu_seconds(daemon)


def _reloaded(daemon):
    before = cpu_seconds(daemon)
    daemon.reload()
    return _settled(daemon) - before


def loading(rig):
    many, few = rig.size(2000), rig.size(200)

    def alone(shape, count):
        site, seconds = _started(rig, shape, count)
        site.process.stop()
        return seconds

    fixed = min(alone("a chain", 1) for _ in range(2))  # Left in, it would hide some growth.
    for shape in SHAPES:
        less = alone(shape, few) - fixed if rig.baselines else SKIPPED
        site, whole = _started(rig, shape, many)
        more = whole - fixed
        work, beside = f"CPU to start with {many:,} flows in {shape}, for each flow", f"{few:,}: {ms(less / few)}"
        yield Row(work, more / many, ms(more / many), beside, more / many / (less / few), at_most=1.5)
        if shape != "one namespace":
            site.process.stop()

    site.write("flows/0.yml", (site.home / "flows/0.yml").read_text().replace("Hello", "Goodbye"))
    one = _reloaded(site.process)
    _write(site, shape, many, "Hello again")
    every = _reloaded(site.process)
    yield Row(
        f"CPU to reload {many:,} flows, one file changed", one, ms(one), f"all: {ms(every)}", one / every, at_most=0.25
    )
