import asyncio
import http.client
import json
import signal
import sys
import threading

import pytest
from aiohttp import web
from kestra import Kestra

from support.s3 import SECRET, WRITER
from support.shipping import positions, published, shipped, shipper, to_files
from support.site import report, table, task
from support.waiting import free_port, wait_for

WITHOUT_OBSTORE = "import sys; sys.modules['obstore'] = None; from assetd.cli.main import main; main()"
DYING_AT_THE_RENAME = (
    "import os; os.rename = lambda *_: os.kill(os.getpid(), 9); from assetd.cli.main import main; main()"
)


class Archive:
    """A bucket behind a gateway, in which `instead(pass_on)` may deal with a put."""

    def __init__(self, site, bucket, receiver):
        self.site, self.bucket = site, bucket
        self.url = f"{bucket.url}/lineage"
        self.options = bucket.options | {"endpoint": receiver.url}
        self.instead = None
        receiver.answer = lambda received: asyncio.to_thread(self._answer, received)

    def _answer(self, received):
        def pass_on():
            connection = http.client.HTTPConnection(self.bucket.server.endpoint.removeprefix("http://"))
            connection.request(received.method, received.path, received.body, dict(received.headers))
            with connection.getresponse() as answer:
                return web.Response(status=answer.status, headers=answer.getheaders(), body=answer.read())

        return self.instead(pass_on) if self.instead and received.method == "PUT" else pass_on()

    def flow(self, filters=None, **properties):
        exporter = to_files(**{"directory": self.url, "options": self.options} | properties)
        shipper(self.site, exporter, **filters or {})

    def interrupt(self, *, arrives):
        """Leaves the first object as a crash would, just before or just after its put."""
        self.instead = lambda pass_on: (arrives and pass_on(), 403)[1]
        self.site.cli("ship", status=1)
        self.instead = None

    def objects(self):
        """The positions in each."""
        return [positions(map(json.loads, self.bucket.get(key).splitlines())) for key in self.bucket.keys()]  # noqa: SIM118


@pytest.fixture
def archive(site, bucket, receiver):
    site.report(report("a"), report("b", taskId="other"), report("c"))
    archive = Archive(site, bucket, receiver)
    archive.flow()
    return archive


def ship(site):
    [run] = site.run("acme.ship")["taskRuns"]
    return run["outputs"]["outputs"]


def warnings(site):
    return [row["message"] for row in site.sql("TABLE assetd.logs") if row["level"] == "WARN"]


def offsets(site):
    return {name: entry["position"] for name, entry in site.sql.value("SELECT value FROM assetd.kv").items()}


def test_objects_have_the_names_and_the_bytes_of_files_and_need_only_the_right_to_write(site, bucket):
    options = bucket.options | WRITER
    shipper(
        site,
        to_files("s3", directory=f"{bucket.url}/a b/", options=options, maxLinesPerFile=2),
        to_files("ion", directory=f"{bucket.url}/ion", options=options, format="ION"),
        to_files(directory=(site.home / "state/a b").as_uri(), maxLinesPerFile=2),
    )
    site.report(*(report(f"t{n}") for n in range(3)))

    outputs = ship(site)

    keys, files = bucket.keys("a b/"), published(site, "a b")
    assert outputs["s3"]["uris"] == [f"{bucket.url}/{key}" for key in keys]
    assert outputs["files"]["uris"] == [file.as_uri() for file in files]
    assert [bucket.get(key) for key in keys] == [file.read_bytes() for file in files]
    assert [key.split("Z-")[1][:34] for key in keys] == [f"{a:015}-{b:015}-s3" for a, b in ((1, 2), (3, 3))]
    (site.home / "copy.ion").write_bytes(bucket.get(*bucket.keys("ion/")))
    assert positions(Kestra.read(site.home / "copy.ion")) == [1, 2, 3]


def test_an_object_ends_at_16_mib_whatever_max_lines_per_file_allows(site, bucket):
    shipper(site, to_files(directory=bucket.url, options=bucket.options, maxLinesPerFile=10**9))
    site.report(*(report(table(f"t{n}", text="x" * 200_000)) for n in range(150)))
    site.cli("ship")

    contents = [*map(bucket.get, bucket.keys())]
    assert max(map(len, contents)) < 25 * 2**20
    assert positions(map(json.loads, b"".join(contents).splitlines())) == list(range(1, 151))


