"""How long a command takes, from its start to its exit."""

import statistics
import time

from bench.rig import Row, ms


def commands(rig):
    site = rig.site()
    rig.write_flows(site, [rig.webhook("call")])
    site.daemon()
    server = ("--server", f"http://127.0.0.1:{site.port}")
    timed = {
        "assetd status": ("status",),
        "assetd --server URL status": (*server, "status"),
        "assetd --server URL execution list": (*server, "execution", "list"),
        "assetd --help": ("--help",),
    }
    samples = {name: [] for name in timed}
    for _ in range(rig.size(20)):
        for name, arguments in timed.items():
            began = time.perf_counter()
            site.cli(*arguments)
            samples[name].append(time.perf_counter() - began)
    local = statistics.median(samples.pop("assetd status"))
    for name, times in samples.items():
        ours = statistics.median(times)
        yield Row(f"`{name}`", ours, ms(ours), f"`assetd status`: {ms(local)}", ours / local, at_most=0.5)
