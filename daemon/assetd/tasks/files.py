"""`inputFiles` and `outputFiles`: files into and out of a task's working directory."""

import re
import shutil
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import anyio
from pydantic import BeforeValidator

from assetd.expressions import Place
from assetd.model.errors import AssetdError, BadInput
from assetd.model.fields import Many, Map, Text, spelled
from assetd.model.problems import Path as Property
from assetd.model.values import Json
from assetd.runner.context import Context, Task

OWN = ".assetd-"
"""Begins the names of the runner's files in a working directory. They may hold secrets."""

_LANGUAGES = {".sh": Place.SHELL, ".bash": Place.SHELL, ".py": Place.PYTHON, ".sql": Place.SQL, ".json": Place.JSON}
_ONE_EXPRESSION = re.compile(r"\s*\{\{((?!\{\{).)*\}\}\s*", re.DOTALL)


def _not_a_collection(code: Any) -> Any:
    """Turned into JSON text, its values would stand in quotes that they were not escaped for."""
    if isinstance(code, dict | list):
        raise BadInput("must be text, but YAML reads it as a map or a list. Put it in quotes, or on a line under |")
    return code


Code = Annotated[Text, BeforeValidator(_not_a_collection)]
Relative = Annotated[str, spelled(r"(?!/)(?!(.*/)?\.\.(/|$))[^\0]+", "a path inside the working directory, without ..")]


class WithFiles(Task):
    input_files: Map[Code] = {}
    output_files: Many[Relative] = []

    @classmethod
    def place(cls, path: Property, source: Json) -> Place:
        """An input file is escaped by the end of its name, unless one expression gives all of it, or its URI."""
        match path:
            case ("inputFiles", str(name)) if not _ONE_EXPRESSION.fullmatch(source["inputFiles"][name]):
                return _LANGUAGES.get(Path(name).suffix.lower(), Place.TEXT)
        return super().place(path, source)

    async def stage_files(self, context: Context) -> None:
        state_dir, directory = context.services.config.state_dir, context.working_dir
        for name, content in self.input_files.items():
            await anyio.to_thread.run_sync(_stage, directory, name, content, state_dir)

    async def collect_files(self, context: Context) -> dict[str, str]:
        if not self.output_files:
            return {}
        return await anyio.to_thread.run_sync(_collect, context.working_dir, self.output_files, context.files_dir)


def _stage(directory: Path, name: str, content: str, state_dir: Path) -> None:
    target = (directory / name).resolve()
    if not target.is_relative_to(directory.resolve()):
        raise AssetdError(f"inputFiles: {name!r:.80} is outside the working directory")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not re.fullmatch(r"file:///\S+", content):
        target.write_text(content)
        return
    # The text may be anyone's data, so it must not be able to name just any file.
    source = Path(unquote(content.removeprefix("file://"))).resolve()
    if not any(source.is_relative_to((state_dir / area).resolve()) for area in ("files", "exports")):
        raise AssetdError(f"inputFiles: {content:.200} is not a file that a task made. Read it in the script instead")
    shutil.copyfile(source, target)


def _collect(directory: Path, patterns: list[str], store: Path) -> dict[str, str]:
    uris = {}
    for pattern in patterns:
        found = directory.glob(re.sub(r"\*\*(?!/)", "**/*", pattern))  # To pathlib, ** matches only directories.
        files = sorted(file for file in found if file.is_file() and not file.name.startswith(OWN))
        if not files and not re.search(r"[*?\[]", pattern):
            raise AssetdError(f"outputFiles: the task did not write {pattern}")
        for file in files:
            name = file.relative_to(directory)
            (store / name).parent.mkdir(parents=True, exist_ok=True)
            uris[str(name)] = Path(shutil.copyfile(file, store / name)).as_uri()
    return uris
