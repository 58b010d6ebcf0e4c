"""The fault run: sends numbered reports to three daemons while it breaks things, and then counts from the outside.

.venv/bin/python tests/faults.py --reports 100000 --faults 100 --parts 2 --at-once 2 --upgrade-from 850736c
"""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from multiprocessing import get_context
from multiprocessing.connection import wait
from pathlib import Path

from fault_run.nodes import has_commit
from fault_run.run import fault_run
from support.site import ROOT


def interrupt_once():
    """The first SIGINT or SIGTERM raises KeyboardInterrupt. A second would break off the stopping of the servers."""
    received = []

    def interrupt(number, frame):
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)


def part(results, reports, faults, seed, upgrade_from):
    """Runs in a process of its own, and sends its result. The daemons' logs stay if it fails."""
    interrupt_once()
    home = Path(tempfile.mkdtemp(prefix=f"assetd-faults-{seed}-"))
    try:
        result = fault_run(home, reports, faults, seed, upgrade_from)
    except KeyboardInterrupt:
        return shutil.rmtree(home)
    except Exception:
        result = {"violations": {"the part broke off": {"count": 1, "first": [traceback.format_exc()]}}}
    results.send({"seed": seed} | result | ({"logs": [str(home)]} if result["violations"] else {}))
    return None if result["violations"] else shutil.rmtree(home)


def results_of(parts, at_once):
    """Gives the result of each part as it ends."""
    processes, running = get_context("spawn"), {}
    try:
        while parts or running:
            while parts and len(running) < at_once:
                reader, writer = processes.Pipe(duplex=False)
                running[reader] = processes.Process(target=part, args=(writer, *parts.pop(0)))
                running[reader].start()
                writer.close()
            for reader in wait(running):
                try:
                    yield reader.recv()
                except EOFError:
                    yield {"violations": {"the part's process died": {"count": 1}}}
                running.pop(reader).join()
    finally:
        for process in running.values():
            process.terminate()
        for process in running.values():
            process.join()


def added(total, more):
    """Adds the numbers and joins the lists, at any depth."""
    if isinstance(more, dict):
        return (total or {}) | {key: added((total or {}).get(key), value) for key, value in more.items()}
    return more if total is None else total + more


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reports", type=int, default=100_000, help="in all parts together")
    parser.add_argument("--faults", type=int, default=100, help="in all parts together")
    parser.add_argument("--parts", type=int, default=1, help="each has its own servers, and the next seed")
    parser.add_argument("--at-once", type=int, default=1, help="how many parts run side by side")
    parser.add_argument("--upgrade-from", metavar="COMMIT", help="begin each part on daemons of the first release")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    if not 1 <= options.parts <= options.faults <= options.reports // 100 or options.at_once < 1:
        parser.error("give at least one part, a fault for each part, and 100 reports for each fault")
    if options.upgrade_from and not has_commit(options.upgrade_from):
        parser.error(f"this clone lacks the commit {options.upgrade_from}")
    print(f"Seed {options.seed}.", file=sys.stderr)
    os.environ["PATH"] += f":{ROOT}/.seaweedfs/bin"
    if not shutil.which("weed"):
        print("S3 is left out, since SeaweedFS is not installed. scripts/test installs it.", file=sys.stderr)

    def share(whole, index):
        return (whole + index) // options.parts

    parts = [
        (share(options.reports, index), share(options.faults, index), options.seed + index, options.upgrade_from)
        for index in range(options.parts)
    ]
    interrupt_once()
    total, began = {"parts": 0, "violations": {}}, time.monotonic()
    try:
        for result in results_of(parts, options.at_once):
            print(json.dumps(result), flush=True)
            total = added(total, {key: result[key] for key in result if key not in ("seed", "seconds")} | {"parts": 1})
    except KeyboardInterrupt:
        print("Interrupted. The totals are of the parts that had ended.", file=sys.stderr)
    print(json.dumps(total | {"seconds": round(time.monotonic() - began)}, indent=2))
    sys.exit(bool(total["violations"]) or total["parts"] < options.parts)


if __name__ == "__main__":
    main()
