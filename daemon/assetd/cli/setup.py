"""Commands that need no database: init, validate and schema."""

import json
import shutil
from pathlib import Path
from typing import Literal

from assetd.cli.main import config_file
from assetd.cli.output import note, say
from assetd.config.settings import Config, find_config, load_config
from assetd.flows.loading import load_flows
from assetd.flows.schema import config_schema, flow_schema
from assetd.flows.steps import names_of
from assetd.model.errors import BadInput
from assetd.model.values import counted
from assetd.service.advice import notes, warnings
from assetd.service.cluster import inaccessible_parent
from assetd.stores.store import Store

STARTER = Path(__file__).with_name("starter")


def init(directory: Path = Path(), /) -> None:
    """Write a starter config with example flows. No file is overwritten."""
    if directory.is_file():
        raise BadInput(f"{directory} is a file. Name a directory")
    names = sorted(file.relative_to(STARTER) for file in STARTER.rglob("*.y*ml"))
    if taken := [name for name in names if (directory / name).exists()]:
        raise BadInput(f"{directory / taken[0]} exists already. Choose another directory")
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(STARTER / name, directory / name)
        say(f"Wrote {directory / name}")
    config = directory / "assetd.yaml"
    if closed := inaccessible_parent(directory / "state"):
        config.write_text(config.read_text().replace("\nstateDir:", "\n# stateDir:"))
        say(f"\nThe state goes to /var/lib/assetd: the database's user cannot enter {closed}.")
    enter = "" if directory == Path() else f"  cd {directory}\n"
    say(f"\nNext:\n{enter}  assetd flow run example.load_orders\n  assetd catch-up\n  assetd execution list")


async def validate(*files: Path, strict: bool = False) -> int:
    """Check the config and the flows, with no database.

    Parameters
    ----------
    files
        Flow files or directories to check instead of those in the config.
    strict
        Exit with 2 on warnings too, but not on notes.
    """
    config = await load_config(find_config(config_file.get()), optional_keys=names_of(Config))
    if config.file and [file.resolve() for file in files] == [config.file.resolve()]:
        files = ()
    for place in (*config.sources, config.storage):
        if place and place.options:
            await Store(place.url, place.options).check_options()
    loaded = load_flows(config.model_copy(update={"flows": list(files)}) if files else config)
    found = [*config.warnings, *warnings(loaded)]
    if files and not loaded:
        found.append(f"there is no flow in {', '.join(map(str, files))}")
    for warning in found:
        note(f"warning: {warning}")
    for remark in notes(loaded):
        note(f"note: {remark}")
    checked = "" if files else f"{config.file or 'No config file, so the defaults'}: "
    say(f"{checked}{counted(len(loaded), 'flow')} valid, {counted(len(found), 'warning')}.")
    return 2 if strict and found else 0


def schema(of: Literal["flow", "config"] = "flow", /) -> None:
    """Print the JSON Schema of flows or of the config, for an editor."""
    print(json.dumps(flow_schema() if of == "flow" else config_schema(), indent=2))
