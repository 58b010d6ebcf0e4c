"""Files into and out of a task's working directory: `inputFiles`, `outputFiles`, and URIs printed into a script."""

import os
import re
import shutil
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote

import anyio
from pydantic import BeforeValidator

from assetd.expressions import Scope
from assetd.expressions.templated import Templated
from assetd.model.errors import BadInput
from assetd.model.fields import Many
from assetd.model.problems import Path as Property
from assetd.model.problems import validate
from assetd.model.values import Json
from assetd.plugin import AssetdError, Context, Map, Model, Place, Task, Text, matching
from assetd.runner.attempt import RunnerContext

INTERNAL_PREFIX = ".assetd-"
"""The prefix of the runner's files in a working directory. They may hold secrets."""

_LANGUAGES = {".sh": Place.SHELL, ".bash": Place.SHELL, ".py": Place.PYTHON, ".sql": Place.SQL, ".json": Place.JSON}
_ONE_EXPRESSION = re.compile(r"\s*\{\{((?!\{\{).)*\}\}\s*", re.DOTALL)
_INSIDE = r"(?!/)(?!(.*/)?\.\.(/|$))[^\0]+"
_CHOICE = re.compile(r"\{([^{},]*+(?:,[^{},]*+)++)\}")
_MOST_CHOICES = 1000
_URI_PATH = r"[A-Za-z0-9_.~%/-]+"


def _not_a_collection(code: Any) -> Any:
    """Refuses a map or a list: as JSON text, its values would stand in quotes that they were not escaped for."""
    if isinstance(code, dict | list):
        raise BadInput("must be text, but YAML reads it as a map or a list. Put it in quotes, or on a line under |")
    return code


Code = Annotated[Text, BeforeValidator(_not_a_collection)]
Relative = Annotated[str, matching(_INSIDE, "a path inside the working directory, without ..")]


class _OutputFiles(Model):
    output_files: Many[Relative]


class WithFiles(Task):
    input_files: Map[Code] = {}
    output_files: Many[Relative] = []

    @classmethod
    def place(cls, path: Property, source: Json) -> Place:
        """Gives an input file the place of its suffix, unless one expression gives all of it, or its URI."""
        match path:
            case ("inputFiles", str(name)) if not _ONE_EXPRESSION.fullmatch(source["inputFiles"][name]):
                return _LANGUAGES.get(Path(name).suffix.lower(), Place.TEXT)
        return super().place(path, source)

    @classmethod
    async def scope_for(cls, properties: Templated[Any], scope: Scope) -> Scope:
        """Adds `outputFiles`, the path of each plain name of that property."""
        if "outputFiles" not in properties.source:
            return scope
        names = validate(_OutputFiles, {"outputFiles": await properties.render_one("outputFiles", scope)}).output_files
        paths = {name: f"{scope.variables['workingDir']}/{name}" for name in names if not _is_glob(name)}
        return replace(scope, variables={**scope.variables, "outputFiles": paths})

    async def stage_files(self, context: RunnerContext) -> None:
        state_dir, directory = context.runtime.config.state_dir, context.working_dir
        for name, content in self.input_files.items():
            await anyio.to_thread.run_sync(_stage, directory, name, content, state_dir)

    async def collect_files(self, context: Context, *, failed: bool = False) -> dict[str, str]:
        """The URIs of the files that are kept. A task that failed need not have written every plain name."""
        if not self.output_files:
            return {}
        directory, store = context.working_dir, context.files_dir
        try:
            return await anyio.to_thread.run_sync(_collect, directory, self.output_files, store, failed)
        except AssetdError as error:
            if not failed:
                raise
            context.log("WARN", str(error))
            return {}


