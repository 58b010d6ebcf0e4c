"""The parameters of PostgreSQL URLs: libpq's in the config's `database`, and JDBC's in a task's `url`."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

import pytest

from assetd.model.errors import BadInput
from assetd.storage.connection import arguments, connect
from support.postgres import Postgres, Sql, run
from support.site import task
from support.waiting import free_port, wait_for

ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def site(module_site):
    with module_site.serving():
        yield module_site


@pytest.fixture(scope="module")
def hosted():
    """A server with a certificate of its own for 127.0.0.1, in the file `certificate`."""
    with Postgres() as server:
        server.certificate = server.home / "data/server.crt"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
        command += " -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
        subprocess.run(command.split(), cwd=server.home / "data", check=True, capture_output=True, **server.as_server)
        with Sql(server.url()) as sql:
            sql("ALTER SYSTEM SET ssl = on")
            sql("SELECT pg_reload_conf()")
        wait_for(lambda: value(server.url(), ENCRYPTED))
        yield server


@pytest.fixture(params=["direct", "refusing pooler", "ignoring pooler"])
def warehouse(request, postgres):
    """A database with the schemas `sales` and `My Mart`, and its JDBC URL: direct, or through PgBouncer."""
    name = postgres.create()
    with Sql(postgres.url(name)) as sql:
        sql.script('CREATE SCHEMA sales; CREATE SCHEMA "My Mart"')
        if request.param == "direct":
            yield sql, f"jdbc:postgresql://127.0.0.1:{postgres.port}/{name}"
            return
        if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
            pytest.skip("PgBouncer is not installed: apt install pgbouncer")
        port, settings, users = free_port(), postgres.home / f"{name}.ini", postgres.home / f"{name}.txt"
        ignored = "search_path,default_transaction_read_only" if request.param == "ignoring pooler" else ""
        users.write_text('"postgres" ""\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {users}\nignore_startup_parameters = {ignored}\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        with subprocess.Popen([program, "-q", settings], cwd="/", **postgres.as_server) as process:
            try:
                wait_for(lambda: listens(port))
                yield sql, f"jdbc:postgresql://127.0.0.1:{port}/{name}"
            finally:
                process.kill()


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def value(url, query):
    connection = run(connect(url))
    try:
        return run(connection.fetchval(query))
    finally:
        run(connection.close())


def query(id, url, sql, type="Query", **more):
    properties = {"url": url, "username": "postgres", "sql": sql, "fetchType": "FETCH_ONE", "allowFailure": True}
    return task(id, f"jdbc.postgresql.{type}", **properties | more)


def test_a_url_as_a_hosted_database_prints_it_works_and_says_how_the_server_is_verified(hosted, new_site):
    options = "sslmode=require&channel_binding=require&connect_timeout=15&keepalives=1&keepalives_idle=30"
    site = new_site(f"{hosted.url(hosted.create())}?{options}")

    refused = site.cli("asset", "list", status=2).stderr.splitlines()[-1]
    assert all(text in refused for text in ("certificate is not trusted", "sslrootcert", "channel_binding"))

    site.env["SSL_CERT_FILE"] = str(hosted.certificate)
    assert site.cli("asset", "list").stderr.count("channel_binding=require is not supported") == 1


@pytest.mark.parametrize("options", ["sslrootcert=system", "sslmode=verify-full", "sslmode=require&sslrootcert=system"])
@pytest.mark.slow
def test_the_systems_authorities_verify_the_certificate_and_the_host_name(hosted, monkeypatch, options):
    with pytest.raises(BadInput, match="certificate is not trusted: self"):
        value(f"{hosted.url('template1')}?{options}", ENCRYPTED)
    monkeypatch.setenv("SSL_CERT_FILE", str(hosted.certificate))
    assert value(f"{hosted.url()}?{options}", ENCRYPTED)
    with pytest.raises(BadInput, match="Hostname mismatch"):
        value(f"{hosted.url().replace('127.0.0.1', 'localhost')}?{options}", ENCRYPTED)


def test_timeouts_and_keepalives_reach_the_socket_and_settings_the_server(postgres):
    options = "connect_timeout=3&keepalives_idle=31&keepalives_interval=7&keepalives_count=4&tcp_user_timeout=9000"
    options += "&channel_binding=prefer&gssencmode=disable&sslsni=1&pgbouncer=true&options=-c%20work_mem%3D5MB"
    url = f"{postgres.url()}?{options}"
    connection = run(connect(url))
    connected = connection._transport.get_extra_info("socket")
    numbers = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT)

    assert [connected.getsockopt(socket.IPPROTO_TCP, number) for number in numbers] == [31, 7, 4, 9000]
    assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert (arguments(url)["timeout"], run(connection.fetchval("SHOW work_mem"))) == (3, "5MB")
    run(connection.close())


@pytest.mark.parametrize(
    ("options", "cause"),
    {
        "gssencmode=require": "gssencmode=require is not supported",
        "require_auth=scram-sha-256": "require_auth=scram-sha-256 is not supported",
        "sslmode=disable&channel_binding=require": "channel_binding=require contradicts",
        "channel_binding=required": "channel_binding=required is not valid",
        "sslmode=verify-full&sslrootcert=/no/such.crt": "sslrootcert: there is no file /no/such.crt",
        "sslmode=verify": "`sslmode` parameter must be one of",
        "target_session_attrs=z": "target_session_attrs=z is not valid. Use any or read-write",
        "connect_timeout=5s": "connect_timeout=5s is not valid",
    }.items(),
)
def test_an_option_that_cannot_be_honoured_is_refused_by_its_name(postgres, options, cause):
    with pytest.raises(BadInput, match=f"^database: {cause}"):
        run(connect(f"{postgres.url()}?{options}"))


def test_a_task_takes_the_parameters_of_jdbc(site, postgres):
    url = f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres"
    options = "connectTimeout=10&socketTimeout=30&prepareThreshold=0&tcpKeepAlive=true&channelBinding=prefer"
    options += "&loginTimeout=0&reWriteBatchedInserts=true&targetServerType=primary&ApplicationName=mart"
    options += "&ssl=0&tcp_user_timeout=10s"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = site.play(
            query("common", f"{url}?{options}", "SHOW application_name"),
            query("slow", f"{url}?socketTimeout=1", "SELECT pg_sleep(600)"),
            query("silent", f"jdbc:postgresql://127.0.0.1:{silent.getsockname()[1]}/a?connectTimeout=1", "SELECT"),
            query("java", f"{url}?sslfactory=com.acme.Pinned", "SELECT"),
            query("bare", f"{url}?ssl", "SELECT 1"),
        )
    assert done.errors.pop("common") is None
    assert done.outputs["common"]["row"] == {"application_name": "mart"}
    causes = {"slow": "within socketTimeout", "silent": "within connectTimeout", "java": "url: sslfactory"}
    for name, cause in (causes | {"bare": "rejected SSL"}).items():
        assert cause in done.errors[name]


def test_a_task_that_requires_channel_binding_verifies_the_server_and_says_so(site, hosted):
    url = f"jdbc:postgresql://127.0.0.1:{hosted.port}/postgres?"
    done = site.play(
        query("known", f"{url}sslmode=require&channelBinding=require&sslrootcert={hosted.certificate}", ENCRYPTED),
        query("unknown", f"{url}sslmode=require&channelBinding=require", ENCRYPTED),
        query("trusting", f"{url}ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", ENCRYPTED),
    )
    assert "certificate is not trusted" in done.errors["unknown"]
    assert done.outputs["known"]["row"] == done.outputs["trusting"]["row"] == {"ssl": True}
    assert "channel_binding=require is not supported" in done.log[0]


def test_current_schema_and_read_only_hold_for_every_statement_and_for_no_other_client(site, warehouse):
    sql, url = warehouse
    sales = f"{url}?currentSchema=Sales,public"
    own_transactions = """
        CREATE TABLE c (); BEGIN; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; CREATE TABLE d (); COMMIT AND CHAIN;
        CREATE TABLE e (); SELECT count(*) FROM e; COMMIT; SELECT count(*) FROM a
    """
    done = site.play(
        query("one", sales, "CREATE TABLE a ()"),
        query("whole", f'{url}?currentSchema="My Mart"', "CREATE TABLE b (); SELECT count(*) FROM b", "Queries"),
        query("own", sales, own_transactions, "Queries"),
        query("reader", f"{url}?readOnly=true", "CREATE TABLE never ()"),
        query("other", url, "CREATE TABLE f ()"),
    )
    assert "read-only transaction" in done.errors.pop("reader")
    assert set(done.errors.values()) == {None}
    tables = sql("SELECT relname, schemaname FROM pg_stat_user_tables")
    expected = dict.fromkeys("acde", "sales") | {"b": "My Mart", "f": "public"}
    assert {row["relname"]: row["schemaname"] for row in tables} == expected
