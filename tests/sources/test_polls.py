import os
import time
from datetime import timedelta

import anyio
import pytest

from assetd.app import parked, readiness
from assetd.catalog import inbox
from assetd.sources import places
from assetd.sources.poll import Poll
from assetd.storage import sources
from assetd.stores.failures import StoreError
from assetd.stores.listing import PAGE
from support.postgres import run
from support.site import OPERATOR
from support.sources import ASSET, poll, poller, put, source, written
from support.waiting import wait_for

MARKED = {"pattern": "dt={partition}/**/*.csv", "completeWhen": "_SUCCESS"}


@pytest.fixture
def drop(site):
    (site.home / "drop").mkdir()
    return site.home / "drop"


def local(drop, **keys):
    return source(drop, **{"settle": "PT0.01S", "existing": True} | keys)


def names(site, drop):
    return [path.removeprefix(f"{drop}/") for path in written(site)]


def next_second():
    """S3 keeps times to the second."""
    now = int(time.time())
    wait_for(lambda: time.time() > now + 1.02)


def after_the_listing(monkeypatch, kind, happen):
    """Has something happen once the next listing is taken, and before the poll sees it."""
    pages = kind.pages

    async def interrupted(self, directory, on_gap):
        monkeypatch.setattr(kind, "pages", pages)
        listed = [page async for page in pages(self, directory, on_gap)]
        await anyio.to_thread.run_sync(happen)
        for page in listed:
            yield page

    monkeypatch.setattr(kind, "pages", interrupted)


def test_each_version_of_an_object_is_one_write_whatever_its_name(site, bucket):
    entry = source(bucket, existing=True, namespace="partner")
    for key in ("in/", "in/folder/", "in/_temporary/a", "in/b.tmp", "inner/a"):
        bucket.put(key, "")
    bucket.put("in/z é.csv", "ab")
    bucket.put("in/empty", "")
    assert [poll(site, entry), poll(site, entry)] == [None, None]
    assert sorted(written(site)) == ["in/empty", "in/z é.csv"]

    next_second()
    bucket.put("in/a.csv")
    bucket.put("in/z é.csv", "ab")
    poll(site, entry | {"url": f"{bucket.url}/in/", "interval": "PT5M", "pattern": "*"})

    assert written(site)[2:] == ["in/a.csv", "in/z é.csv"]
    asset = site.asset(ASSET)
    assert (asset["namespace"], asset["type"]) == ("partner", "io.kestra.plugin.ee.assets.File")
    assert asset["metadata"] | {"modified": None} == {
        "path": "in/z é.csv",
        "bucket": bucket.name,
        "uri": f"{bucket.url}/in/z é.csv",
        "size": 2,
        "etag": "187ef4436122d1cc2f40dc2b92f0eba0",
        "modified": None,
    }


def test_a_key_that_cannot_be_listed_is_named_and_completes_nothing_and_the_rest_is_reported(site, bucket):
    for day in "123":
        for name in ("a.csv", "m\tx.csv" if day == "2" else "m.csv", "z.csv", "_SUCCESS"):
            bucket.put(f"in/dt={day}/{name}")
    bucket.put("in/dt=4/!\x7f.csv")
    bucket.put("in/dt=4/_SUCCESS")

    assert "'dt=2/m\\tx.csv' cannot be listed" in poll(site, source(bucket, existing=True, **MARKED))
    assert written(site, "partition") == ["1", "3"]
    poll(site, source(bucket, existing=True, asset="files", pattern="*/z.csv"))
    assert sorted(written(site)[2:]) == [f"in/dt={day}/z.csv" for day in "123"]

    bucket.delete("in/dt=2/m\tx.csv")
    poll(site, source(bucket, existing=True, **MARKED))
    assert written(site)[5:] == ["in/dt=2/"]