class LocalCopies:
    """Gives a script a copy of each file that it names by URI, so that it cannot change what another task stored."""

    def __init__(self, context: RunnerContext) -> None:
        self.paths: dict[str, str] = {}
        """For each URI, the path of its copy."""
        self._state_dir = context.runtime.config.state_dir
        self._directory = context.working_dir
        self._uri = re.compile(f"{re.escape(self._state_dir.as_uri())}/{_URI_PATH}")

    def names_a_file(self, code: str) -> bool:
        return bool(self._uri.search(code))

    async def put_into(self, code: str) -> str:
        """The code with paths in place of the URIs."""
        return await anyio.to_thread.run_sync(self._uri.sub, self._path, code) if self.names_a_file(code) else code

    def _path(self, found: re.Match[str]) -> str:
        uri = found[0]
        if uri not in self.paths:
            source = None if "%00" in uri else stored_file(uri, self._state_dir)
            if not (source and os.path.isfile(source)):
                return uri
            # The code is escaped already, so the path may hold only such characters as the URI did.
            name = Path(f"{INTERNAL_PREFIX}files", str(len(self.paths)), quote(source.name).replace("%", "_")[-200:])
            copy = self._directory / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
            self.paths[uri] = str(copy if re.fullmatch(_URI_PATH, str(copy)) else name)
        return self.paths[uri]


def stored_file(uri: str, state_dir: Path) -> Path | None:
    """Where the URI leads, if that is among the files that tasks made. It may be anyone's data."""
    file = Path(unquote(uri.removeprefix("file://"))).resolve()
    return file if any(file.is_relative_to((state_dir / area).resolve()) for area in ("files", "exports")) else None


def _stage(directory: Path, name: str, content: str, state_dir: Path) -> None:
    target = (directory / name).resolve()
    if not target.is_relative_to(directory.resolve()):
        raise AssetdError(f"inputFiles: {name!r:.80} is outside the working directory")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not re.fullmatch(r"file:///\S+", content):
        target.write_text(content)
        return
    if not (source := stored_file(content, state_dir)):
        raise AssetdError(f"inputFiles: {content:.200} is not a file that a task made. Read it in the script instead")
    shutil.copyfile(source, target)


def _is_glob(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern) or _CHOICE.search(pattern))


def _globs(pattern: str) -> set[str]:
    """The pattern for pathlib: as it is, and once for each choice that its `{a,b}` groups allow."""
    parts = [part.split(",") if index % 2 else [part] for index, part in enumerate(_CHOICE.split(pattern))]
    chosen = ["".join(choice) for choice in islice(product(*parts), _MOST_CHOICES + 1)]
    if len(chosen) > _MOST_CHOICES:
        raise AssetdError(f"outputFiles: {pattern!r:.80} has more than {_MOST_CHOICES} choices. Use * for some")
    if not all(re.fullmatch(_INSIDE, one, re.DOTALL) for one in chosen):
        raise AssetdError(f"outputFiles: a choice of {pattern!r:.80} is no path inside the working directory")
    if not all(map(_for_pathlib, chosen)):
        raise AssetdError(f"outputFiles: {pattern!r:.80} is no glob of files. Name a file, and put / before any **")
    return {glob for one in (pattern, *chosen) if (glob := _for_pathlib(one))}


def _for_pathlib(pattern: str) -> str | None:
    """The pattern as pathlib spells it, or None if pathlib cannot take it."""
    glob = re.sub(r"\*\*(?!/)", "**/*", pattern)  # To pathlib, ** matches only directories.
    parts = Path(glob).parts
    return glob if parts and all(part == "**" or "**" not in part for part in parts) else None


def _collect(directory: Path, patterns: list[str], store: Path, failed: bool) -> dict[str, str]:
    uris = {}
    for pattern in patterns:
        found = {file for glob in _globs(pattern) for file in directory.glob(glob) if file.is_file()}
        files = sorted(file for file in found if not file.relative_to(directory).parts[0].startswith(INTERNAL_PREFIX))
        if not (files or failed or _is_glob(pattern)):
            raise AssetdError(f"outputFiles: the task did not write {pattern}")
        for file in files:
            name = file.relative_to(directory)
            (store / name).parent.mkdir(parents=True, exist_ok=True)
            uris[str(name)] = Path(shutil.copyfile(file, store / name)).as_uri()
    return uris
