"""The settings of assetd.yaml, and how that file is found and loaded."""

import os
import re
from collections.abc import Collection
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator

from assetd.config.documents import Document, read_file
from assetd.config.secrets import config_secrets, read_secret
from assetd.config.sources import Sources
from assetd.expressions import ExpressionError, Scope
from assetd.expressions.templated import Templated
from assetd.model.actors import Access
from assetd.model.errors import BadInput
from assetd.model.fields import ANY_CASE, Count, Duration, Id, Many, Model, Name, Namespace, TimeZone, matching
from assetd.model.limits import MIB, Limits
from assetd.model.partitions import Grain
from assetd.model.problems import Invalid, Problem, validate
from assetd.model.values import Json
from assetd.stores.address import StoreOptions, is_url, parse_url
from assetd.stores.store import require_obstore

NEEDED_ONLY_TO_RUN = ("http", "sources", "storage")
"""The keys whose secrets an operator's commands can do without."""


def _relative_to_config(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", os.path.expanduser(path))


def _is_postgres_url(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise BadInput("must be a URL such as postgresql://assetd@db.example.com/assetd")
    return url


def _default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.split(":")[0])
    if os.geteuid() == 0:
        return Path("/var/lib/assetd")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "assetd")


File = Annotated[
    Path,
    BeforeValidator(lambda name: str(name) if isinstance(name, int) else name),
    AfterValidator(_relative_to_config),
]
"""A path, which if relative starts at the config file's directory."""
RetentionPeriod = Annotated[
    Duration | None, BeforeValidator(lambda keep: None if str(keep).lower() == "forever" else keep)
]
AccessLevel = Annotated[Access, BeforeValidator(lambda access: str(access).lower())]


class NamespaceRules(Model):
    allowed_namespaces: Many[Namespace] | None = None


class Token(Model):
    name: Id
    token: Annotated[str, Field(min_length=1, repr=False)]
    access: AccessLevel = "read"
    namespaces: Many[Namespace] | None = None


class Tls(Model):
    certificate: File
    key: File


