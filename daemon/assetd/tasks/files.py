"""Files into and out of a task's working directory: `inputFiles` and `outputFiles`."""

import re
import shutil
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any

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
from assetd.runner.files import INTERNAL_PREFIX
from assetd.tasks.copies import LocalCopies

_LANGUAGES = {".sh": Place.SHELL, ".bash": Place.SHELL, ".py": Place.PYTHON, ".sql": Place.SQL, ".json": Place.JSON}
_ONE_EXPRESSION = re.compile(r"\s*\{\{((?!\{\{).)*\}\}\s*", re.DOTALL)
_INSIDE = r"(?!/)(?!(.*/)?\.\.(/|$))[^\0]+"
_CHOICE = re.compile(r"\{([^{},]*+(?:,[^{},]*+)++)\}")
_MOST_CHOICES = 1000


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

    async def stage_files(self, context: RunnerContext) -> LocalCopies:
        """Writes `inputFiles`, and returns the copies that were made for URIs in their texts."""
        copies, files = LocalCopies(context), context.files
        for name, content in self.input_files.items():
            target = await anyio.to_thread.run_sync(_staged, context.working_dir, name)
            try:
                if files.is_uri(content):
                    await files.copy(content, target)
                else:
                    is_code = _LANGUAGES.get(target.suffix.lower(), Place.JSON) is not Place.JSON
                    await anyio.Path(target).write_text(await copies.with_file_uris(content, required=is_code))
            except AssetdError as error:
                raise AssetdError(f"inputFiles: {error}") from None
        return copies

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


def _staged(directory: Path, name: str) -> Path:
    target = (directory / name).resolve()
    if not target.is_relative_to(directory.resolve()):
        raise AssetdError(f"inputFiles: {name!r:.80} is outside the working directory")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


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
