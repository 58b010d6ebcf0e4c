"""The peers, each in a process of its own: `python -m bench.peers NAME ARGUMENT…`."""

import json
import sys
import time
from pathlib import Path


async def pgqueuer(database, url):
    import aiohttp
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries, QueueManager

    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(database))))
    async with aiohttp.ClientSession() as session:

        @manager.entrypoint("webhook")
        async def call(job):
            async with session.post(url, data=job.payload, headers={"Content-Type": "application/json"}) as response:
                await response.read()

        # As many at once as assetd's default `workers`.
        await manager.run(batch_size=32, max_concurrent_tasks=64)


def openlineage(file, url):
    """Prints the seconds that the library's transport takes. Building the events is not counted."""
    import attrs
    from openlineage.client.event_v2 import RunState

    from assetd_exporters.openlineage.events import Translator

    translator, events = Translator("urn:bench", {}, None, True, print), []
    for line in Path(file).read_text().splitlines():
        start = translator.start(json.loads(line))
        events += [start, attrs.evolve(start, eventType=RunState.COMPLETE)]
    _emit(events, url)


def relay(file, url):
    """The same for events that are JSON already."""
    _emit([json.loads(line) for line in Path(file).read_text().splitlines()], url)


def _emit(events, url):
    from openlineage.client.transport.http import HttpConfig, HttpTransport

    transport = HttpTransport(HttpConfig(url=url))
    began = time.perf_counter()
    for event in events:
        transport.emit(event)
    print(time.perf_counter() - began)


def listing(url, settings):
    """Lists for ever."""
    from obstore.store import from_url

    store = from_url(url, **json.loads(settings))
    while True:
        sum(map(len, store.list(chunk_size=1000)))


if __name__ == "__main__":
    if sys.argv[1] == "pgqueuer":
        import uvloop

        uvloop.run(pgqueuer(*sys.argv[2:]))
    else:
        {"openlineage": openlineage, "relay": relay, "listing": listing}[sys.argv[1]](*sys.argv[2:])
