import json
import shutil
import subprocess
import sys

import pytest

from fault_run.nodes import TIMEOUT, has_commit
from fault_run.run import FAULTS, fault_run
from support.site import ROOT

FIRST_RELEASE = "850736c"
pytestmark = [pytest.mark.timeout(TIMEOUT), pytest.mark.slow]


def test_through_each_kind_of_fault_every_report_runs_once_is_in_one_file_and_reaches_the_sink(tmp_path):
    result = fault_run(tmp_path, reports=1100, faults=len(FAULTS), seed=1)

    assert result["violations"] == {}
    assert result["acknowledged"] == result["executions"] == result["executionsAfterEndings"] == 1100
    assert (result["linesInFiles"], result["days"], result["openLineageEvents"]) == (1100, 11, 88)
    if shutil.which("weed"):
        assert result["faults"].keys() == set(FAULTS)
        assert result["s3"]["linesInObjects"] == 1100
        assert result["s3"]["executionsForVersions"] >= 10


@pytest.mark.skipif(not has_commit(FIRST_RELEASE), reason=f"this clone lacks the commit {FIRST_RELEASE}")
def test_new_daemons_take_over_from_the_first_release_while_reports_and_faults_go_on():
    options = f"--reports 1000 --faults 2 --seed 1 --upgrade-from {FIRST_RELEASE}"
    done = subprocess.run([sys.executable, ROOT / "tests/faults.py", *options.split()], stdout=subprocess.PIPE)

    part, total = map(json.loads, done.stdout.split(b"\n", 1))
    assert (part["violations"], done.returncode) == ({}, 0)
    assert total["acknowledged"] == total["executions"] == total["linesInFiles"] == 1000
    assert total["upgrades"] == 1
    assert total["executionsOfOldRelease"] and total["executionsAfterEndings"]
