import argparse
import os
import platform

from bench import (
    commands,
    daemons,
    fairness,
    growth,
    limits,
    lineage,
    loading,
    pages,
    polling,
    queueing,
    readiness,
    searching,
    shipping,
    soak,
    transfers,
    writing,
)
from bench.comparison import compare
from bench.rig import measure

BENCHMARKS = {
    "latency": queueing.latency,
    "drain": queueing.drain,
    "ingest": writing.ingest,
    "clients": writing.clients,
    "matching": queueing.matching,
    "holds": readiness.holds,
    "groups": readiness.groups,
    "upstream": readiness.upstream,
    "files": shipping.files,
    "archive": shipping.archive,
    "openlineage": shipping.openlineage,
    "transfers": transfers.transfers,
    "poll-bucket": polling.bucket,
    "poll-directory": polling.directory,
    "relay": lineage.relay,
    "columns": lineage.columns,
    "impact": lineage.impact,
    "growth": growth.growth,
    "pages": pages.pages,
    "loading": loading.loading,
    "searching": searching.searching,
    "idle": growth.idle,
    "fairness": fairness.fairness,
    "slow-flows": fairness.slow_flows,
    "many-flows": fairness.many_flows,
    "waiting-flows": fairness.waiting_flows,
    "open-transaction": fairness.open_transaction,
    "subflows": fairness.subflows,
    "daemons": daemons.daemons,
    "commands": commands.commands,
    "limits": limits.limits,
    "soak": soak.soak,
}
ONLY_BY_NAME = ("limits", "relay", "columns", "impact", "holds", "groups", "upstream", "commands", "transfers")
ONLY_BY_NAME += ("poll-bucket", "poll-directory", "pages", "searching", "daemons", "soak")
IN_ROUNDS = ("latency", "drain", "ingest", "clients", "matching", "holds", "upstream", "files", "archive")
IN_ROUNDS += ("openlineage", "relay", "impact", "commands", "fairness", "many-flows", "subflows")
"""The others take minutes, or vary little, and run once."""


def print_ratios(names, scale, rounds):
    print("| Work | assetd | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in names:
        repeats = rounds if name in IN_ROUNDS else 1
        for rows in zip(*(measure(BENCHMARKS[name], scale) for _ in range(repeats)), strict=True):
            rows = sorted(rows, key=lambda row: row.ratio)
            print(rows[len(rows) // 2].line(rows[0].ratio, rows[-1].ratio), flush=True)


parser = argparse.ArgumentParser(prog="scripts/bench", description="Prints a Markdown table of ratios.")
parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; by default all but soak")
parser.add_argument("--scale", type=float, default=1, help="multiplies every size, for a quick look")
parser.add_argument("--rounds", type=int, default=3, help="each row shows the median of this many rounds")
parser.add_argument(
    "--against",
    metavar="COMMIT",
    help="compares the working tree with this commit instead of the peers; "
    f"runs {', '.join(ONLY_BY_NAME)} only if they are named",
)
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"there is no benchmark {unknown.pop()}")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, scale {arguments.scale:g}\n")
if arguments.against:
    names = arguments.names or [name for name in BENCHMARKS if name not in ONLY_BY_NAME]
    compare(arguments.against, [BENCHMARKS[name] for name in names], arguments.scale, arguments.rounds)
else:
    print_ratios(arguments.names or [name for name in BENCHMARKS if name != "soak"], arguments.scale, arguments.rounds)
