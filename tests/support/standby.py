from contextlib import ExitStack

from support.postgres import Postgres, Sql
from support.waiting import wait_for

_SETTINGS = (
    "synchronous_standby_names = '*'",
    "wal_retrieve_retry_interval = 100ms",
    # pg_rewind needs the hints and the log since the last checkpoint. It copies all of the log that there is.
    "wal_log_hints = on",
    "wal_keep_size = 96MB",
    "wal_recycle = off",
)


def url_of(ports, database):
    """As the manual has it for a failover."""
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://postgres@{hosts}/{database}?target_session_attrs=read-write"


class Pair:
    """A primary and its synchronous standby. No commit is answered while the primary is without one."""

    def __init__(self, durable=False, settings=()):
        with ExitStack() as stack:
            self.primary = stack.enter_context(Postgres(durable, (*_SETTINGS, *settings)))
            self.standby = stack.enter_context(Postgres(standby_of=self.primary))
            self.ports = (self.primary.port, self.standby.port)
            self._database = self.primary.create()
            self.url = self.url_through(self.ports)
            self._stack = stack.pop_all()

    def url_through(self, ports):
        return url_of(ports, self._database)

    def cut_off_standby(self):
        """From now on, commits reach only the primary's disk, and wait."""
        with Sql(self.primary.url()) as primary, Sql(self.standby.url()) as standby:
            primary("CHECKPOINT")  # The primary will be rewound to here.
            position = primary.value("SELECT pg_current_wal_flush_lsn()")
            has_it = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= $1"
            wait_for(lambda: primary(has_it, position), 300)
            standby("ALTER SYSTEM SET primary_conninfo = ''")
            standby("SELECT pg_reload_conf()")
            wait_for(lambda: not standby("TABLE pg_stat_wal_receiver"))

    def end_waits(self):
        """Ends the sessions whose commits wait, and counts them. Others then see what the standby does not have."""
        with Sql(self.primary.url()) as sql:
            return len(sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))

    def fail_over(self):
        """Kills the primary and promotes the standby that was cut off. The old primary becomes the new standby."""
        self.primary.crash()
        self.primary, self.standby = self.standby, self.primary
        with Sql(self.primary.url()) as sql:
            assert sql.value("SELECT pg_promote(wait_seconds => 300)")
            sql("CHECKPOINT")  # Only then does pg_rewind see the new timeline.
        self.standby.follow(self.primary)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stack.close()
