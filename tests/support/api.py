"""A client for the listener, and small OpenLineage events."""

import json
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlsplit

REPORTS = "/api/v1/main/reports"
ASSETS = "/api/v1/main/assets"
ACTIONS = "/api/v1/actions"
EXECUTIONS = "/api/v1/main/executions"
LINEAGE = "/api/v1/lineage"
WAREHOUSE = "postgres://warehouse:5432"


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Api:
    def __init__(self, daemon, token=None, ssl=None):
        self.daemon = daemon
        self.url = daemon.wait_for("daemon.ready")["url"]
        self.address = ("127.0.0.1", urlsplit(self.url).port)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._ssl = ssl

    def __call__(self, method, path, body=None, headers=None, status=200):
        """Asserts the status, unless that is None, and that an error is problem+json."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        sent = ({} if body is None else {"Content-Type": "application/json"}) | self._headers | (headers or {})
        connection = HTTPSConnection(*self.address, context=self._ssl) if self._ssl else HTTPConnection(*self.address)
        try:
            connection.request(method, path, data, sent)
            response = connection.getresponse()
            answer = Answer(response.status, response.headers, response.read())
        finally:
            connection.close()
        assert status in (None, answer.status), answer
        if answer.status >= 400:
            assert answer.headers["Content-Type"] == "application/problem+json"
            assert answer.json["status"] == answer.status
        return answer

    def get(self, path, **options):
        return self("GET", path, **options).json

    def post(self, path, body=None, **options):
        return self("POST", path, body, **options).json


def listen(site, /, *, ssl=None, **http):
    site.configure(http={"listen": "127.0.0.1:0", **http})
    return Api(site.daemon(), ssl=ssl)


def dataset(name, namespace=WAREHOUSE, **facets):
    return {"namespace": namespace, "name": name, "facets": facets}


def event(kind, run="run", *, at=0, job="load", namespace="acme", inputs=(), outputs=(), parent=None, **job_facets):
    """`at` is a second of one minute. A dataset may be just a name."""
    of_parent = {"parent": {"run": {"runId": parent}, "job": {"namespace": namespace, "name": "app"}}}
    return {
        "eventType": kind,
        "eventTime": f"2026-03-01T06:00:{at:02}Z",
        "producer": "https://example.com/tool",
        "run": {"runId": run, "facets": of_parent if parent else {}},
        "job": {"namespace": namespace, "name": job, "facets": job_facets},
        "inputs": [dataset(one) if isinstance(one, str) else one for one in inputs],
        "outputs": [dataset(one) if isinstance(one, str) else one for one in outputs],
    }
