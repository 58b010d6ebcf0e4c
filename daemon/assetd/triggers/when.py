"""Evaluates a trigger's `when` for the loops and the commands, none of which a faulty expression may stop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from assetd.config.secrets import Secrets
from assetd.expressions import Scope
from assetd.flows.flow import Flow
from assetd.flows.store import FlowStore
from assetd.flows.triggers import Trigger
from assetd.model.errors import AssetdError, Unavailable
from assetd.model.executions import NewExecution
from assetd.model.states import State
from assetd.model.values import Json
from assetd.runner.variables import flow_scope
from assetd.storage.database import Database
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import Declined, Match, trigger_variables

WHEN_FAILED = "`when` cannot be evaluated"
_LONGEST_ERROR = 2000


class Verdict(NamedTuple):
    allows: bool
    error: str | None = None
    """Why `when` cannot be evaluated. It then allows nothing."""

    @property
    def reason(self) -> str:
        return self.error or "`when` is false"

    def applied_to(self, execution: NewExecution) -> NewExecution | None:
        """What the trigger creates: this execution, none, or if `when` has failed this one as FAILED."""
        if self.error:
            return replace(execution, state=State.FAILED, error=self.error)
        return execution if self.allows else None


@dataclass
class Conditions:
    """Evaluates `when` with the variables and functions of the trigger's flow."""

    db: Database
    flows: FlowStore

    async def _flow(self, key: str, revision: int) -> Flow:
        """Revision 0 is the flow as its file has it, for a command that only reads."""
        in_files = self.flows.preview.loaded if self.flows.preview and not revision else ()
        return next((one.flow for one in in_files if one.flow.key == key), None) or await self.flows.revision(
            key, revision
        )

    async def verdict(self, flow: str, revision: int, trigger: Trigger, variables: Json) -> Verdict:
        if not trigger.has_when:
            return Verdict(True)
        secrets = Secrets()
        try:
            own = flow_scope(self.db, await self._flow(flow, revision), revision, secrets)
            return Verdict(await trigger.allows(Scope({**own.variables, "trigger": variables}, own.functions)))
        except Unavailable:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, AssetdError | ValueError) else f"{type(error).__name__}: {error}"
            return Verdict(False, secrets.mask_error(f"{WHEN_FAILED}: {cause}")[:_LONGEST_ERROR])

    async def of_event(self, loaded: LoadedTrigger, asset: Json, partitions: Sequence[str]) -> dict[str, Verdict]:
        """For each partition, the verdict on the variables that this event alone would give its execution."""
        trigger = loaded.trigger
        return {
            name: await self.verdict(
                loaded.flow, loaded.revision, trigger, trigger_variables([asset], trigger.partition(name))
            )
            for name in partitions
        }

    async def declined(self, matches: Iterable[Match]) -> Declined:
        declined: Declined = {}
        for loaded, event, partitions in matches:
            if loaded.trigger.has_when:
                verdicts = await self.of_event(loaded, event.variable(), partitions)
                declined[loaded, event.position] = {name: one.error for name, one in verdicts.items() if not one.allows}
        return declined
