"""SeaweedFS cleans up keys such as a//b, and S3 keeps them. So this server only lists, as S3 does."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from assetd.stores.failures import StoreError
from assetd.stores.store import Store
from support.postgres import run

GOOD = ["a/1", "b/z", "c/1", "top"]


class Listing(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        prefix, entries = query.get("prefix", ""), {}
        for key in sorted(self.server.keys):
            if key.startswith(prefix) and key > query.get("start-after", ""):
                name, slash, _ = key.removeprefix(prefix).partition("/")
                if slash and "delimiter" in query:
                    entries[f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"] = None
                else:
                    details = "<Size>1</Size><LastModified>2026-03-01T00:00:00Z</LastModified>"
                    entries[f"<Contents><Key>{key}</Key>{details}</Contents>"] = None
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode())

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize("bad", [["b//x"], ["b/../x"], ["b/./x"], ["b/.."], ["b/c\tx", "b/d\x7f", "b/e\n/1"]])
def test_a_listing_goes_on_past_a_key_that_obstore_refuses_only_if_the_caller_is_told(bad):
    async def names(on_bad_key):
        return sorted([one.name async for page in store.pages("", on_bad_key) for one in page])

    with HTTPServer(("127.0.0.1", 0), Listing) as server:
        server.keys, told = [f"in/{name}" for name in GOOD + bad], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        store = Store("s3://drop/in", {"endpoint": endpoint, "accessKeyId": "key", "secretAccessKey": "secret"})
        try:
            assert run(names(lambda *gap: told.append(gap))) == GOOD
            with pytest.raises(StoreError, match="invalid path"):
                run(names(None))
        finally:
            server.shutdown()
    assert told == [("b/", name) for name in bad]
