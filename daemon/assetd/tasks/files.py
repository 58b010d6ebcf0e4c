"""`inputFiles` and `outputFiles`: files into and out of a task's working directory."""

import re
import shutil
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import anyio

from assetd.model.errors import AssetdError
from assetd.model.fields import Many, Map, Text, spelled
from assetd.runner.context import Context, Task

Relative = Annotated[str, spelled(r"(?!/)(?!(.*/)?\.\.(/|$))[^\0]+", "a path inside the working directory, without ..")]


class WithFiles(Task):
    input_files: Map[Text] = {}
    output_files: Many[Relative] = []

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
        files = [file for file in sorted(directory.glob(pattern)) if file.is_file()]
        if not files and not re.search(r"[*?\[]", pattern):
            raise AssetdError(f"outputFiles: the task did not write {pattern}")
        for file in files:
            name = file.relative_to(directory)
            (store / name).parent.mkdir(parents=True, exist_ok=True)
            uris[str(name)] = Path(shutil.copyfile(file, store / name)).as_uri()
    return uris
