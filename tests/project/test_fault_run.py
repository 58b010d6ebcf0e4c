import shutil

import pytest

from faults import CLIENT_TIMEOUT, FAULTS, fault_run


@pytest.mark.timeout(CLIENT_TIMEOUT)
@pytest.mark.slow
def test_through_each_kind_of_fault_every_report_runs_once_is_in_one_file_and_reaches_the_sink(tmp_path):
    result = fault_run(tmp_path, reports=900, faults=len(FAULTS), seed=1)

    assert result["violations"] == {}
    assert result["acknowledged"] == result["executions"] == result["linesInFiles"] == 900
    if shutil.which("weed"):
        assert result["s3"]["linesInObjects"] == 900
        assert result["s3"]["executionsForVersions"] >= 20
