"""The commands run and migrate."""

import gc
import sys

import uvloop

# If structlog finds rich, it imports that and pygments, for tracebacks that assetd never shows. They take 5 MB.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    import structlog

    del sys.modules["rich"]

import structlog

from assetd.cli.local import local_session
from assetd.cli.main import config_file
from assetd.cli.output import say
from assetd.config.settings import Http, find_config, load_config
from assetd.model.errors import AssetdError, BadInput, first_cause
from assetd.service import logs, systemd
from assetd.service.daemon import Daemon, Listener


def run() -> int:
    """Run the daemon. SIGHUP reloads the flows and the config, and SIGTERM stops it."""

    async def serve() -> None:
        await Daemon(await load_config(find_config(config_file.get())), _listener).run()

    logs.configure()
    # A batch is tens of thousands of short-lived objects. At the default of 700, collecting took a quarter of the time.
    gc.freeze()
    gc.set_threshold(50_000, 5, 5)
    log, status = structlog.get_logger(), 0
    try:
        uvloop.run(serve())
    except* AssetdError as errors:
        error = first_cause(errors)
        for line in str(error).splitlines():
            log.error("daemon.refused", error=line)
        status = 2 if isinstance(error, BadInput) else 1
    except* Exception:
        log.error("daemon.crashed", exc_info=True)
        status = 1
    systemd.notify("STATUS=Ended with an error: see the log" if status else "STATUS=Stopped")
    return status


def _listener(settings: Http) -> Listener:
    from assetd.web import listener  # A daemon without `http` is spared its memory.

    return listener.Listener(settings)


async def migrate() -> None:
    """Bring the database's schema up to date. An older daemon that is still running then stops."""
    async with local_session(quiet=False, beside_daemons=True) as call:
        say(f"The schema is up to date, at version {await call.schema_version()}.")
