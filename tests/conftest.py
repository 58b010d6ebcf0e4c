import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import asyncpg
import pytest
from hypothesis import HealthCheck, settings

from assetd.storage.database import Database
from support.postgres import Postgres, Sql, run
from support.receiver import Receiver
from support.s3 import S3
from support.site import SHARED, Site

# A shell starts background jobs with SIGINT ignored, which the processes under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A store without credentials would ask a cloud's metadata address for some, and one without an endpoint the cloud.
NOWHERE = "127.0.0.1:9"
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ |= dict.fromkeys(("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT", "AWS_ENDPOINT"), f"http://{NOWHERE}")
os.environ |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), NOWHERE)

# The same examples on every run, and no limits of time, which on a busy machine say nothing about a test.
settings.register_profile(
    "assetd", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("assetd")


def is_quick(test):
    """A test is in the quick tier unless a fixture gives it PostgreSQL or S3, or it is marked `slow`."""
    return not {"postgres", "s3"} & {*test.fixturenames} and not test.get_closest_marker("slow")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that need no database and are not slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[test for test in items if not is_quick(test)])
        items[:] = filter(is_quick, items)


@pytest.fixture(autouse=True)
def keep_quick_tests_pure(request, monkeypatch):
    """Fails a quick test that connects to PostgreSQL, or starts it or assetd."""
    if not is_quick(request.node):
        return
    start = subprocess.Popen.__init__

    def refuse(*arguments, **options):
        pytest.fail("a quick test may not use PostgreSQL or run assetd. Use `site`, or add @pytest.mark.slow")

    def start_another_program(self, args, *arguments, **options):
        words = args.split() if isinstance(args, str) else args
        if {"assetd", "initdb", "pg_ctl", "postgres"} & {os.path.basename(word) for word in words}:
            refuse()
        start(self, args, *arguments, **options)

    monkeypatch.setattr(asyncpg, "connect", refuse)
    monkeypatch.setattr(subprocess.Popen, "__init__", start_another_program)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def template(postgres):
    name = postgres.create()
    db = Database(postgres.url(name), "main")
    run(db.open())
    run(db.close())
    return name


@pytest.fixture
def new_database(postgres, template):
    """Makes migrated databases, and gives their URLs."""
    names = []

    def create():
        names.append(postgres.create(template))
        with Sql(postgres.url(names[-1])) as sql:
            sql("UPDATE assetd.identity SET id = gen_random_uuid()")
        return postgres.url(names[-1])

    yield create
    for name in names:
        postgres.drop(name)


@pytest.fixture
def database(new_database):
    return new_database()


@pytest.fixture
def new_site(tmp_path, new_database):
    sites = []

    def create(database=None):
        sites.append(Site(tmp_path / f"site{len(sites)}", database or new_database()))
        return sites[-1]

    yield create
    for site in sites:
        site.close()


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture(scope="module")
def module_site(postgres, template, tmp_path_factory):
    """One site for a whole module. To share a daemon, the module overrides `site` and yields this one's `serving()`."""
    name = postgres.create(template)
    site = Site(tmp_path_factory.mktemp("site"), postgres.url(name))
    yield site
    site.close()
    postgres.drop(name)


@pytest.fixture
def home():
    """Unlike pytest's own directories, the server's account can enter this one."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed. scripts/bootstrap installs it where there is micromamba or conda")
    with S3() as server:
        yield server


@pytest.fixture
def bucket(s3):
    return s3.bucket()


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("Kestra's and OpenLineage's published material is not in ../shared")
    return SHARED
