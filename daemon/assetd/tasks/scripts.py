"""Tasks that run shell or Python as a local process."""

import os
import re
import shutil
import sys
import tempfile
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

import anyio
from pydantic import BeforeValidator
from pydantic.alias_generators import to_camel

from assetd.expressions import ExpressionError, is_template, leaves_open
from assetd.flows.steps import refused
from assetd.model.errors import BadInput
from assetd.model.fields import ONE_OR_MORE, Many
from assetd.model.reports import digest
from assetd.model.values import Json
from assetd.plugin import AssetdError, Context, Map, Model, Outcome, Place, Problem, State, Text, run_process
from assetd.runner.attempt import RunnerContext
from assetd.runner.files import INTERNAL_PREFIX
from assetd.tasks.copies import LocalCopies
from assetd.tasks.files import Code, WithFiles
from assetd.tasks.printed import OutputReader, describe_exit

_PROCESS = "io.kestra.plugin.core.runner.Process"
_ALTERNATIVE = (
    "To use a container, call docker or podman in `commands`, or run the flow on Kestra with assetd.kestra.StartFlow"
)
_STOP_IF_FAILED = '\n_status=$?; [ "$_status" -eq 0 ] || exit "$_status"'
_READS_URIS = re.compile(
    r"""\bfile:(?=[/'"}])|['"]:?//+['"]|\burl(open|retrieve|parse|split)\b|\bfrom_uri\b|\buri\ *=\ *True\b
    |\[7:\]|:7\}|\bcut\ +-[bc]\ *8-  # These cut off the seven characters of file://
    |\bcurl\b(?!(\{\{[^}\n]*+\}\}|(?!\{\{)[^|;&\n]|\\\n)*?(http|@|-T|--upload-file))  # A curl with no server""",
    re.VERBOSE,
)
_PIP_SETTINGS = ("PIP_", "HTTPS_PROXY", "NO_PROXY")

_building: dict[Path, anyio.Lock] = defaultdict(anyio.Lock)


def _local_only(runner: Any) -> Any:
    if isinstance(runner, dict) and runner.get("type") != _PROCESS:
        raise BadInput(f"tasks run as local processes: use {_PROCESS}, or no taskRunner. {_ALTERNATIVE}")
    return runner


def _exiting_on_failure(command: str) -> str:
    """The command with a check of its status where it needs one: `set -e` alone lets `a && b` fail unnoticed."""
    goes_on = re.search(r"(&&|\||\\)\Z", command.rstrip()[-2:])
    return command + _STOP_IF_FAILED if "&&" in command and not goes_on else command


def _texts(properties: Iterable[Any]) -> list[str]:
    """The texts of properties that are each a text or a list."""
    return [str(text) for one in properties for text in (one if isinstance(one, list) else [one])]


class _Runner(Model):
    type: str


Commands = Annotated[list[Code], ONE_OR_MORE]


