"""What the import contracts cannot see: only `storage` runs statements."""

import re

from assetd.storage.queries import Queries, Transaction
from support.site import ROOT

METHODS = {name for name in (*vars(Queries), *vars(Transaction)) if not name.startswith("_")} - {"in_thread"}
RUNS_A_STATEMENT = re.compile(rf"(db|tx)\.({'|'.join(METHODS)})\b")


def test_no_statement_is_run_outside_storage():
    files = [file for file in ROOT.glob("daemon/assetd/**/*.py") if RUNS_A_STATEMENT.search(file.read_text())]

    assert {file.parent.name for file in files} == {"storage"}
