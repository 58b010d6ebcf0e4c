"""Compares the working tree with another commit. Today's benchmarks drive both, so only assetd differs."""

import os
import statistics
import subprocess
import sys
import tempfile

from bench.rig import measure

TOLERANCE = 0.10


def compare(commit, benchmarks, scale, rounds):
    """Prints a Markdown table. The two take turns at going first, so that a machine's drift favours neither."""
    with tempfile.TemporaryDirectory() as tree:
        old, new = _install(commit, tree), sys.executable
        print(f"| Work | {commit} | Working tree | Change | Range | Within {TOLERANCE:.0%} |")
        print("|---|---|---|---|---|---|", flush=True)
        for benchmark in benchmarks:
            results = {old: [], new: []}
            for number in range(rounds):
                for python in (new, old) if number % 2 else (old, new):
                    results[python].append(measure(benchmark, scale, python, baselines=False))
            for before, after in zip(zip(*results[old], strict=True), zip(*results[new], strict=True), strict=True):
                print(_line(before, after), flush=True)


def _install(commit, tree):
    """Unpacks the commit into a directory, installs it there with its own dependencies, and returns its Python."""
    archive = subprocess.run(["git", "archive", commit], stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"scripts/bench: cannot read the commit {commit}")
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    subprocess.run([f"{tree}/scripts/bootstrap"], env=os.environ | {"PYTHON": sys.executable}, check=True)
    return f"{tree}/.venv/bin/python"


def _line(before, after):
    """One line of the table, from the rows that each round gave for the commit and for the working tree."""
    sign = 1 if after[0].at_least else -1
    gains = [sign * (new.figure / old.figure - 1) for old, new in zip(before, after, strict=True)]
    gain = statistics.median(gains)
    spread = f"{_in_words(min(gains))} to {_in_words(max(gains))}"
    verdict = "yes" if gain >= -TOLERANCE else "**no**"
    return f"| {after[0].work} | {_median(before)} | {_median(after)} | {_in_words(gain)} | {spread} | {verdict} |"


def _median(rows):
    return sorted(rows, key=lambda row: row.figure)[len(rows) // 2].ours


def _in_words(gain):
    return f"{abs(gain):.1%} {'worse' if gain < 0 else 'better'}"
