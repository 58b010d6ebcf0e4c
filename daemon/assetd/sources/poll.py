"""One poll of a source: it lists the place a page at a time, and decides which objects are writes."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product

import anyio

from assetd.config.sources import Source
from assetd.model.errors import BadInput
from assetd.model.partitions import checked_key
from assetd.model.times import iso
from assetd.model.values import Json, dumps, is_storable
from assetd.runtime import Runtime
from assetd.sources.places import Bucket, Directory, Entry
from assetd.sources.writes import Write, Writer
from assetd.storage import sources
from assetd.storage.sources import Turn
from assetd.stores.failures import StoreError
from assetd.stores.pattern import Pattern, is_hidden_or_temporary

_LONGEST_NAME = 2000
_MOST_PROBLEMS_NAMED = 3


class Poll:
    def __init__(self, runtime: Runtime, source: Source, turn: Turn) -> None:
        self._db = runtime.db
        self._source = source
        self._turn = turn
        self._writer = Writer(runtime, source, turn)
        self._pattern = Pattern(source.pattern)
        self._markers = self._pattern.markers(source.complete_when) if source.complete_when else []
        self._partition_of = self._marked if self._markers else self._pattern.partition
        """The partition of a name that can be a write, and None for any other."""
        self._place = Directory(source, self._pattern) if source.is_directory else Bucket(source)
        self._rule = dumps([source.pattern, source.complete_when])
        self._unlisted = () if source.existing else tuple(turn.unlisted.get(self._rule, [""]))
        """The paths that no poll with this pattern has listed in full. The empty one is the whole place."""
        self._problems: list[str] = []
        self._problem_count = 0
        self._gaps: set[str] = set()
        """The paths that the current listing could not read in full."""
        self._listed_at = 0.0
        self._settles_at = 0.0

    @property
    def error(self) -> str | None:
        """What kept some objects from being reported."""
        more = self._problem_count - len(self._problems)
        return "; ".join([*self._problems, *([f"and {more:,} more"] if more else [])]) or None

    @property
    def unlisted(self) -> dict[str, list[str]]:
        """What is left for a later poll to list for the first time."""
        return {self._rule: list(self._unlisted)}

    async def run(self) -> None:
        """Lists the place. If files were too fresh, it waits for them to settle and lists it once more."""
        any_found = await self._list()
        if self._turn.is_census and any_found and not self._gaps:
            await sources.end_census(self._db, self._turn)
        if self._settles_at:
            left = min(self._settles_at - time.time(), self._source.quiet_time.total_seconds())
            await anyio.sleep(max(left, 0) + 0.05)
            await self._list()

    async def _list(self) -> bool:
        """Reports what is new, and says whether any object is there."""
        self._problems, self._problem_count, self._gaps, self._listed_at = [], 0, set(), time.time()
        any_found = False
        async for page in self._place.pages("", self._note_gap):
            matching = [one for one in page if self._partition_of(one.name) is not None]
            if entries := [one for one in matching if self._is_storable(one.name)]:
                any_found, names = True, [entry.name for entry in entries]
                if self._turn.is_census:
                    await self._writer.count_in_census(names)
                if changed := await sources.changed(self._db, self._turn, names, [one.version for one in entries]):
                    await self._report({entries[index]: is_known for index, is_known in changed.items()})
        self._unlisted = _in_both(self._unlisted, filter(is_storable, self._gaps))
        return any_found

    async def _report(self, changed: dict[Entry, bool]) -> None:
        """Reports these versions, each given with whether its name is known. Those that are no writes are stored."""
        no_writes, writes = [], []
        for entry in sorted(changed, key=lambda entry: (entry.arrived, entry.name)):
            try:
                if (not changed[entry] and self._was_there(entry)) or await self._is_folder(entry):
                    no_writes.append(entry)
                elif write := await self._write_of(entry):
                    writes.append(write)
            except (BadInput, StoreError) as error:
                self._note(f"{entry.name!r:.200} is not reported: {error}")
        if no_writes:
            await self._writer.remember(no_writes)
        await self._writer.write(writes)

    def _was_there(self, entry: Entry) -> bool:
        """Whether the object was there before the source was added.

        Only its time can tell, since a first poll may break off. Once its directory has been listed, no time counts.
        """
        began = self._turn.created
        if self._turn.number > 1 and not self._source.is_directory:
            began = began.replace(microsecond=0)  # S3 cuts times to the second. What came after a failure is not old.
        return entry.name.startswith(self._unlisted) and entry.arrived < began.timestamp()

    async def _is_folder(self, entry: Entry) -> bool:
        return not self._markers and await self._place.is_folder(entry)

    async def _write_of(self, entry: Entry) -> Write | None:
        """None if it is too early to report the object."""
        if partition := self._partition_of(entry.name) or "":
            checked_key(partition)
        if not self._has_settled(entry):
            return None
        metadata = self._place.address(entry.name) | {"size": entry.size, "etag": entry.etag}
        with suppress(ValueError, OverflowError, OSError):  # A file may claim any year.
            metadata["modified"] = iso(datetime.fromtimestamp(entry.modified, UTC))
        contents = await self._completed_by(entry) if self._markers else {}
        return None if contents is None else Write(entry, partition, metadata | contents)

    async def _completed_by(self, marker: Entry) -> Json | None:
        """Sums up the directory of a marker, or gives None while it is changing.

        It lists the directory anew, since the listing that found the marker may have passed by before the last files.
        """

        def on_gap(path: str, reason: str) -> None:
            if self._matters(path):
                raise StoreError(reason)

        directory, files, size, is_marked, is_quiet = marker.name.rpartition("/")[0], 0, 0, False, True
        async for page in self._place.pages(directory, on_gap):
            for entry in page:
                if entry.name == marker.name:
                    is_marked = entry.version == marker.version
                elif self._is_data(entry.name, directory) and not await self._place.is_folder(entry):
                    files, size, is_quiet = files + 1, size + entry.size, self._has_settled(entry) and is_quiet
                elif is_hidden_or_temporary(entry.name):  # rsync copies _SUCCESS first, then each file to such a name.
                    is_quiet = self._has_settled(entry) and is_quiet
        address = self._place.address(directory and f"{directory}/")
        return address | {"size": size, "files": files} if is_marked and is_quiet else None

    def _is_data(self, name: str, directory: str) -> bool:
        return name != directory and self._pattern.partition(name) is not None and self._marked(name) is None

    def _marked(self, name: str) -> str | None:
        """The partition that the name is a marker of, as `Pattern.partition` gives it."""
        if not name.endswith(self._source.complete_when or "/"):
            return None
        return next((found for marker in self._markers if (found := marker.partition(name)) is not None), None)

    def _has_settled(self, entry: Entry) -> bool:
        """Whether the file had been quiet for long enough when this listing began, and so when it was looked at."""
        settles_at = entry.arrived + self._source.quiet_time.total_seconds()
        if not self._source.is_directory or settles_at <= self._listed_at:
            return True
        self._settles_at = max(self._settles_at, settles_at)
        return False

    def _is_storable(self, name: str) -> bool:
        if (name.isascii() and len(name) <= _LONGEST_NAME) or (
            is_storable(name) and len(name.encode()) <= _LONGEST_NAME
        ):
            return True
        self._note(f"{name!r:.200} is not reported: a name must be UTF-8 of at most {_LONGEST_NAME:,} bytes")
        return False

    def _matters(self, path: str) -> bool:
        """Whether the pattern could match the path, or anything below it."""
        path = path.rstrip("/")
        return self._pattern.leads_into(path) or any(
            one.partition(path) is not None for one in (self._pattern, *self._markers)
        )

    def _note_gap(self, path: str, reason: str) -> None:
        if self._matters(path):
            self._gaps.add(path)
            self._note(reason)

    def _note(self, problem: str) -> None:
        if problem not in self._problems:
            self._problem_count += 1
            self._problems = sorted([*self._problems, problem])[:_MOST_PROBLEMS_NAMED]


def _in_both(paths: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    """Those paths of either group that lie at or below one of the other group."""
    pairs = (sorted(pair) for pair in product(paths, others))
    return tuple({inner for outer, inner in pairs if inner.startswith(outer)})
