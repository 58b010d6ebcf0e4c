"""Reads the flow files, all or nothing."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from assetd.config.documents import Document, parse, read_bytes
from assetd.config.settings import Config, PluginDefault
from assetd.flows import plugins
from assetd.flows.flow import Flow
from assetd.model.errors import BadInput
from assetd.model.problems import Invalid, Problem, validate
from assetd.model.values import Json, dumps

_PLUGIN_LISTS = ("tasks", "errors", "finally", "triggers", "assetExporters")
_BRANCHES = {"io.kestra.plugin.core.flow.If": ("then", "else"), "io.kestra.plugin.core.flow.Switch": ("defaults",)}


class Loaded(NamedTuple):
    """A flow that was read from a file."""

    flow: Flow
    source: Json
    """The flow as it is stored, with the plugin defaults written in."""
    document: Document


class _File(NamedTuple):
    digest: bytes
    """Of the file's content, and of the settings that bear on how it is read."""
    flows: list[Loaded]


class FlowFiles:
    """Reads flow files again and again, and parses only those whose content has changed."""

    def __init__(self) -> None:
        self._parsed: dict[Path, _File] = {}

    def load(self, config: Config) -> list[Loaded]:
        """Reads the flows that the config names. Raises BadInput, with one line for each mistake in any file."""
        loaded: dict[str, Loaded] = {}
        errors: list[str] = []
        seen = {os.path.realpath(config.file)} if config.file else set()
        settings = repr((config.limits.flow_size, config.plugin_defaults)).encode(errors="backslashreplace")
        before, self._parsed = self._parsed, {}
        for file in _files(config.flows, seen, errors):
            try:
                data = read_bytes(file, config.limits.flow_size)
                digest = hashlib.sha256(settings + data).digest()
                if (known := before.get(file)) and known.digest == digest:
                    self._parsed[file] = known
                else:
                    mistakes: list[str] = []
                    known = _File(digest, _flows_in(file, data, config, mistakes))
                    errors += mistakes
                    # A third party's plug-in may look at anything while it checks a task, such as another file.
                    if not mistakes and not any(plugins.names_third_party(dumps(one.source)) for one in known.flows):
                        self._parsed[file] = known
            except BadInput as error:
                errors.append(str(error))
                continue
            for one in known.flows:
                if (first := loaded.setdefault(one.flow.key, one)) is not one:
                    message = f"{one.flow.key} is defined in {first.document.source} too. Keep one"
                    errors.append(one.document.locate(Problem(("id",), message)))
        if errors:
            raise BadInput("\n".join(errors))
        return list(loaded.values())


def load_flows(config: Config) -> list[Loaded]:
    """`FlowFiles.load`, for one who reads them once."""
    return FlowFiles().load(config)


def _flows_in(file: Path, data: bytes, config: Config, errors: list[str]) -> list[Loaded]:
    """The valid flows of one file. The mistakes of the others go to `errors`."""
    found = []
    for whole in parse(data, str(file), config.limits.flow_size, "limits.flowSize"):
        for document in whole.split():
            try:
                source = _with_defaults(document.value, config.plugin_defaults)
                found.append(Loaded(validate(Flow, source), source, document))
            except Invalid as invalid:
                errors += map(document.locate, sorted(invalid.problems, key=document.line_of))
    return found


def _files(places: Sequence[Path], seen: set[str], errors: list[str]) -> Iterator[Path]:
    """The files at these paths and the YAML files under them, each once. Unreadable directories go to `errors`."""
    for place in places:
        if (real := os.path.realpath(place)) in seen:
            continue
        seen.add(real)
        if not place.is_dir():
            yield place
            continue
        try:
            entries = sorted(entry for entry in place.iterdir() if not entry.name.startswith("."))
        except OSError as error:
            errors.append(f"{place}: cannot be read: {error.strerror}")
            continue
        yield from _files([e for e in entries if e.is_dir() or e.suffix.lower() in (".yml", ".yaml")], seen, errors)


def _with_defaults(source: Any, shared: list[PluginDefault]) -> Any:
    """A flow's source with the plugin defaults written in, both its own and the config's, which are `shared`."""
    own = []
    with suppress(Invalid, AttributeError, TypeError):  # Validating the flow then says what is wrong.
        own = [validate(PluginDefault, entry) for entry in source.get("pluginDefaults") or []]
    # From strongest to weakest: the config's forced defaults, the flow's forced defaults, the task's own values,
    # the flow's other defaults, and the config's other defaults.
    forced = [default for default in (*shared, *own) if default.forced]
    fallback = [default for default in (*own, *shared) if not default.forced]

    def apply(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        type_name = str(entry.get("type"))
        for default in reversed(forced):
            entry = _overlaid(entry, default.values) if type_name.startswith(default.type) else entry
        for default in fallback:
            entry = _overlaid(default.values, entry) if type_name.startswith(default.type) else entry
        if type_name in _BRANCHES and isinstance(cases := entry.get("cases"), dict):
            entry = entry | {"cases": apply_to_lists(cases, cases)}
        return apply_to_lists(entry, (*_PLUGIN_LISTS, *_BRANCHES.get(type_name, ())))

    def apply_to_lists(holder: Json, keys: Iterable[str]) -> Json:
        return holder | {key: [*map(apply, holder[key])] for key in keys if isinstance(holder.get(key), list)}

    return apply(source)


def _overlaid(below: Any, above: Any) -> Any:
    """Merges two values, and maps key by key. Where they differ, `above` wins."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}
    return above
