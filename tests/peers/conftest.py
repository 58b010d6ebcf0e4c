import json
import os
import subprocess
from contextlib import suppress
from typing import NamedTuple
from urllib.request import urlopen

import pytest

from support.peers import environment
from support.waiting import free_port, wait_for


class Feast(NamedTuple):
    url: str

    def get(self, path):
        """An answer of its lineage API, or None while it is not up."""
        with suppress(OSError), urlopen(f"{self.url}/api/v1/lineage/openlineage/{path}") as answer:
            return json.load(answer)

    def edges(self):
        return {(edge["source_name"], edge["target_name"]) for edge in self.get("graph")["edges"]}


@pytest.fixture
def feast(tmp_path):
    """A real Feast, as a consumer of OpenLineage."""
    programs, port, home = environment("feast", "feast==0.68.*", "openlineage-python"), free_port(), tmp_path / "feast"
    consumer = {"enabled": True, "connection_string": "sqlite:///lineage.db"}
    store = {"project": "demo", "provider": "local", "registry": "registry.db"}
    store["openlineage"] = {"enabled": True, "transport_type": "console", "consumer": consumer}
    home.mkdir()
    (home / "feature_store.yaml").write_text(json.dumps(store))
    quiet = os.environ | {"FEAST_USAGE": "False", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}
    command = [programs / "feast", "serve_lineage", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=home, env=quiet) as server:
        try:
            found = Feast(f"http://127.0.0.1:{port}")
            wait_for(lambda: server.poll() is not None or found.get("graph"), 300)
            assert server.poll() is None
            yield found
        finally:
            server.kill()


@pytest.fixture
def dbt(tmp_path):
    """A function that writes files into a dbt project, or with None removes them, and runs `dbt-ol build` there."""
    programs = environment("dbt", "--only-binary=:all:", "openlineage-dbt", "dbt-duckdb", "dbt-core<1.12")
    home = tmp_path / "shop"
    (home / "models").mkdir(parents=True)
    (home / "dbt_project.yml").write_text("{name: shop, profile: shop}")
    profile = "shop: {target: dev, outputs: {dev: {type: duckdb, path: analytics.duckdb, threads: 1}}}"
    (home / "profiles.yml").write_text(profile)

    def build(url, models, flags=()):
        for name, text in models.items():
            (home / "models" / name).write_text(text) if text else (home / "models" / name).unlink()
        env = os.environ | {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "OPENLINEAGE_URL": url,
            "OPENLINEAGE_API_KEY": "for-dbt",
            "OPENLINEAGE_NAMESPACE": "acme",
            "DO_NOT_TRACK": "1",
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "False",
        }
        command = [programs / "dbt-ol", *flags, "build", "--profiles-dir", "."]
        done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
        return done.stdout + done.stderr

    return build
