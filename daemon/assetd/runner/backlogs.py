"""What a worker knows of the queue, and how it shares out its slots between the flows."""

import heapq
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple, Self

from assetd.config.settings import Config
from assetd.storage import claims
from assetd.storage.claims import Backlog, Seen, Share
from assetd.storage.queries import Queries


class Slots(NamedTuple):
    """How many executions a worker may run. Those past `shared` are spare, for flows that run nothing."""

    shared: int
    total: int

    @classmethod
    def of(cls, config: Config) -> Self:
        """A `workers` that the config gives is never exceeded, since it may be what the machine can bear."""
        workers = config.workers
        return cls(workers - workers // 8, workers if "workers" in config.model_fields_set else 2 * workers)


class Backlogs:
    """The flows that have something to claim. A look reads only what changed, so a flow that must wait costs nothing.

    This only says where to try. The claim decides, and a survey of the whole queue mends whatever is wrong here.
    """

    def __init__(self) -> None:
        self.by_flow: dict[str, Backlog] = {}
        """The flow whose turn is longest ago comes first."""
        self._new: dict[str, None] = {}
        """Those that have appeared since the last survey and have had no turn, oldest first."""
        self._new_go_first = False
        self._changed: set[str] = set()
        """Those that the next look reads again, since they have had a turn or an execution has ended."""
        self._seen: Seen | None = None
        self._wants_survey = False

    def survey_next(self) -> None:
        self._wants_survey = True

    def recheck(self, flow: str) -> None:
        """Has the next look read the flow again. One of its executions has ended, so its limit may allow another."""
        self._changed.add(flow)

    async def look(self, db: Queries, only: Sequence[str] | None = None) -> None:
        """Brings the backlogs up to date. With `only`, they hold none but those executions."""
        since = None if self._wants_survey or only is not None else self._seen
        changed = self._changed
        self._seen, self._wants_survey, self._changed = None, False, set()  # A look that fails is followed by a survey.
        # Any of them may have a backfill that was held back until now.
        known = [self.by_flow.get(flow, Backlog(flow))._replace(backfill=True) for flow in changed]
        self._seen, found = await claims.look(db, since, known, only)

        if since is None:
            self._new.clear()
        read_in_full = changed if since else set(self.by_flow)
        for flow in read_in_full - found.keys():
            self.by_flow.pop(flow, None)
            self._new.pop(flow, None)
        for flow, backlog in found.items():
            if flow not in self.by_flow:
                self._new[flow] = None
            elif flow not in read_in_full:
                backlog = _joined(self.by_flow[flow], backlog)
            self.by_flow[flow] = backlog

    def share_out(self, running: Counter[str], slots: Slots, at_once: int | None = None) -> list[Share]:
        """Says how many executions to claim of which flows, given how many of each are running here.

        A flow that runs nothing gets one slot, a spare one if need be. Free slots then go to the flows that hold the
        fewest. A backfill comes last, and gets at most half. It gives no more than `at_once` slots.
        """
        held = running.copy()
        ceiling, most = min(slots.total, running.total() + (at_once or slots.total)), slots.shared
        backfills = [flow for flow, backlog in self.by_flow.items() if backlog.backfill and not backlog.is_live]
        for flows, most_each in ((self._live_in_turn(ceiling), most), (backfills, (most + 1) // 2)):
            idle = [flow for flow in flows if flow not in held]
            held.update(idle[: max(0, ceiling - held.total())])
            _level(held, flows, min(ceiling, most) - held.total(), most_each)

        given = held - running
        overflowing = [flow for flow, backlog in self.by_flow.items() if backlog.overflows and flow not in given]
        return [self._give_turn(flow, given[flow]) for flow in [*given, *overflowing]]

    def has_room(self, new: Counter[str], running: Counter[str], slots: Slots) -> bool:
        """Whether each of these new executions can have a slot that is owed to no older one.

        While others wait, only a flow that runs nothing can, and one slot must be left for those others.
        """
        held = running + new
        if not self.by_flow and held.total() <= slots.shared:
            return True
        are_idle = all(held[flow] == 1 and flow not in self.by_flow for flow in new)
        return are_idle and held.total() + bool(self.by_flow) <= slots.total

    def _live_in_turn(self, count: int) -> list[str]:
        """The flows with live work, in the order in which they get slots.

        Those that have waited longest alternate with the newest, so that a quiet flow does not stand behind thousands.
        """
        newest, oldest = (
            islice((flow for flow in flows if self.by_flow[flow].is_live), count)
            for flows in (reversed(self._new), self.by_flow)
        )
        self._new_go_first = not self._new_go_first
        pairs = zip_longest(newest, oldest) if self._new_go_first else zip_longest(oldest, newest)
        return list(dict.fromkeys(filter(None, chain.from_iterable(pairs))))

    def _give_turn(self, flow: str, slots: int) -> Share:
        backlog = self.by_flow[flow] = self.by_flow.pop(flow)
        self._new.pop(flow, None)
        self._changed.add(flow)
        if backlog.is_live:
            return Share(flow, slots, backlog.due, backlog.seq)
        return Share(flow, slots, seq=0, backfill=True)


def _level(held: Counter[str], flows: Sequence[str], free: int, most: int) -> None:
    """Adds each free slot to the flow that then holds the fewest, unless that has `most`."""
    fewest = [(held[flow], turn, flow) for turn, flow in enumerate(flows)] if free > 0 else []
    heapq.heapify(fewest)
    while fewest and free and fewest[0][0] < most:
        count, turn, flow = fewest[0]
        held[flow], free = count + 1, free - 1
        heapq.heapreplace(fewest, (count + 1, turn, flow))


def _joined(known: Backlog, news: Backlog) -> Backlog:
    """A flow's backlog, with what has come since it was read."""
    return news._replace(
        due=min(filter(None, (known.due, news.due)), default=None),
        seq=min(filter(None, (known.seq, news.seq)), default=None),
        backfill=known.backfill or news.backfill,
    )
