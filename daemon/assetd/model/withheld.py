"""Takes what lies in other namespaces out of the messages that assetd itself has written for an execution.

Such a message is stored once, and travels on: into the log, the errors of parents, and the failures of assets.
"""

import re
from typing import overload

from assetd.model.actors import Actor
from assetd.model.runs import TaskRunRef
from assetd.model.values import Json

_CALLED_FLOW = re.compile(r"the (?:sub)?flow ([\w./-]+)(?= \(| is disabled|\Z)")
_BEFORE_ANY_NAMES = re.compile(
    r"(stopped a loop(?=: )|there is no flow '[^']*'|`when` cannot be evaluated"
    r"|the group (?:expired(?= after )|was dropped(?= by ))|the trigger was edited(?=[,.] )).*",
    re.DOTALL,
)
"""The words after which a message may name flows, assets and people of any namespace."""
_LOCK_OWNER = re.compile(r"(?<=is locked by ).+?(?= until \d|\Z)")


@overload
def told(actor: Actor, message: str) -> str: ...
@overload
def told(actor: Actor, message: None) -> None: ...
def told(actor: Actor, message: str | None) -> str | None:
    """The message as the actor may read it."""
    if actor.scope is None or not message:
        return message
    for called in _CALLED_FLOW.finditer(message):
        if not actor.sees(called[1].rpartition("/" if "/" in called[1] else ".")[0]):
            message = f"{message[: called.start()]}a subflow in another namespace did not succeed"
            break
    return _LOCK_OWNER.sub(lambda owner: actor.may_know(owner[0]), _BEFORE_ANY_NAMES.sub(r"\1", message))


def told_run(actor: Actor, run: TaskRunRef | None) -> Json | None:
    """A task run as the actor may read it, or None if it may not see the run."""
    if not (run and actor.sees(run.namespace)):
        return None
    shown = run.to_json() | {"errorMessage": told(actor, run.error)}
    has_outside_parent = run.within and run.execution_id not in run.within  # Its namespace is not on record.
    return shown | {"executionId": None} if has_outside_parent and actor.scope is not None else shown
