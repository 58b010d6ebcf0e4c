"""Outside programs for the opt-in tests, each in a virtual environment of its own under .peers/."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.site import ROOT


def environment(name, *requirements) -> Path:
    """The bin directory of an environment with these arguments of `pip install`. Skips unless ASSETD_TEST_PEERS=1."""
    if os.environ.get("ASSETD_TEST_PEERS") != "1":
        pytest.skip(f"installs and runs {name}; set ASSETD_TEST_PEERS=1 to allow that")
    home = ROOT / ".peers" / name
    installed, wanted = home / "requirements.txt", "\n".join(requirements)
    home.parent.mkdir(exist_ok=True)
    with (home.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_text() != wanted:
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin/pip", "install", "-q", "--no-compile", *requirements], check=True)
            installed.write_text(wanted)
    return home / "bin"
