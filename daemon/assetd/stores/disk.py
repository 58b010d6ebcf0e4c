"""Makes what is written to a directory last."""

import os
from pathlib import Path


def sync_to_disk(path: Path) -> None:
    """Makes a file, or the names in a directory, outlast a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
