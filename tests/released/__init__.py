"""Snapshots of the releases, and the code that makes and reads them. `scripts/snapshot` makes one."""
