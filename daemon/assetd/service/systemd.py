"""Tells systemd how the daemon is doing. Without systemd it does nothing."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

import anyio


def notify(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.setblocking(False)
            channel.sendto("\n".join(lines).encode(), "\0" + address[1:] if address.startswith("@") else address)


async def keep_watch(status: Callable[[], str]) -> None:
    """Feeds the watchdog for as long as the event loop turns, whatever the state of the database."""
    pause = min(int(os.environ.get("WATCHDOG_USEC", "30000000")) / 3e6, 5)
    while "NOTIFY_SOCKET" in os.environ:
        notify("WATCHDOG=1", f"STATUS={status()}")
        await anyio.sleep(pause)
