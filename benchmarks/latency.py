"""A loopback HTTPS proxy that makes the user's index seem further away."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


async def _forward(reader, writer, seconds):
    """Each chunk is late by the same time, so requests that overlap still do."""
    queue = asyncio.Queue()

    async def deliver():
        while (item := await queue.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
        writer.close()

    delivery = asyncio.create_task(deliver())
    with suppress(ConnectionError):
        while chunk := await reader.read(1 << 20):
            queue.put_nowait((time.monotonic() + seconds, chunk))
    queue.put_nowait((0, b""))
    await delivery


@contextmanager
def delaying_proxy(seconds: float) -> Iterator[str]:
    """Yield the address of a proxy that adds this long to every round trip."""

    async def tunnel(reader, writer):
        host, port = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().split(":")
        far_reader, far_writer = await asyncio.open_connection(host, int(port))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(_forward(reader, far_writer, seconds), _forward(far_reader, writer, 0))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(tunnel, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
