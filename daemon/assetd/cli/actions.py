"""The modules of `app`, as the commands name them: `call(executions.get, id=id)`.

A type checker sees the real ones. When the command runs, an action is only its name, so that a command which goes
to a server imports none of the daemon.
"""

from typing import TYPE_CHECKING

__all__ = [
    "assets",
    "catch_up",
    "events",
    "executions",
    "flows",
    "kv",
    "lineage",
    "mending",
    "parked",
    "readiness",
    "reports",
    "runs",
    "shipping",
    "starting",
    "status",
    "triggers",
]

if TYPE_CHECKING:
    from assetd.app import (
        assets,
        catch_up,
        events,
        executions,
        flows,
        kv,
        lineage,
        mending,
        parked,
        readiness,
        reports,
        runs,
        shipping,
        starting,
        status,
        triggers,
    )
else:

    class _Names:
        def __init__(self, module: str) -> None:
            self._module = module

        def __getattr__(self, name: str) -> str:
            return f"{self._module}.{name}"

    globals().update({module: _Names(module) for module in __all__})
