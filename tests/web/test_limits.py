"""What the listener refuses, and that it acknowledges only what is committed."""

import gzip
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import asyncpg
import pytest

from support.api import ASSETS, LINEAGE, REPORTS, event, listen
from support.postgres import Sql
from support.site import ROOT, on_events, report, table
from support.waiting import wait_for

GZIP = {"Content-Encoding": "gzip"}
MIB = 2**20


def begin(api, length, body=b""):
    """A request whose body is yet to come."""
    connection = socket.create_connection(api.address, timeout=60)
    head = f"POST {REPORTS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def peak_memory(daemon):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) * 1024


def test_oversized_nested_and_over_compressed_bodies_are_refused_by_name_in_bounded_memory(site):
    api = listen(site)
    small, before = gzip.compress(json.dumps(report("a")).encode()), peak_memory(api.daemon)

    with begin(api, 33 * MIB) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    bomb = gzip.compress(bytes(256 * MIB), 1)
    assert "limits.httpBodySize" in api.post(LINEAGE, bomb, headers=GZIP, status=413)["detail"]
    tiny_values = gzip.compress(b"[" + b"[]," * 8 * MIB + b"[]]", 1)
    for path in (REPORTS, LINEAGE, f"{LINEAGE}/batch"):
        assert "JSON values" in api.post(path, tiny_values, headers=GZIP, status=413)["detail"]
    assert len(api.post(LINEAGE, event("START", inputs=[1] * 10_001))["warnings"]) == 21
    large = table("a", text="x" * MIB)
    for path, body in ((REPORTS, report(large)), (REPORTS, [report(large)]), (ASSETS, large)):
        assert "limits.reportSize" in api.post(path, body, status=413)["detail"]
    nested = json.loads("[" * 40 + "]" * 40)
    assert "limits.metadataDepth" in api.post(REPORTS, report(table("a", deep=nested)), status=400)["detail"]
    for kind in ("application/json", "application/yaml"):
        api.post(REPORTS, b"[" * 2000 + b"]" * 2000, headers={"Content-Type": kind}, status=400)
    for broken in (b"plain", small[:-4], small + b"more"):
        assert "gzip" in api.post(REPORTS, broken, headers=GZIP, status=400)["detail"]
    api.post(REPORTS, small, headers={"Content-Encoding": "br"}, status=415)
    with socket.create_connection(api.address, timeout=60) as connection:
        connection.sendall(b"not HTTP\r\n\r\n")
        assert connection.recv(12).endswith(b" 400")

    assert site.events() == []
    assert peak_memory(api.daemon) - before < 200 * MIB
    assert api.post(REPORTS, small, headers=GZIP)["position"] == 1
    assert "Traceback" not in api.daemon.output()


def test_overload_gets_503_until_the_slow_clients_that_cause_it_are_cut_off(site):
    site.configure(limits={"httpBodySize": 1000})
    api = listen(site)
    with ExitStack() as stack:
        mute = stack.enter_context(socket.create_connection(api.address, timeout=60))
        mute.sendall(b"POST / HTTP/1.1\r\nHost: loc")
        slow = [stack.enter_context(begin(api, 1000, b" " * 999)) for _ in range(2)]
        api.get("/healthz")  # By its answer, what was sent before has been read. A report would compete for the room.

        wait_for(lambda: api("POST", REPORTS, report(), status=None).status == 503)
        assert api("POST", LINEAGE, event("START"), status=503).headers["Retry-After"] == "1"
        assert api.get("/healthz") == {"status": "alive"}

        assert [connection.recv(12) for connection in slow] == [b"HTTP/1.1 408"] * 2
        assert mute.recv(1) == b""
        api.post(REPORTS, report("a"))

        for _ in range(512):
            stack.enter_context(begin(api, 1000))
        wait_for(lambda: api("POST", REPORTS, report(), status=None).status == 503)
    wait_for(lambda: api("POST", REPORTS, report(), status=None).status == 200)
    assert "Traceback" not in api.daemon.output()


def test_a_connection_past_the_768th_gets_503_until_others_close(site):
    api = listen(site)

    def ask(stack):
        connection = stack.enter_context(socket.create_connection(api.address, timeout=60))
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return connection.recv(12)

    def is_served():
        with ExitStack() as stack, suppress(ConnectionError):
            return ask(stack) == b"HTTP/1.1 200"

    with ExitStack() as stack:
        assert {ask(stack) for _ in range(768)} == {b"HTTP/1.1 200"}
        assert stack.enter_context(socket.create_connection(api.address, timeout=60)).recv(12) == b"HTTP/1.1 503"
    wait_for(is_served)


@pytest.mark.parametrize(("path", "body"), [(REPORTS, report("a")), (LINEAGE, event("COMPLETE", outputs=["a"]))])
def test_the_answer_waits_for_the_commit_and_is_503_if_that_fails(site, path, body):
    api = listen(site)
    waiting = """
        SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'
    """
    site.sql.script("""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(5); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON assetd.assets INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION hold();
        SELECT pg_advisory_lock(5);
    """)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(api, "POST", path, body, {"Prefer": "wait=100"}, status=None)
        for _ in range(2 if path == LINEAGE else 1):  # An event is tried once more.
            site.sql("SELECT pg_terminate_backend($1, 5000)", wait_for(lambda: site.sql.value(waiting)))
        assert answer.result().status == 503
    assert site.events() == []

    site.sql("SELECT pg_advisory_unlock(5)")
    assert api.post(path, body)["position"] == 1


def test_a_sql_role_with_the_documented_grant_commits_an_event_with_its_table_and_can_do_nothing_else(site):
    manual = (ROOT / "docs/integrations.md").read_text()
    role = f"loader_{site.database.rpartition('/')[2]}"
    grant, load = (block.replace("loader", role) for block in re.findall(r"```sql\n(.*?)```", manual, re.DOTALL))
    site.sql.script(f"CREATE ROLE {role} LOGIN; CREATE TABLE orders (id int); GRANT ALL ON orders TO {role}; {grant}")
    flow = site.flow("mart", triggers=[on_events(assetId="shop.orders")])
    site.daemon()

    with Sql(site.database.replace("//postgres@", f"//{role}@")) as loader:
        loader.script(load.replace("COMMIT", "ROLLBACK"))
        loader.script(load)
        relations = site.sql(
            "SELECT relname FROM pg_class WHERE relnamespace = 'assetd'::regnamespace AND relkind = 'r'"
        )
        for row in relations:
            for statement in ("TABLE {}", "DELETE FROM {}", "INSERT INTO {} DEFAULT VALUES"):
                with pytest.raises(asyncpg.InsufficientPrivilegeError):
                    loader(statement.format(f"assetd.{row['relname']}"))
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            loader("CREATE TABLE assetd.mine ()")
        callable_ones = loader("""
            SELECT proname FROM pg_proc
            WHERE pronamespace = 'assetd'::regnamespace AND has_function_privilege(oid, 'EXECUTE')
        """)
    site.settle()

    assert callable_ones == [{"proname": "report"}]
    assert len(site.executions(flow)) == site.sql.value("SELECT count(*) FROM orders") == 1