@pytest.mark.parametrize("arrives", [False, True])
def test_an_interrupted_put_leaves_each_event_in_one_object_whatever_the_flow_says_by_then(site, archive, arrives):
    archive.flow(maxLinesPerFile=2)
    archive.interrupt(arrives=arrives)
    assert offsets(site) == {"files": 0}
    archive.flow(maxLinesPerFile=1, logFilePrefix="later", options=archive.options | WRITER, format="ION")

    uris = ship(site)["files"]["uris"]

    first, second = archive.bucket.keys()
    assert uris == [f"{archive.bucket.url}/{key}" for key in (first, second)]
    assert positions(map(json.loads, archive.bucket.get(first).splitlines())) == [1, 2]
    assert f"{3:015}-{3:015}" in second
    assert second.endswith(".ion")


def test_a_put_whose_answer_is_lost_makes_one_version(site, archive):
    statuses = []

    def lose_the_first_answer(pass_on):
        statuses.append((answer := pass_on()).status)
        return answer if statuses[1:] else 503

    archive.instead = lose_the_first_answer
    site.cli("ship")
    assert (statuses, archive.objects()) == ([200, 412], [[1, 2, 3]])


def test_a_conflict_is_not_taken_for_an_object_that_exists(site, archive):
    archive.instead = lambda _: web.Response(status=409, text="<Error><Code>ConditionalRequestConflict</Code></Error>")
    assert "ConditionalRequestConflict" in site.cli("ship", status=1).stdout
    assert offsets(site) == {"files": 0}


def test_the_late_put_of_a_frozen_run_makes_no_double(site, archive):
    has_arrived, may_pass, statuses = threading.Event(), threading.Event(), []

    def hold(pass_on):
        archive.instead = None
        has_arrived.set()
        may_pass.wait(60)
        statuses.append((answer := pass_on()).status)
        return answer

    site.configure(lease="PT1H")  # So it does not renew its lease, and does nothing while its put is held.
    archive.instead = hold
    frozen = site.spawn("ship")
    wait_for(has_arrived.is_set)
    site.sql("UPDATE assetd.exporter_leases SET until = now()")
    site.report(report("d"))
    site.cli("ship")
    may_pass.set()

    assert frozen.wait() == 1
    assert (statuses, archive.objects(), offsets(site)) == ([412], [[1, 2, 3], [4]], {"files": 4})


def test_a_consumer_that_deletes_at_once_may_get_the_same_object_again(site, archive):
    archive.interrupt(arrives=True)
    [key] = archive.bucket.keys()
    taken = archive.bucket.get(key)
    archive.bucket.delete(key)
    archive.flow(maxLinesPerFile=1)

    site.cli("ship")

    assert (archive.bucket.keys(), archive.bucket.get(key)) == ([key], taken)


def test_an_interrupted_object_keeps_its_filters_and_delete_spares_what_they_left_out(site, archive):
    archive.flow({"taskId": "load"})
    archive.interrupt(arrives=False)
    site.report(report("d", taskId="other"))
    archive.flow({"delete": True})

    site.cli("ship")

    assert archive.objects() == [[1, 3], [4]]
    assert positions(site.lineage()) == [1, 2, 3]
    assert warnings(site) == ["files: the events up to position 3 were under way, and keep the earlier filters"]


def test_a_resend_leaves_an_interrupted_object_to_the_next_usual_run(site, archive):
    archive.interrupt(arrives=True)
    site.cli("ship", "--since", "1h")
    assert (archive.objects(), offsets(site)) == ([[1, 2, 3]] * 2, {"files": 0})
    site.cli("ship")
    assert (archive.objects(), offsets(site)) == ([[1, 2, 3]] * 2, {"files": 3})


def test_a_reset_gives_up_an_interrupted_object(site, archive):
    archive.interrupt(arrives=False)
    site.sql("UPDATE assetd.lineage_events SET time = time - interval '2h' WHERE position = 1")
    site.cli("ship", "--reset", "files", "--to", "1h")
    site.cli("ship")
    assert archive.objects() == [[2, 3]]


def test_a_run_that_waited_finishes_the_object_of_one_that_began_later(site, archive):
    archive.interrupt(arrives=True)
    site.sql("UPDATE assetd.head SET lineage = 2")  # What it read before it waited for the lease.
    site.cli("ship")
    assert (archive.objects(), offsets(site)) == ([[1, 2, 3]], {"files": 3})


@pytest.mark.parametrize("arrives", [False, True])
def test_after_a_move_to_another_bucket_an_interrupted_object_is_in_one_of_the_two(site, archive, s3, arrives):
    archive.interrupt(arrives=arrives)
    archive.flow(directory=(other := s3.bucket()).url)
    uris = ship(site)["files"]["uris"]
    [(bucket, key)] = [(one, key) for one in (archive.bucket, other) for key in one.keys("")]
    assert (bucket, uris, warnings(site)) == (archive.bucket if arrives else other, [f"{bucket.url}/{key}"], [])


