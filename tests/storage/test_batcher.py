"""Group commit, when a batch fails."""

import asyncio

from assetd.model.errors import Unavailable
from assetd.storage.batcher import Batcher


def submit_all(items, write):
    async def together():
        batcher = Batcher(write)
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return asyncio.run(together())


def test_a_bad_item_fails_alone_and_the_others_are_written_once_and_in_order():
    written = []

    async def write(items):
        if 5 in items:
            raise ValueError("five")
        written.extend(items)
        return [item * 10 for item in items]

    results = submit_all(range(8), write)

    assert [str(result) for result in results] == ["0", "10", "20", "30", "40", "five", "60", "70"]
    assert written == [0, 1, 2, 3, 4, 6, 7]


def test_an_outage_fails_the_whole_batch_with_one_try():
    tries = []

    async def write(items):
        tries.append(items)
        raise Unavailable("down")

    assert [type(result) for result in submit_all(range(4), write)] == [Unavailable] * 4
    assert tries == [[0, 1, 2, 3]]


def test_a_half_that_is_written_is_answered_before_the_other_half_is():
    async def scenario():
        answered = asyncio.Event()

        async def write(items):
            if len(items) > 1:
                raise ValueError("too many")
            if items == ["second"]:
                await asyncio.wait_for(answered.wait(), 30)
            return items

        batcher = Batcher(write)
        first, second = (asyncio.create_task(batcher.submit(item)) for item in ("first", "second"))
        first.add_done_callback(lambda _: answered.set())
        return await first, await second

    assert asyncio.run(scenario()) == ("first", "second")
