"""Retention of the files in `storage`."""

from datetime import timedelta

import pytest

from assetd.service.stored_files import StoredFiles
from support.postgres import run
from support.site import shell
from support.stored import kept, storage_in, store_of
from support.waiting import wait_for

MAKE = shell("make", "mkdir d; touch a d/b", outputFiles=["**"])


def later(site, **time):
    site.db.set_clock(site.db.now() + timedelta(**time))


@pytest.mark.parametrize("kind", ["bucket", "directory"])
def test_only_the_old_files_of_this_databases_ended_executions_are_removed(new_site, bucket, tmp_path, kind):
    site, neighbour = new_site(), new_site()
    for one in (site, neighbour):
        one.configure(storage=storage_in(bucket) if kind == "bucket" else str(tmp_path / "shared"))
        flow = one.flow("make", MAKE)
    neighbour.run(flow)
    ended, unfinished = (site.run(flow)["id"] for _ in range(2))
    site.sql("UPDATE assetd.executions SET state = 'RUNNING', ended = NULL WHERE id = $1", unfinished)
    for name in ("exports/kept", "private", f"task-files/{site.db.id}/notes"):
        run(store_of(site).put(name, b"x"))
    before = kept(site)

    later(site, days=7, minutes=-30)
    run((stored_files := StoredFiles(site.runtime)).sweep())
    later(site, minutes=45)
    run(stored_files.sweep())
    assert kept(site) == before  # They are old enough now, but the store is listed only once an hour.

    later(site, minutes=20)
    run(stored_files.sweep())
    assert (len(before), kept(site)) == (9, [name for name in before if ended not in name])


def test_the_daemon_removes_stored_files_by_itself(site, tmp_path):
    site.configure(storage=str(tmp_path / "shared"), retention={"files": "PT1S"})
    site.daemon()
    assert site.play(MAKE).state == "SUCCESS"
    wait_for(lambda: [*tmp_path.glob("shared/task-files/*/*")] == [])


def test_a_store_that_fails_is_logged_and_the_rest_of_retention_goes_on(site, bucket):
    site.configure(storage=storage_in(bucket) | {"url": "s3://no-such-bucket"}, retention={"executions": "PT1S"})
    assert "no-such-bucket" in site.daemon().wait_for("retention.storage_failed")["error"]
    site.start(site.load())
    wait_for(lambda: site.executions() == [])


def test_a_directory_that_cannot_be_removed_is_logged_and_the_others_go(site, tmp_path):
    site.configure(storage=str(tmp_path / "shared"), retention={"files": "PT1S"})
    top = tmp_path / f"shared/task-files/{site.db.id}"
    for directory in (top / ("b" * 22), tmp_path / "elsewhere"):
        directory.mkdir(parents=True)
    (link := top / ("a" * 22)).symlink_to(tmp_path / "elsewhere")  # Unlike a lack of rights, this stops root too.
    site.daemon().wait_for("retention.storage_failed")
    wait_for(lambda: [*top.iterdir()] == [link])