def test_a_directory_that_changes_with_each_run_doubles_nothing_through_an_outage(site, archive):
    archive.flow(directory=archive.url + "/{{ execution.id }}", options=archive.options | WRITER)
    archive.interrupt(arrives=True)
    archive.instead = lambda _: 503
    site.cli("ship", status=1)
    archive.instead = None
    site.cli("ship")
    [warning] = warnings(site)
    assert (archive.objects(), warning.endswith("is finished there")) == ([[1, 2, 3]], True)


def test_a_path_that_the_server_refuses_does_not_hold_up_the_corrected_one(site, archive):
    archive.interrupt(arrives=False)
    archive.flow(directory=f"{archive.bucket.url}/allowed")
    refusals = [403]
    archive.instead = lambda pass_on: refusals.pop() if refusals else pass_on()
    site.cli("ship")
    assert (archive.objects(), len(archive.bucket.keys("allowed/"))) == ([[1, 2, 3]], 1)


def test_a_move_between_a_bucket_and_a_directory_loses_nothing_and_names_a_possible_double(site, archive):
    archive.interrupt(arrives=True)
    shipper(site, to_files(maxLinesPerFile=2))
    plain, site.command = site.command, [sys.executable, "-c", DYING_AT_THE_RENAME]
    site.cli("ship", status=-signal.SIGKILL)
    [key] = archive.bucket.keys()
    assert [f"may have written {archive.bucket.url}/{key}." in line for line in warnings(site)] == [True]

    site.command = plain
    site.sql("UPDATE assetd.exporter_leases SET until = now()")
    archive.bucket.delete(key)
    archive.flow()
    site.cli("ship")

    assert (positions(shipped(site)), archive.objects()) == ([1, 2], [[3]])


def test_a_wrong_bucket_key_or_endpoint_is_named_without_the_secret_and_the_corrected_flow_ships(site, bucket):
    nowhere = f"http://127.0.0.1:{free_port()}"
    right = {name: {"directory": f"{bucket.url}/{name}", "options": bucket.options} for name in ("a", "b", "c", "d")}
    wrong = {
        "a": {"directory": "s3://mistyped/a"},
        "b": {"options": bucket.options | {"secretAccessKey": f"{SECRET}-mistyped"}},
        "c": {"options": bucket.options | {"endpoint": nowhere}},
        "d": {"options": bucket.options | {"secretKeyId": SECRET}},
    }
    shipper(site, *(to_files(name, **right[name] | wrong[name]) for name in right))
    site.report(report("a"))

    failed = site.cli("ship", status=1)

    for cause in ("s3://mistyped/a/", "the secret key is not", f"no answer from {nowhere}", "secretKeyId is no option"):
        assert cause in failed.stdout
    stored = [site.sql(f"TABLE assetd.{name}") for name in ("logs", "task_runs", "executions", "kv")]
    assert SECRET not in f"{failed.stdout}{failed.stderr}{[dict(row) for rows in stored for row in rows]}"
    assert offsets(site) == dict.fromkeys(right, 0)
    shipper(site, *(to_files(name, **right[name]) for name in right))
    site.cli("ship")
    assert [key[0] for key in bucket.keys()] == [*right]  # noqa: SIM118


def test_validate_names_a_bad_url_bad_options_and_the_missing_extra_which_a_directory_does_not_need(site):
    site.command = [sys.executable, "-c", WITHOUT_OBSTORE]
    shipper(
        site,
        to_files("a", directory="s3://archive"),
        to_files("b", directory=f"s3://key:{SECRET}@archive"),
        to_files("c", directory="https://archive"),
        to_files("d", options=[{"secretAccessKey": SECRET}]),
    )
    said = site.cli("validate", status=2).stderr
    for cause in ("pip install '.[stores]'", "takes no credentials", "is no store's URL", "must be a map"):
        assert cause in said
    assert SECRET not in said

    shipper(site, to_files(directory=(site.home / "state/files").as_uri(), options={"region": "eu-west-1"}))
    site.report(report("a"))
    site.cli("ship")
    assert positions(shipped(site)) == [1]
    assert "without its `options`" in warnings(site)[0]


def test_with_storage_an_exporter_that_names_no_directory_writes_there(site, bucket):
    shipper(site, task("default", "ee.assets.FileAssetExporter"), to_files())
    site.configure(storage={"url": f"{bucket.url}/shared", "options": bucket.options})
    site.report(report("a"))
    assert ship(site)["default"]["uris"] == [f"{bucket.url}/{key}" for key in bucket.keys("shared/exports/")]
    assert (len(bucket.keys()), positions(shipped(site))) == (1, [1])

    site.configure(storage={"url": (site.home / "state/mounted").as_uri()})
    site.report(report("b"))
    uris = ship(site)["default"]["uris"]
    [file] = published(site, "mounted/exports")
    assert uris == [file.as_uri()]