class Http(Model):
    listen: Annotated[str, matching(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", "HOST:PORT, such as 127.0.0.1:8470")] = (
        "127.0.0.1:8470"
    )
    tokens: list[Token] = []
    anonymous: AccessLevel = "write"
    """What anyone may do while there are no tokens."""
    tls: Tls | None = None

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    @model_validator(mode="after")
    def _open_only_on_loopback(self) -> Self:
        if self.address[1] > 65535:
            raise Invalid([Problem(("listen",), "a port is a number up to 65535")])
        if not self.tokens and not is_loopback(self.address[0]):
            raise Invalid(
                [Problem(("listen",), "without `tokens`, only loopback is allowed. Add one, or use 127.0.0.1")]
            )
        if self.tokens and "anonymous" in self.model_fields_set:
            raise Invalid([Problem(("anonymous",), "is for a listener without `tokens`. Remove one of the two")])
        return self


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Retention(Model):
    events: RetentionPeriod = timedelta(days=90)
    executions: RetentionPeriod = timedelta(days=30)
    logs: RetentionPeriod = timedelta(days=14)
    files: RetentionPeriod = timedelta(days=7)
    receipts: RetentionPeriod = timedelta(days=365)
    missing_flows: RetentionPeriod = timedelta(days=1)


def _storage_url(text: str, info: ValidationInfo) -> str:
    """The URL in its one spelling. Scripts and DuckDB take it as it is, so no character of it needs escaping."""
    if not text.strip():
        raise BadInput("must be a URL such as s3://BUCKET/PATH, or a directory")
    url = text if is_url(text) else Path(os.path.abspath(_relative_to_config(Path(text), info))).as_uri()
    bucket, prefix = parse_url(url)
    if not re.fullmatch(r"[\w.~/-]*", prefix, re.ASCII):
        raise BadInput(f"the path {prefix!r:.200} may hold only ASCII letters, digits and . _ - ~ /")
    url = Path("/", prefix).as_uri() if bucket == "file://" else f"{bucket}/{prefix}"
    require_obstore(url)
    return url


class Storage(Model):
    """Where the files that tasks hand on are kept, for all daemons."""

    url: Annotated[str, AfterValidator(_storage_url)]
    options: Annotated[StoreOptions, Field(repr=False)] = {}

    @property
    def directory(self) -> Path | None:
        """The path, if it is no bucket."""
        bucket, prefix = parse_url(self.url)
        return Path("/", prefix) if bucket == "file://" else None


class DatasetRule(Model):
    """How to name the assets of the OpenLineage datasets whose namespace fits the pattern `match`."""

    match: Name
    namespace: Namespace | None = None
    id_prefix: (
        Annotated[str, matching(r"([a-zA-Z0-9][a-zA-Z0-9._:-]{0,59})?", "the start of an asset id, or ''")] | None
    ) = None
    partition_by: Annotated[Grain, ANY_CASE] | None = None
    """The period of a run's nominal time that is the partition of what it writes."""
    timezone: TimeZone = "UTC"


class OpenLineage(Model):
    datasets: list[DatasetRule] = []
    streaming_interval: Duration = timedelta(minutes=1)
    run_timeout: Duration = timedelta(hours=12)


class PluginDefault(Model):
    """Values for each task, trigger or exporter whose type begins with `type`. If `forced`, they override its own."""

    type: str
    values: Json
    forced: bool = False


class Config(Model):
    database: Annotated[str, AfterValidator(_is_postgres_url)] | None = None
    state_dir: File = Field(default_factory=_default_state_dir)
    storage: Annotated[Storage | None, BeforeValidator(lambda one: {"url": one} if isinstance(one, str) else one)] = (
        None
    )
    tenant: Namespace = "main"
    flows: Many[File] = []
    workers: Count = 64
    lease: Annotated[Duration, Field(ge=timedelta(seconds=1))] = timedelta(seconds=10)
    drain: Duration = timedelta(seconds=30)
    plugin_defaults: list[PluginDefault] = []
    namespaces: dict[Namespace, NamespaceRules] = {}
    http: Http | None = None
    retention: Retention = Retention()
    limits: Limits = Limits()
    openlineage: OpenLineage = OpenLineage()
    sources: Sources = []

    _file: Path | None = PrivateAttr(None)
    _left_out: list[tuple[str, str]] = PrivateAttr(default_factory=list)

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def warnings(self) -> list[str]:
        return [reason for _, reason in self._left_out]

    def require(self, key: str) -> None:
        """Raises BadInput if this top-level key was left out for want of a secret."""
        if reasons := [reason for name, reason in self._left_out if name == key]:
            raise BadInput("\n".join(reasons))

    def allowed_namespaces(self) -> dict[str, list[str]]:
        rules = self.namespaces.items()
        return {name: rule.allowed_namespaces for name, rule in rules if rule.allowed_namespaces is not None}


def find_config(given: Path | None) -> Path | None:
    """The config file: the one given, or else $ASSETD_CONFIG, ./assetd.yaml or /etc/assetd/assetd.yaml."""
    if named := given or os.environ.get("ASSETD_CONFIG"):
        return Path(named).absolute()
    usual = (Path("assetd.yaml"), Path("/etc/assetd/assetd.yaml"))
    found = next((file.absolute() for file in usual if os.path.exists(file)), None)
    if not found and os.path.exists("assetd.yml"):
        raise BadInput("assetd.yml is not read. Rename it to assetd.yaml, or name it with -c")
    return found


async def load_config(file: Path | None, optional_keys: Collection[str] = ()) -> Config:
    """Reads, renders and validates the config. With no file, it gives the defaults.

    A top-level key in `optional_keys` is left out, with a warning, if it needs a secret that is not set.
    """
    documents = read_file(file, MIB, "a config file may be") if file else []
    document = documents[0] if documents else Document(str(file), {}, {(): 1})
    home = file.parent if file else Path.cwd()
    left_out = []
    try:
        if len(documents) > 1 or not isinstance(document.value, dict):
            raise Invalid([Problem((), "must be one map of settings, such as `flows: [flows]`")])
        source = {key: value for key, value in document.value.items() if value is not None}
        if "flows" not in source and file and (home / "flows").is_dir():
            source["flows"] = ["flows"]
        # Plugin defaults are rendered with the task, so that their secrets are never stored.
        defaults = {"pluginDefaults": source.pop("pluginDefaults", [])}
        unset = _unset_secrets(Templated(Config, source | defaults))
        if needed := [problem for problem in unset if problem.path[0] not in optional_keys]:
            raise Invalid(needed)
        for problem in unset:
            source.pop(problem.path[0], None)
            left_out.append((str(problem.path[0]), document.locate(problem)))
        rendered = await Templated(Config, source).render(Scope({}, {"secret": config_secrets.reveal}))
        config = validate(Config, rendered | defaults, home)
    except Invalid as invalid:
        lines = map(document.locate, sorted(invalid.problems, key=document.line_of))
        raise BadInput(config_secrets.mask("\n".join(lines))) from None
    except ExpressionError as error:
        raise BadInput(f"{file}: {error}") from None
    config._file, config._left_out = file, left_out
    return config


def _unset_secrets(config: Templated[Config]) -> list[Problem]:
    problems = []
    for path, template in config.templates.items():
        for name in template.secrets if path[0] != "pluginDefaults" else ():
            try:
                read_secret(name)
            except BadInput as error:
                problems.append(Problem(path, str(error)))
    return problems
