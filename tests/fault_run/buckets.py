"""The fault run's S3 server, with a partner who puts objects for a source to find, and a reader of the archive."""

import hashlib
import http.client
import itertools
from collections import Counter
from contextlib import suppress

from fault_run.clients import numbers_in
from support.s3 import SECRET
from support.site import on_events, shell, task
from support.waiting import wait_for

_NO_ANSWER = (OSError, http.client.HTTPException)


class Buckets:
    def __init__(self, server, home):
        self._server = server
        self._bucket = server.bucket()
        self._bucket.put("first")  # Later, the server would take 15 s to find room for it.
        self._handled = home / "handled"
        self._handled.mkdir(parents=True)
        self._options = server.options | {"secretAccessKey": "{{ secret('S3') }}"}
        self._answered = set()
        self._answered_at_start = 0
        self._in_doubt = set()
        """The versions whose put got no answer. Each attempt has its own content, and so its own etag."""
        self._newest = {}
        self._first_read = {}

    def give_secret(self, site):
        site.secret("S3", SECRET)

    def watch(self, site):
        source = {"asset": "drop", "namespace": "partner", "url": f"{self._bucket.url}/drop/", "existing": True}
        site.configure(sources=[source | {"interval": "PT0.5S", "options": self._options}])
        etag = {"ETAG": "{{ trigger.asset.written.etag }}"}
        handle = shell("handle", f'touch "{self._handled}/$ETAG"', env=etag)
        site.flow("arrived", handle, triggers=[on_events(assetId="drop")])

    def exporter(self):
        place = {"directory": f"{self._bucket.url}/archive", "options": self._options}
        return task("objects", "ee.assets.FileAssetExporter", format="JSON", maxLinesPerFile=200, **place)

    def put_until(self, is_enough):
        """Every third put changes an object, but only one whose last version was handled: no poll sees all others."""
        attempts = itertools.count()
        for number in itertools.count():
            handled = (key for key, etag in self._newest.items() if (self._handled / etag).exists())
            key = (number % 3 == 0 and next(handled, None)) or f"drop/{number * 7919 % 100_003}.csv"
            while not self._put(key, f"{next(attempts):09}".encode()) and not is_enough.wait(0.2):
                pass
            if is_enough.wait(0.3):
                return

    def _put(self, key, content):
        version = (key, hashlib.md5(content).hexdigest())
        self._newest.pop(key, None)
        try:
            self._bucket.put(key, content)
        except _NO_ANSWER:
            self._in_doubt.add(version)
            return False
        self._answered.add(version)
        self._newest[key] = version[1]
        return True

    def read_until(self, is_over):
        """Reads each object as it appears, to see a partial one, and to know if the server loses it later."""
        while not is_over.wait(0.3):
            with suppress(*_NO_ANSWER):
                # Names sort in the order of their events, so only the newest need listing.
                for key in self._bucket.keys("archive/", after=next(reversed(self._first_read), "")):
                    self._first_read[key] = self._bucket.get(key)

    def wait_until_busy(self, seconds):
        """After a restart the server lists at once, but keeps puts waiting for 15 s."""
        wait_for(lambda: len(self._answered) >= self._answered_at_start + 5, seconds)

    def kill_server(self):
        self._server.kill()
        self._answered_at_start = len(self._answered)
        self._server.start()

    def _read(self, prefix):
        contents = {}
        for key in self._bucket.keys(prefix):
            with suppress(*_NO_ANSWER):
                contents[key] = self._bucket.get(key)
        return contents

    def judge(self, site, numbers):
        """The counts and the violations. assetd deletes nothing, so what was there and is gone is the server's loss."""
        archive, drop = self._read("archive/"), self._read("drop/")
        lost_objects = sorted(self._first_read.keys() - archive.keys())
        lost_versions = {
            (key, etag) for key, etag in self._newest.items() if hashlib.md5(drop.get(key, b"")).hexdigest() != etag
        }
        partial = [key for key, content in archive.items() if not content.endswith(b"}\n")]
        whole = (content for key, content in (self._first_read | archive).items() if key not in partial)
        in_objects = Counter(number for content in whole for number in numbers_in(content))
        listed = site.json("execution", "list", "--flow", "acme.arrived", "--limit", 0)
        written = (one["trigger"]["asset"]["written"] for one in listed)
        executions = Counter((one["path"], one["etag"]) for one in written)
        stored = {(key, hashlib.md5(content).hexdigest()) for key, content in drop.items()}
        certain = (self._answered | stored) - lost_versions
        counts = {
            "objects": len(archive),
            "linesInObjects": in_objects.total(),
            "versionsPut": len(self._answered),
            "putsWithoutAnswer": len(self._in_doubt),
            "executionsForVersions": len(listed),
            "lostByTheServer": lost_objects + sorted(key for key, _ in lost_versions),
        }
        return counts, {
            "not in exactly one object": [n for n in numbers | in_objects.keys() if in_objects[n] != 1],
            "partial object": partial,
            "object changed": [
                key for key, content in self._first_read.items() if archive.get(key, content) != content
            ],
            "version without an execution": sorted(certain - executions.keys()),
            "version with several executions": [version for version, count in executions.items() if count > 1],
            "execution for no version": sorted(executions.keys() - self._answered - self._in_doubt),
            "execution for a version did not succeed": [one["id"] for one in listed if one["state"] != "SUCCESS"],
        }
