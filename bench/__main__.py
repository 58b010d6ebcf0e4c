import argparse
import os
import platform
import tempfile
from pathlib import Path

from bench import growth, limits, queueing, shipping, writing
from bench.rig import Rig
from support.postgres import Postgres

BENCHMARKS = {
    "latency": queueing.latency,
    "drain": queueing.drain,
    "ingest": writing.ingest,
    "clients": writing.clients,
    "matching": queueing.matching,
    "files": shipping.files,
    "openlineage": shipping.openlineage,
    "growth": growth.growth,
    "idle": growth.idle,
    "fairness": queueing.fairness,
    "limits": limits.limits,
}


def measure(benchmark, scale):
    with Postgres(durable=True) as server, tempfile.TemporaryDirectory() as home:
        rig = Rig(server, Path(home), scale)
        try:
            return list(benchmark(rig))
        finally:
            rig.close()


parser = argparse.ArgumentParser(prog="scripts/bench", description="Prints a Markdown table of ratios.")
parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; by default all")
parser.add_argument("--scale", type=float, default=1, help="multiplies every size, for a quick look")
parser.add_argument("--rounds", type=int, default=3, help="each row is the round with the median ratio")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"there is no benchmark {unknown.pop()}")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, scale {arguments.scale:g}\n")
print("| Work | assetd | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
for name in arguments.names or BENCHMARKS:
    rounds = 1 if name in ("growth", "idle", "fairness", "limits") else arguments.rounds  # These take minutes.
    for rows in zip(*(measure(BENCHMARKS[name], arguments.scale) for _ in range(rounds)), strict=True):
        rows = sorted(rows, key=lambda row: row.ratio)
        print(rows[len(rows) // 2].line(rows[0].ratio, rows[-1].ratio), flush=True)
