"""The `assetd` command. A subcommand's module is imported only when it runs, so that `--help` is quick."""

import os
import signal
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter

config_file: ContextVar[Path | None] = ContextVar("config_file", default=None)
server: ContextVar[str | None] = ContextVar("server", default=None)

app = App(
    name="assetd",
    help="Starts flows when data assets change, and ships their lineage.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    exit_on_error=False,
    help_format="plaintext",
)

_COMMANDS = {
    "demo": ("demo:demo", "Show the main job, from an asset write to shipped lineage."),
    "init": ("setup:init", "Write a starter config with example flows."),
    "validate": ("setup:validate", "Check the config and the flows, with no database."),
    "schema": ("setup:schema", "Print the JSON Schema of flows or of the config."),
    "run": ("daemon:run", "Run the daemon."),
    "migrate": ("daemon:migrate", "Bring the database's schema up to date."),
    "status": ("status:show", "Show daemons, lag, the queue, next ticks and parked items."),
    "report": ("report:report", "Apply reports from a file or standard input."),
    "catch-up": ("shipping:catch_up", "Do all that is due, ship the lineage, and exit."),
    "ship": ("shipping:ship", "Run the flows that hold an AssetShipper."),
    "replay": ("triggers:replay", "Queue executions for past events that have none."),
    "explain": ("triggers:explain", "Say why an asset's events did or did not start a flow."),
    "why": ("readiness:why", "Say why an asset is not up to date."),
    "backfill": ("readiness:backfill", "Queue a flow for a range of partitions or of ticks."),
    "waiting": ("readiness:waiting", "List, release and drop the groups of events that wait."),
    "partition": ("readiness:partition", "List an asset's partitions."),
    "flow": ("flows:app", "List, run, test, compare, pause and resume flows."),
    "execution": ("executions:app", "List, show, retry and kill executions, and read their logs."),
    "asset": ("assets:app", "List, show, set, rename and lock assets, and see their usage, graph and impact."),
    "job": ("jobs:app", "List and show the runs of outside jobs."),
    "event": ("events:app", "List and follow asset events."),
    "kv": ("kv:app", "Read and write the KV store."),
    "parked": ("parked:app", "List, retry and drop what could not be applied or delivered."),
    "token": ("tokens:app", "Make a token for the HTTP API."),
}
_LOCAL = ("run", "demo", "init", "validate", "schema", "migrate", "flow test", "flow diff")
"""These work with this machine's files. They pass over ASSETD_URL, and refuse --server."""
for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
    app.command(f"assetd.cli.{target}", name=name, help=summary, sort_key=order)


@app.meta.default
def _launch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    config: Annotated[Path | None, Parameter(name=["--config", "-c"])] = None,
    url: Annotated[str | None, Parameter(name="--server")] = None,
) -> object:
    """Starts flows when data assets change, and ships their lineage.

    Parameters
    ----------
    config
        The config file. By default $ASSETD_CONFIG, then ./assetd.yaml, then /etc/assetd/assetd.yaml.
    url
        A daemon's URL, to use in place of a config and a database. By default $ASSETD_URL, unless --config is given.
        The token is $ASSETD_TOKEN.
    """
    if url is not None:
        from assetd.model.errors import BadInput

        if not url:  # An unset variable in a script must not lead to this machine's database.
            raise BadInput("--server is empty. Give it the daemon's URL, or leave it out")
        for name in _LOCAL:
            if name.split() == list(tokens[: len(name.split())]):
                raise BadInput(f"`assetd {name}` works with this machine's files, so it takes no --server")
    config_file.set(config)
    server.set(url or (None if config else os.environ.get("ASSETD_URL")))
    return app(tokens)


def main() -> NoReturn:
    try:
        status = app.meta()
        sys.stdout.flush()
    except CycloptsError:
        status = 2
    except (Exception, KeyboardInterrupt) as error:
        status = _explain(error)
    sys.exit(status if isinstance(status, int) else 0)


def _explain(error: BaseException) -> int:
    from assetd.config.secrets import config_secrets, without_passwords
    from assetd.model.errors import AssetdError, BadInput, Interrupted, first_cause
    from assetd.model.values import printable

    error = first_cause(error)
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    if not isinstance(error, AssetdError | OSError | KeyboardInterrupt):
        raise error
    for line in without_passwords(config_secrets.mask(str(error))).splitlines():
        print(f"error: {printable(line)}", file=sys.stderr)
    if isinstance(error, KeyboardInterrupt | Interrupted):
        return 128 + signal.SIGINT
    return 2 if isinstance(error, BadInput) else 1
