"""Decides which outputs a RUNNING of a streaming job writes."""

from collections.abc import Set
from datetime import datetime, timedelta

from pydantic import BaseModel

_MOST_SPANS = 8
_BEATS_OF_A_BATCH = 2


class Stream(BaseModel):
    seen: list[tuple[datetime, datetime]] = []
    """The spans of time whose RUNNING events have come. With only the latest, one wrong time would end the stream."""
    written: dict[str, datetime] = {}
    ahead: datetime | None = None
    """The time of the write that an older event last came after. Either of the two may be the wrong one."""
    beats: int = 0
    last_beat: datetime | None = None

    def is_new(self, time: datetime, interval: timedelta) -> bool:
        """Neither a repeat, nor overtaken by an event less than an interval newer."""
        return not any(first - time < interval and time <= last for first, last in self.seen)

    def is_periodic(self, time: datetime, interval: timedelta) -> bool:
        """Counts a RUNNING. A micro-batch has them at its start and its end, and a stream in interval upon interval."""
        if self.is_new(time, interval) and (not self.last_beat or abs(time - self.last_beat) >= interval):
            self.beats, self.last_beat = self.beats + 1, time
        return self.beats > _BEATS_OF_A_BATCH

    def advance(self, time: datetime, outputs: Set[str], interval: timedelta) -> set[str]:
        """Notes a RUNNING, and gives the outputs that it writes: the new ones, and those whose interval is over."""
        due = set(outputs - self.written.keys())
        if self.is_new(time, interval):
            if not self.ahead or abs(time - self.ahead) >= interval:
                due.update(asset_id for asset_id in outputs - due if abs(time - self.written[asset_id]) >= interval)
            self._see(time)
        if later := [written for asset_id, written in self.written.items() if asset_id in due and written > time]:
            self.ahead = max(later)
        self.written |= dict.fromkeys(due, time)
        return due

    def _see(self, time: datetime) -> None:
        """Past the limit it closes the smallest gap, but none beside this time: the stream goes on from there."""
        spans = self.seen = sorted([*self.seen, (time, time)])
        if len(spans) > _MOST_SPANS:
            gaps = [n for n in range(len(spans) - 1) if time not in (spans[n][1], spans[n + 1][0])]
            n = min(gaps, key=lambda n: spans[n + 1][0] - spans[n][1])
            spans[n : n + 2] = [(spans[n][0], spans[n + 1][1])]
