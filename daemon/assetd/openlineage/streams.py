"""Decides which outputs a RUNNING of a streaming job writes."""

from collections.abc import Set
from datetime import datetime, timedelta

from pydantic import BaseModel

_MOST_SPANS = 8
_MOST_BEATS_OF_A_BATCH = 2


class Stream(BaseModel):
    """What the RUNNING events of a streaming job have written, and when. It is stored as part of a Run."""

    seen: list[tuple[datetime, datetime]] = []
    """The spans of time whose RUNNING events have come. If only the latest were kept, a wrong one would end writes."""
    written: dict[str, datetime] = {}
    """When each output was last written."""
    ahead: datetime | None = None
    """The time of the last write that was followed by an older event. Either of the two times may be wrong."""
    beats: int = 0
    """How many RUNNING events have come at least an interval apart."""
    last_beat: datetime | None = None

    def is_new(self, time: datetime, interval: timedelta) -> bool:
        """Whether a RUNNING is neither a duplicate, nor overtaken by an event less than an interval newer."""
        return not any(first - time < interval and time <= last for first, last in self.seen)

    def is_periodic(self, time: datetime, interval: timedelta) -> bool:
        """Counts a RUNNING, and says whether so many have come that this is a stream and not a micro-batch.

        A micro-batch sends them only at its start and its end. A stream sends them interval after interval.
        """
        if self.is_new(time, interval) and (not self.last_beat or abs(time - self.last_beat) >= interval):
            self.beats, self.last_beat = self.beats + 1, time
        return self.beats > _MOST_BEATS_OF_A_BATCH

    def advance(self, time: datetime, outputs: Set[str], interval: timedelta) -> set[str]:
        """Notes a RUNNING, and gives the outputs that it writes: the new ones, and those whose interval is over."""
        due = set(outputs - self.written.keys())
        if self.is_new(time, interval):
            if not self.ahead or abs(time - self.ahead) >= interval:
                due.update(asset_id for asset_id in outputs - due if abs(time - self.written[asset_id]) >= interval)
            self._add_to_seen(time)
        if later := [written for asset_id, written in self.written.items() if asset_id in due and written > time]:
            self.ahead = max(later)
        self.written |= dict.fromkeys(due, time)
        return due

    def _add_to_seen(self, time: datetime) -> None:
        """Adds a time to `seen`, and joins the two closest spans if there are then too many.

        It closes no gap beside this time, because the stream goes on from there.
        """
        spans = self.seen = sorted([*self.seen, (time, time)])
        if len(spans) > _MOST_SPANS:
            gaps = [n for n in range(len(spans) - 1) if time not in (spans[n][1], spans[n + 1][0])]
            n = min(gaps, key=lambda n: spans[n + 1][0] - spans[n][1])
            spans[n : n + 2] = [(spans[n][0], spans[n + 1][1])]