class _Process(WithFiles):
    places = {"commands": Place.SHELL, "beforeCommands": Place.SHELL, "script": Place.SHELL}

    env: Map[Text] = {}
    before_commands: Commands = []
    task_runner: Annotated[_Runner | None, BeforeValidator(_local_only)] = None
    container_image: Annotated[
        None, refused(f"tasks run as local processes, not in an image. Remove it. {_ALTERNATIVE}")
    ] = None

    @classmethod
    def mistakes(cls, source: Json) -> Iterator[Problem]:
        """Refuses a command that leaves a quote open: commands are escaped one by one, but run as one script."""
        commands = [
            ((name, index), command)
            for name in ("beforeCommands", "commands", "script")
            if cls.places[name] is Place.SHELL and (given := source.get(name))
            for index, command in enumerate(given if isinstance(given, list) else [given])
            if isinstance(command, str)
        ]
        last = max((index for index, (_, command) in enumerate(commands) if is_template(command)), default=0)
        for path, command in commands[:last]:
            with suppress(ExpressionError):  # Compiling it has said so.
                if leaves_open(command):
                    message = "may leave a quote or a heredoc open around a later expression. Make them one command"
                    yield Problem(path, message)
                    return

    @abstractmethod
    async def prepare(self, context: RunnerContext) -> tuple[list[str], dict[str, str]]:
        """The shell commands to run, and what they need in their environment."""

    async def run(self, context: Context) -> Outcome:
        assert isinstance(context, RunnerContext)
        copies = await self.stage_files(context)
        task = await self._with_paths(copies, context)
        commands, env = await task.prepare(context)
        script = context.working_dir / f"{INTERNAL_PREFIX}commands.sh"
        await anyio.Path(script).write_text(
            "\n".join(["set -e", *map(_exiting_on_failure, task.before_commands + commands), ""])
        )
        env = {"WORKING_DIR": str(context.working_dir)} | env
        for name, value in self.env.items():
            env[name] = await copies.with_file_uris(value, required=context.files.is_uri(value))
        output, limits = OutputReader(context, copies.originals), context.limits
        code = await run_process(["/bin/sh", script.name], context.working_dir, env, limits, output)
        output.check()
        await copies.refuse_changes()
        files = await self.collect_files(context, failed=bool(code))
        outputs = {"exitCode": code, "vars": output.vars, "outputFiles": files}
        if code:
            error = f"the process {describe_exit(code)}: {output.last_error}".rstrip(": ")
            return Outcome(State.FAILED, outputs, copies.explained(error))
        return Outcome(State.SUCCESS, outputs)

    async def _with_paths(self, copies: LocalCopies, context: RunnerContext) -> Self:
        """The task with local paths for the files' URIs in its code, unless that code is written for URIs."""
        code = {name: value for name, value in self if name in ("before_commands", "commands", "script")}
        written = "\n".join(_texts(context.source.get(to_camel(name)) for name in (*code, "input_files")))
        sign = _READS_URIS.search(written)
        if sign and any(map(copies.names_a_file, _texts(code.values()))):
            context.log("INFO", f"Files are given as URIs, not as paths, because the script holds {sign[0]!r}.")
        localize = copies.with_file_uris if sign else copies.with_paths
        for name, value in code.items():
            texts = [await localize(text) for text in _texts([value])]
            code[name] = texts if isinstance(value, list) else texts[0]
        return self.model_copy(update=code)


class ShellCommands(_Process):
    commands: Commands

    async def prepare(self, context: RunnerContext) -> tuple[list[str], dict[str, str]]:
        return self.commands, {}


class ShellScript(_Process):
    script: Code

    async def prepare(self, context: RunnerContext) -> tuple[list[str], dict[str, str]]:
        return [self.script], {}


class _Python(_Process):
    dependencies: Many[Text] = []

    async def environment(self, context: RunnerContext) -> dict[str, str]:
        programs = (
            await _with_dependencies(self.dependencies, context) if self.dependencies else Path(sys.executable).parent
        )
        return {
            "PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
        }


class PythonCommands(_Python):
    commands: Commands

    async def prepare(self, context: RunnerContext) -> tuple[list[str], dict[str, str]]:
        return self.commands, await self.environment(context)


class PythonScript(_Python):
    places = _Python.places | {"script": Place.PYTHON}

    script: Code

    async def prepare(self, context: RunnerContext) -> tuple[list[str], dict[str, str]]:
        await anyio.Path(context.working_dir / f"{INTERNAL_PREFIX}script.py").write_text(self.script)
        return [f"python3 {INTERNAL_PREFIX}script.py"], await self.environment(context)


async def _with_dependencies(dependencies: list[str], context: RunnerContext) -> Path:
    """The programs of a cached virtual environment. Its link appears only once it is complete."""
    state_dir = context.runtime.config.state_dir
    link = state_dir / "environments" / digest(sys.version, sys.base_prefix, sorted(dependencies)).hex
    async with _building[link]:
        if not link.exists():
            link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            built = Path(tempfile.mkdtemp(dir=link.parent))
            context.log("INFO", f"Installing {', '.join(dependencies)}")
            pip = {name: value for name, value in os.environ.items() if name.upper().startswith(_PIP_SETTINGS)}
            install = [f"{built}/bin/pip", "install", "-q", "--no-input", "--disable-pip-version-check", "--"]
            try:
                for command in ([sys.executable, "-m", "venv", str(built)], [*install, *dependencies]):
                    output = OutputReader(context)
                    if await run_process(command, built, pip, context.limits, output):
                        raise AssetdError(f"the dependencies could not be installed: {output.last_error}")
                (built / "link").symlink_to(built.name)
                (built / "link").replace(link)
            except BaseException:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(shutil.rmtree, built, True)
                raise
    return link.resolve() / "bin"