def test_a_partition_is_one_write_when_its_marker_appears_and_when_it_is_rewritten(site, bucket):
    entry = source(bucket, existing=True, **MARKED)
    for key in ("dt=1/a.csv", "dt=1/h=1/b.csv", "dt=1/h=1/_SUCCESS", "dt=1/c.txt", "dt=10/a.csv", "_SUCCESS"):
        bucket.put(f"in/{key}", "abc")
    poll(site, entry)
    assert written(site) == []

    bucket.put("in/dt=1/_SUCCESS", "")
    poll(site, entry)
    bucket.put("in/dt=1/late.csv")
    poll(site, entry)
    next_second()
    bucket.put("in/dt=1/_SUCCESS", "")
    bucket.put("in/dt=2/_SUCCESS", "")
    poll(site, entry)

    found = [(one["path"], one["partition"], one["files"], one["size"]) for one in written(site, None)]
    assert found == [("in/dt=1/", "1", 2, 6), ("in/dt=1/", "1", 3, 7), ("in/dt=2/", "2", 0, 0)]


@pytest.mark.parametrize(
    ("pattern", "directories"),
    [("*.csv", [""]), ("*/*.csv", ["", "a/"]), ("{partition}/out/*.csv", ["a/", "a/out/"]), ("b/*", [""])],
)
def test_a_marker_counts_where_the_pattern_leads(site, drop, pattern, directories):
    for directory in ("", "a/", "a/out/"):
        put(drop, f"{directory}DONE")
    poll(site, local(drop, pattern=pattern, completeWhen="DONE"))
    assert sorted(names(site, drop)) == directories
    assert sorted(written(site, "uri")) == [f"{drop.as_uri()}/{directory}" for directory in directories]


def test_a_marker_counts_the_files_that_the_listing_had_passed_by(site, bucket, monkeypatch):
    bucket.put("in/dt=1/_SUCCESS")
    bucket.put("in/dt=2/_SUCCESS")
    after_the_listing(
        monkeypatch, places.Bucket, lambda: (bucket.put("in/dt=1/A.csv"), bucket.delete("in/dt=2/_SUCCESS"))
    )
    poll(site, source(bucket, existing=True, **MARKED))
    assert written(site, "files") == [1]


def poll_while_writing(site, entry, write):
    """Polls a directory, and calls `write` before each listing."""
    pages = places.Directory.pages

    def pages_after_a_write(self, directory, on_gap):
        write()
        return pages(self, directory, on_gap)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(places.Directory, "pages", pages_after_a_write)
        poll(site, entry)


@pytest.mark.parametrize("keys", [{}, MARKED], ids=["alone", "beside its marker"])
def test_a_file_that_still_grows_is_not_reported_though_its_time_is_old(site, drop, keys):
    def grow():
        with (drop / "dt=1/a.csv").open("a") as file:
            file.write("x")
        os.utime(drop / "dt=1/a.csv", (0, 0))

    put(drop, "dt=1/_SUCCESS")
    entry = local(drop, settle="PT0.2S", **keys)
    poll_while_writing(site, entry, grow)
    assert written(site) == []

    poll(site, entry)
    assert written(site, "size") == [(drop / "dt=1/a.csv").stat().st_size]


@pytest.mark.parametrize("temporary", [".a.csv.Xk3f9Q", "a.csv.filepart"])
def test_a_marker_that_was_copied_first_waits_for_a_file_under_a_temporary_name(site, drop, temporary):
    put(drop, "dt=1/_SUCCESS")
    entry = local(drop, settle="PT0.2S", **MARKED)
    poll_while_writing(site, entry, lambda: put(drop, f"dt=1/{temporary}"))
    (drop / "dt=1" / temporary).rename(drop / "dt=1/a.csv")
    poll(site, entry)
    assert written(site, "files") == [1]


def test_the_first_poll_starts_nothing_and_a_late_file_with_an_old_time_does(site, drop):
    entry = local(drop, existing=False, pattern="**/*.csv")
    for name in ("m.csv", "m.json"):
        put(drop, name)
    os.utime(put(site.home, "late/a.csv"), (0, 0))
    poll(site, entry)
    assert site.events() == []

    (site.home / "late").rename(drop / "late")
    put(drop, "m.csv", "changed")
    poll(site, entry)
    assert sorted(names(site, drop)) == ["late/a.csv", "m.csv"]

    put(drop, "n.json")
    poll(site, entry | {"pattern": "**"})
    assert names(site, drop)[2:] == ["n.json"]


