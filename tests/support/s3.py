"""A real S3 server for the tests and the benchmark: SeaweedFS, which `scripts/bootstrap` installs."""

import hashlib
import hmac
import http.client
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from support.waiting import free_port, wait_for

KEY, SECRET, REGION = "testkey", "s3cr3t-of-the-tests", "us-east-1"
WRITER = {"accessKeyId": "writer", "secretAccessKey": "s3cr3t-of-the-writer"}
"""It may neither read nor list."""
_PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_OWNER = ("owner", "s3cr3t-of-the-owner")


class S3:
    """A server of its own, on loopback."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="assetd-s3-"))
        self._ports = {flag: free_port() for flag in _PORTS}
        self._names = itertools.count()
        self.endpoint = f"http://127.0.0.1:{self._ports['-s3.port']}"
        self.options = {"endpoint": self.endpoint, "region": REGION, "accessKeyId": KEY, "secretAccessKey": SECRET}
        # For an Admin the server makes a missing bucket at the first write, as S3 never would.
        rights = {(KEY, SECRET): ["Read", "Write", "List"], (*WRITER.values(),): ["Write"], _OWNER: ["Admin"]}
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
            for (key, secret), actions in rights.items()
        ]
        (self.home / "s3.json").write_text(json.dumps({"identities": identities}))
        self.start()

    def start(self):
        command = [
            *("weed", "server", "-dir", self.home, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=1000"),
            *("-s3", "-s3.port.iceberg=0", "-s3.config", self.home / "s3.json"),
            *(f"-{part}.localSocket={self.home}/{part}.sock" for part in ("filer", "s3")),
            *(f"{flag}={port}" for flag, port in self._ports.items()),
        ]
        # Of the volumes that it adds in its first 15 s, all but one wait for that time to pass. Each bucket needs one.
        env = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with (self.home / "server.log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.home, env=env, stdout=log, stderr=log)
        wait_for(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (self.home / "server.log").read_text()[-3000:]
        with suppress(OSError, http.client.HTTPException):
            return self.request("GET", "/")[0] == 200
        return False

    def kill(self):
        self._process.kill()
        self._process.wait()
        for port in self._ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                left.unlink()

    def bucket(self):
        """Makes a new one."""
        name = f"bucket{next(self._names)}"
        assert self.request("PUT", f"/{name}")[0] == 200
        return Bucket(self, name)

    def request(self, method, path, body=b"", **query):
        """The status and the body of the answer. It shares no code with assetd, and takes any name."""
        path, host = quote(path), self.endpoint.removeprefix("http://")
        asked = "&".join(f"{name.replace('_', '-')}={quote(value, safe='')}" for name, value in sorted(query.items()))
        time, digest = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ"), hashlib.sha256(body).hexdigest()
        headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": time}
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        canonical = "\n".join([method, path, asked, lines, ";".join(headers), digest])
        scope = [time[:8], REGION, "s3", "aws4_request"]
        signed = "\n".join(["AWS4-HMAC-SHA256", time, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()])
        signature = f"AWS4{_OWNER[1]}".encode()
        for part in (*scope, signed):
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={_OWNER[0]}/{'/'.join(scope)}, "
            f"SignedHeaders={';'.join(headers)}, Signature={signature.hex()}"
        )
        connection = http.client.HTTPConnection(host, timeout=60)
        try:
            connection.request(method, f"{path}?{asked}" if asked else path, body, headers)
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.home)


class Bucket:
    """What a partner or a consumer does to a bucket. Each method raises OSError if the server refuses."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = f"s3://{name}"
        self.options = server.options

    def put(self, key, content=b"x"):
        self._request("PUT", key, content.encode() if isinstance(content, str) else content)

    def get(self, key):
        return self._request("GET", key)

    def delete(self, key):
        self._request("DELETE", key)

    def keys(self, prefix="", after=""):
        keys, more = [], {"start_after": after} if after else {}
        while True:
            page = ElementTree.fromstring(self._request("GET", "", list_type="2", prefix=prefix, **more))
            keys += [key.text for key in page.iterfind("{*}Contents/{*}Key")]
            if not (token := page.findtext("{*}NextContinuationToken")):
                return keys
            more = {"continuation_token": token}

    def _request(self, method, key, body=b"", **query):
        status, answer = self.server.request(method, f"/{self.name}/{key}", body, **query)
        if status >= 300:
            raise OSError(f"{method} {key}: {status} {answer[:300]}")
        return answer
