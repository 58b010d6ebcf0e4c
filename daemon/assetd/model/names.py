"""The names that an asset has beside its id: aliases, and OpenLineage datasets.

Each is looked up by a key that has the form of an id. An alias is its own key. A dataset has one for each of its
spellings, and one for its canonical spelling, which all of those share. Keys are stored, so they must not change.
"""

import re
from typing import NamedTuple

from assetd.model.errors import BadInput
from assetd.model.reports import digest

MOST_NAMES = 1000
"""The limit on the keys of one asset."""
_FILE_SYSTEMS = frozenset({"file", "s3", "gs", "hdfs", "abfs", "abfss", "wasb", "wasbs", "dbfs", "ftp", "sftp"})

_SCHEMES = {"s3a": "s3", "s3n": "s3", "postgresql": "postgres"}
_WITHOUT_HOST = ("file", "dbfs", "bigquery", "pubsub")
_IN_A_FILE = ("duckdb", "sqlite")
"""Their namespace holds the path of a file, in which case and slashes matter."""
_PORTS = {
    "postgres": 5432,
    "mysql": 3306,
    "redshift": 5439,
    "oracle": 1521,
    "mssql": 1433,
    "sqlserver": 1433,
    "db2": 50000,
    "teradata": 1025,
    "cassandra": 9042,
    "crate": 4200,
    "trino": 8080,
    "presto": 8080,
    "hive": 9083,
    "hdfs": 8020,
    "kafka": 9092,
    "ftp": 21,
    "sftp": 22,
    "http": 80,
    "https": 443,
}
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://([^/@]*@)?([^/]*)(.*)", re.DOTALL)
_HOST_ALONE = re.compile(r"[^:,]+|\[[^\]]*\]")
_UNQUOTED = re.compile(r'("[^"]*")|[^"]+')
_BEGINS_AS_DATASET = re.compile(r"\w[\w.:+-]*/.")
_HASHED = re.compile(r".*:[0-9a-f]{12}")


class Dataset(NamedTuple):
    """A dataset's name in OpenLineage, in one spelling."""

    namespace: str
    name: str

    def __str__(self) -> str:
        namespace = self.namespace if self.namespace.endswith("://") else self.namespace.removesuffix("/")
        return f"{namespace}/{self.name.removeprefix('/')}"

    @property
    def is_file(self) -> bool:
        return Dataset(self.namespace, "").canonical().system in _FILE_SYSTEMS

    @classmethod
    def parse(cls, text: str) -> "Dataset":
        """Reads NAMESPACE/NAME. The namespace ends after its host, unless it is the path of a database's file."""
        scheme, slashes, rest = text.partition("://") if _URL.match(text) else ("", "", text)
        host, _, name = rest.rpartition("/") if scheme.lower() in _IN_A_FILE else rest.partition("/")
        if not (name and scheme + host):
            raise BadInput(f"{text!r:.160} is no dataset. Write NAMESPACE/NAME, as in s3://lake/raw/orders")
        return cls(scheme + slashes + host, name)

    @property
    def system(self) -> str:
        """The kind of system that the namespace names, such as `postgres` for postgres://host:5432."""
        return re.sub(r"[^a-z0-9._-]+", "_", self.namespace.lower().partition(":")[0]).strip("._-")[:40] or "dataset"

    def canonical(self) -> "Dataset":
        """The spelling that all of this dataset's spellings have in common."""
        namespace, name = _canonical_namespace(self.namespace), self.name
        scheme = namespace.partition(":")[0]
        if scheme in _FILE_SYSTEMS:
            name = _path(name)
        elif scheme == "snowflake":
            name = _UNQUOTED.sub(lambda found: found[1] or found[0].upper(), name)
        return Dataset(namespace, name)

    def hashed_id(self, prefix: str | None = None) -> str:
        """An id for this very spelling: as much of the name as fits, and a hash that keeps datasets apart."""
        start = f"{self.system}:" if prefix is None else prefix
        words = re.sub(r"[^a-zA-Z0-9._-]+", "_", self.name.replace("/", ".")).strip("._-")
        readable = (start + words[len(start) - 137 :]).lstrip("._-") or "dataset"
        return f"{readable}:{digest(self.namespace, self.name).hex[:12]}"

    @property
    def key(self) -> str:
        """The key of its canonical spelling."""
        return self.canonical().hashed_id()


class OtherName(NamedTuple):
    """A key that leads to an asset, and the dataset that it stands for, if any."""

    key: str
    asset_id: str
    dataset: Dataset | None = None
    is_alias: bool = False
    """People know the key as an id, so it is listed among the asset's names."""

    @classmethod
    def stored(cls, key: str, asset_id: str, dataset: list[str] | None, is_alias: bool) -> "OtherName":
        return cls(key, asset_id, Dataset(*dataset) if dataset else None, is_alias)


def is_hashed(asset_id: str) -> bool:
    return bool(_HASHED.fullmatch(asset_id))


def key_of(text: str) -> str:
    """The key by which an id, an alias, or a dataset as NAMESPACE/NAME is looked up. An id never holds a slash."""
    return Dataset.parse(text).key if _BEGINS_AS_DATASET.match(text) else text


def _canonical_namespace(namespace: str) -> str:
    if (bare := namespace.lower().rstrip(":/")) in _WITHOUT_HOST:
        return bare
    if not (url := _URL.fullmatch(namespace)):
        return namespace
    scheme, user, host, path = url.groups("")
    scheme = _SCHEMES.get(scheme.lower(), scheme.lower())
    if scheme in _IN_A_FILE:
        return f"{scheme}://{user}{host}{path}"
    port = f":{_PORTS[scheme]}" if scheme in _PORTS and _HOST_ALONE.fullmatch(host) else ""
    return f"{scheme}://{user}{host.lower()}{port}/{_path(path)}".removesuffix("/")


def _path(text: str) -> str:
    return "/".join(filter(None, text.split("/")))