def test_a_first_poll_that_breaks_off_neither_reports_old_files_nor_swallows_new_ones(site, drop, monkeypatch):
    async def breaking(self, directory, on_gap):
        yield await anext(pages(self, directory, on_gap))
        raise StoreError("cut off")

    for number in range(PAGE + 10):
        put(drop, f"{number}.csv")
    entry, pages = local(drop, existing=False), places.Directory.pages
    with monkeypatch.context() as patch:
        patch.setattr(places.Directory, "pages", breaking)
        assert poll(site, entry) == "cut off"
    put(drop, "new.csv")

    assert poll(site, entry) is None
    assert names(site, drop) == ["new.csv"]


def test_a_poll_that_was_overtaken_reports_nothing_from_its_stale_listing(site, drop, monkeypatch):
    def overtake():
        put(drop, "a.csv", "second")
        site.sql("UPDATE assetd.sources SET leased_until = now()")
        poll(site, entry)

    entry = local(drop)
    put(drop, "a.csv", "first")
    monkeypatch.setattr(Poll, "_has_settled", lambda self, entry: True)
    after_the_listing(monkeypatch, places.Directory, overtake)
    poll(site, entry)
    poll(site, entry)
    assert written(site, "size") == [len("second")]


def test_no_other_daemon_lists_while_a_poll_is_under_way(site, drop, monkeypatch):
    turns = []

    def try_to_poll():
        poll(site, local(drop))
        turns.append(site.sql.value("SELECT turn FROM assetd.sources"))

    put(drop, "a.csv")
    after_the_listing(monkeypatch, places.Directory, try_to_poll)
    poll(site, local(drop))
    assert turns == [1]


def test_a_version_whose_report_is_not_committed_is_not_remembered(site, drop):
    put(drop, "a.csv")
    site.sql("ALTER TABLE assetd.lineage_events ADD CONSTRAINT broken CHECK (false)")
    assert "broken" in poll(site, local(drop))
    site.sql("ALTER TABLE assetd.lineage_events DROP CONSTRAINT broken")
    assert poll(site, local(drop)) is None
    assert names(site, drop) == ["a.csv"]


def test_odd_files_block_no_other(site, drop, monkeypatch):
    def open_unless_closed(path, *arguments, **keys):
        if str(path).endswith("/closed/"):  # Root may read any directory.
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **keys)

    for name in ("1/a\nb", "[2]/a", "closed/a", " /a", os.fsdecode(b"1/\xff"), "../outside/a"):
        put(drop, name)
    for link, target in (("1/self", "self"), ("1/dangling", "no"), ("1/up", ".."), ("top", "/"), ("3", "../outside")):
        (drop / link).symlink_to(target)
    os.mkfifo(drop / "1/pipe")
    real_open, entry = os.open, local(drop, pattern="{partition}/**")
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_unless_closed)
        error = poll(site, entry)

    assert sorted(names(site, drop)) == ["1/a\nb", "3/a", "[2]/a"]
    assert sorted(site.sql.value("SELECT array_agg(key) FROM assetd.partitions")) == ["1", "3", "[2]"]
    assert error.split("; ") == [
        "' /a' is not reported: the partition ' ' is no key. A key is text of 1 to 250 characters, not all blank",
        "'1/\\udcff' is not reported: a name must be UTF-8 of at most 2,000 bytes",
        "cannot list 'closed/': Permission denied",
    ]


def test_an_unreadable_directory_whose_name_is_not_utf8_ends_no_first_poll(site, drop, monkeypatch):
    def open_unless_closed(path, *arguments, **keys):
        if str(path).startswith(str(closed)):
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **keys)

    real_open, closed = os.open, put(drop, os.fsdecode(b"caf\xe9/a")).parent
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_unless_closed)
        assert poll(site, local(drop, existing=False)) == "cannot list 'caf\\udce9/': Permission denied"


