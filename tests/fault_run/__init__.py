"""The fault run, which `tests/faults.py` starts. `run.py` breaks things, and `verdict.py` counts afterwards."""
