import random
import socket
import time
from contextlib import suppress
from pathlib import Path

_claims = []


def wait_for(condition, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.03)
    return value


def free_port():
    """A port that stays free: the kernel hands out only higher ones, and other test processes see the claim on it."""
    _claims.append(claim := socket.socket(socket.AF_UNIX))
    for port in random.sample(range(20000, 32768), 1000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            claim.bind(f"\0assetd-test-port-{port}")
            return port
    raise AssertionError("no port is free")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
