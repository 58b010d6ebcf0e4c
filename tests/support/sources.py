from datetime import timedelta

from assetd.config.sources import Source
from assetd.sources import watcher
from assetd.storage import sources
from support.postgres import run

ASSET = "partner.prices"


def source(place, **keys):
    """An entry of `sources`, for a bucket or a directory."""
    where = {"url": f"{place.url}/in", "options": place.options} if hasattr(place, "url") else {"url": str(place)}
    return {"asset": ASSET, **where, **keys}


def poller(site, entry):
    """What a daemon with this source has, in the test's own process."""
    site.runtime.reconfigure(site.config.model_copy(update={"sources": [Source.model_validate(entry)]}))
    run(watcher.configure(site.runtime))
    return watcher.Watcher(site.runtime, site.runtime.config.sources[0], timedelta())


def poll(site, entry):
    """Polls once, and gives the source's error."""
    run(poller(site, entry).step())
    return run(sources.states(site.db))[0].error


def written(site, key="path"):
    """That key of the metadata of each write, or with None all of it."""
    found = [output["metadata"] for event in site.lineage() for output in event["outputs"]]
    return [one[key] for one in found] if key else found


def put(directory, name, content="x"):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text(content)
    return directory / name
