"""Tracks whether the database is down, and logs that without flooding the log."""

import time

import asyncpg
import structlog

from assetd.model.errors import Unavailable

log = structlog.get_logger()

LONGEST_PAUSE = 2
"""Seconds between two tries during an outage, at most."""

# By SQLSTATE: credentials, database, schema, table, privilege. At the start they are mistakes. Later on, someone has
# taken away what worked, and may put it back.
_REVOKED = ("28", "3D", "3F", "42P01", "42501")


class Outage:
    def __init__(self) -> None:
        self.since: float | None = None
        """When the database went down, on the monotonic clock. None while it is up."""
        self._last_failure = 0.0
        self._next_warning = 0.0
        self._revoked: set[str] = set()

    def failed(self, error: Exception) -> Unavailable:
        """Notes a failure, and returns the error to raise for it."""
        self._last_failure = time.monotonic()
        self.since = self.since or self._last_failure
        # Of a connection that the server ended, asyncpg may only say that it "cannot switch to state 12".
        lost = type(error) is asyncpg.InternalClientError or "connection is closed" in str(error)
        cause = "the connection was lost" if lost else str(error) or "it did not answer in time"
        return Unavailable(f"the database is unavailable: {cause}")

    def succeeded(self) -> None:
        """Ends the outage once nothing has failed for a while. A read-only or full server still answers sometimes."""
        if self.since is not None and time.monotonic() > self._last_failure + LONGEST_PAUSE + 0.5:
            if self._next_warning:
                log.info("database.available", downSeconds=round(self._last_failure - self.since, 1))
            self.since, self._next_warning, self._revoked = None, 0.0, set()

    def is_revoked_access(self, error: Exception) -> bool:
        """Whether a login, a table or a privilege is gone. Only a person can mend that, so it is logged at once."""
        state = str(getattr(error, "sqlstate", ""))
        if state.startswith(_REVOKED) and state not in self._revoked:
            self._revoked.add(state)
            self._next_warning = min(self._next_warning, time.monotonic())
        return state.startswith(_REVOKED)

    def warn(self, error: Unavailable) -> None:
        """Logs the outage, at most once a minute."""
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + 60
            log.warning("database.unavailable", error=str(error))
