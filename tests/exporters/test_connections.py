"""The OpenLineage exporter's HTTP client, against a server that sends exactly the bytes it is given."""

import asyncio
import re
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress

import pytest
import uvloop

from assetd_exporters.openlineage.connections import LONGEST_BODY, Connections, NoAnswer

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
EMPTY = OK + b"Content-Length: 0\r\n\r\n"
REFUSAL = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 2\r\n\r\nno"
HANG_UP = None


class Server:
    """Answers the first request with the pieces, and each later one with REFUSAL."""

    def __init__(self, pieces):
        self.pieces, self.requests, self.writers = pieces, [], []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                self.requests.append(head + await reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1])))
                pieces, self.pieces = self.pieces, [REFUSAL]
                for piece in pieces:
                    if piece is HANG_UP or writer.is_closing():
                        return
                    writer.write(piece)
                    await asyncio.sleep(0)


@asynccontextmanager
async def talking(*pieces, timeout=60):
    server = Server(pieces)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/in"
        with closing(Connections(url, None, timeout)) as connections:
            yield server, lambda: connections.post(connections.head({}), b"{}")


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def on_loop(request):
    return request.param


def bytewise(answer):
    return [bytes([byte]) for byte in answer]


ANSWERS = {
    "a length": (bytewise(OK + b"content-LENGTH:  2 \r\n\r\nab"), 200, b"ab", 1),
    "chunks": (bytewise(CHUNKED + b"1;x=y\r\na\r\nA\r\n0123\r\n6789\r\n0\r\nT: 1\r\n\r\n"), 200, b"a0123\r\n6789", 1),
    "no content": ([b"HTTP/1.1 204\r\n\r\n"], 204, b"", 1),
    "interim answers": ([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: a\r\n\r\n", EMPTY], 200, b"", 1),
    "bare line feeds": ([b"HTTP/1.1 201 Created\nContent-Length: 1\n\na"], 201, b"a", 1),
    "told to close": ([OK + b"Connection: Close\r\nContent-Length: 0\r\n\r\n"], 200, b"", 2),
    "HTTP/1.0": ([b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n"], 200, b"", 2),
    "no length": ([OK + b"\r\na", b"b", HANG_UP], 200, b"ab", 2),
    "cut short": ([OK + b"Content-Length: 9\r\n\r\nab", HANG_UP], 200, b"ab", 2),
    "a bad chunk": ([CHUNKED + b"1\r\na\r\n-1\r\n"], 200, b"a", 2),
    "too long": ([OK + b"Content-Length: 9999999\r\n\r\n", b"a" * (LONGEST_BODY + 1)], 200, b"a" * LONGEST_BODY, 2),
    "answered twice": ([EMPTY + EMPTY], 200, b"", 2),
}


@pytest.mark.parametrize(("pieces", "status", "body", "connections"), ANSWERS.values(), ids=ANSWERS)
def test_an_answer_is_read_to_its_end_and_never_taken_for_the_next(on_loop, pieces, status, body, connections):
    async def scene():
        async with talking(*pieces) as (server, post):
            first, second = await post(), await post()
        assert (first.status, first.body, second.status, second.body) == (status, body, 400, b"no")
        assert len(server.writers) == connections

    on_loop(scene())


@pytest.mark.parametrize("act", [lambda writer: writer.write(EMPTY), lambda writer: writer.write_eof()])
def test_a_connection_on_which_the_server_speaks_unasked_or_hangs_up_is_replaced(on_loop, act):
    async def scene():
        async with talking(EMPTY) as (server, post), asyncio.timeout(30):
            await post()
            act(server.writers[0])
            await server.writers[0].wait_closed()
            assert (await post()).status == 400

    on_loop(scene())


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        ([HANG_UP], "closed the connection"),
        ([OK, HANG_UP], "closed the connection"),
        ([b"220 mail ready\r\n\r\n"], "not HTTP"),
        ([OK + b"Content-Length: 0\r\nContent-Length: 2\r\n\r\n"], "not HTTP"),
        ([OK + b"a" * 100_000], "too long"),
        ([OK], "timed out"),
    ],
)
def test_what_is_no_answer_fails_only_its_own_request(on_loop, pieces, reason):
    async def scene():
        async with talking(*pieces, timeout=1 if reason == "timed out" else 60) as (server, post):
            with pytest.raises(NoAnswer, match=reason):
                await post()
            assert ((await post()).status, len(server.writers)) == (400, 2)

    on_loop(scene())


def test_the_head_has_each_header_once_and_the_credentials_of_the_url():
    given = {"User-Agent": "assetd", "user-agent": "ours", "Content-Length": "1", "accept-encoding": "br"}

    head = Connections("http://a:b%40@[::1]:81/x?y=1#z", None, 1).head(given)

    assert head.decode().split("\r\n") == [
        "POST /x?y=1 HTTP/1.1",
        "Host: [::1]:81",
        "Accept: */*",
        "user-agent: ours",
        "Accept-Encoding: identity",
        "Authorization: Basic YTpiQA==",
        "Content-Length: ",
    ]


@pytest.mark.parametrize("headers", [{"A": "secret\r\nB: c"}, {"A b": "secret"}, {"authorization": "secret"}])
def test_a_header_that_cannot_be_sent_is_refused_without_its_value(headers):
    with pytest.raises(ValueError, match="header") as raised:
        Connections("http://a:b@127.0.0.1", None, 1).head(headers)
    assert "secret" not in str(raised.value)


@pytest.mark.slow
def test_loading_the_exporters_imports_no_library_that_only_shipping_needs():
    program = "import sys, assetd_exporters.files, assetd_exporters.openlineage.exporter; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"aiohttp", "amazon", "openlineage", "requests", "httpx2", "obstore"}.isdisjoint(loaded)