def test_a_refused_write_is_parked_once_and_can_be_retried(site, drop):
    catalog, entry = site.runtime.catalog, local(drop)
    put(drop, "a.csv")
    poll(site, entry)
    run(catalog.change([ASSET], lambda ledger: ledger.lock(ASSET, timedelta(hours=1), OPERATOR)))
    put(drop, "b.csv")
    poll(site, entry)
    poll(site, entry)

    [item] = site.call(parked.oldest)
    assert f"the write of {drop}/b.csv was refused: {ASSET} is locked" in item["reason"]
    run(catalog.change([ASSET], lambda ledger: ledger.unlock(ASSET, OPERATOR, anyones=True)))
    site.call(parked.retry, None)
    run(inbox.drain(catalog))
    assert names(site, drop) == ["a.csv", "b.csv"]


def test_why_names_the_source_that_has_found_nothing_or_fails(site, drop):
    def why(partition=None):
        step = site.call(readiness.why, ASSET, partition=partition)[-1]
        return step["reason"], step["detail"]

    entry = local(drop, pattern="{partition}/*")
    poll(site, entry)
    assert why() == ("NOT_WRITTEN", f"not written: no poll of {drop}/ has found anything new for it")
    put(drop, "1/a")
    poll(site, entry)
    assert why("2") == ("NOT_WRITTEN", f"not written: no poll of {drop}/ has found anything new for it")

    drop.rename(site.home / "away")
    failure = ("FAILED", f"its source {drop}/ has an error: {poll(site, entry)}")
    assert (why(), why("2"), why("1")[0]) == (failure, failure, "UP_TO_DATE")


def test_writes_too_large_for_one_transaction_are_split_or_parked(site, drop):
    site.configure(limits={"changeSize": 2500})
    for name in ("a", "b", "c", "/".join(["d" * 200] * 4)):
        put(drop, name)
    poll(site, local(drop))
    assert sorted(names(site, drop)) == ["a", "b", "c"]
    assert ["limits.changeSize" in item["reason"] for item in site.call(parked.oldest)] == [True]


def test_what_is_gone_is_forgotten_after_thirty_days_that_were_not_empty(site, drop):
    def remembered_after(days):
        for _ in range(days):
            site.sql("UPDATE assetd.sources SET last_census = now() - interval '25 hours'")
            poll(site, local(drop))
        return site.sql.value("SELECT array_agg(name ORDER BY name) FROM assetd.source_objects")

    put(drop, "gone")
    put(drop, "stays")
    poll(site, local(drop))
    drop.rename(site.home / "away")
    drop.mkdir()
    assert remembered_after(40) == ["gone", "stays"]
    (site.home / "away/stays").rename(drop / "stays")
    assert remembered_after(30) == ["gone", "stays"]
    assert remembered_after(2) == ["stays"]
    assert len(written(site)) == 2


def test_a_census_that_cannot_end_rewrites_no_row_twice(site, drop, monkeypatch):
    async def with_a_gap(self, directory, on_gap):
        on_gap("closed/", "cannot list it")
        async for page in pages(self, directory, on_gap):
            yield page

    put(drop, "a")
    pages, rows = places.Directory.pages, "SELECT xmin::text FROM assetd.source_objects"
    monkeypatch.setattr(places.Directory, "pages", with_a_gap)
    poll(site, local(drop))
    before = site.sql(rows)
    site.sql("UPDATE assetd.sources SET last_census = now() - interval '25 hours'")
    poll(site, local(drop))
    assert site.sql(rows) == before


def test_a_removed_source_goes_on_where_it_was_and_is_deleted_after_thirty_days(site, drop):
    entry = local(drop, existing=False)
    put(drop, "old")
    poll(site, entry)
    poller(site, local(drop, asset="other"))
    put(drop, "meanwhile")
    run(sources.delete_removed(site.db))
    poll(site, entry)
    assert names(site, drop) == ["meanwhile"]

    poller(site, local(drop, asset="other"))
    site.sql("UPDATE assetd.sources SET watched_until = now() - interval '31 days'")
    run(sources.delete_removed(site.db))
    assert (site.sql("TABLE assetd.source_objects"), len(site.sql("TABLE assetd.sources"))) == ([], 1)
