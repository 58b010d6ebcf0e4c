"""A test of the quick tier cannot reach PostgreSQL or run assetd."""

import subprocess
import sys

import pytest

from support.postgres import Sql
from support.site import Site
from support.waiting import free_port


def test_a_quick_test_fails_if_it_connects_to_postgresql(tmp_path):
    url = f"postgresql://postgres@127.0.0.1:{free_port()}/none"
    for connect in (Sql, Site(tmp_path, url).connect):
        with pytest.raises(pytest.fail.Exception, match="a quick test may not"):
            connect(url)


@pytest.mark.parametrize("command", [[sys.executable, "-m", "assetd"], ["initdb"]], ids=["assetd", "initdb"])
def test_a_quick_test_fails_if_it_starts_assetd_or_a_server(command):
    with pytest.raises(pytest.fail.Exception, match="a quick test may not"):
        subprocess.run([*command, "--version"])
