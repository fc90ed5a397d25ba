"""TLS in front of a plain server. Loopback only."""

import asyncio
import ssl
import threading
from contextlib import suppress

import trustme

LOOPBACK = "127.0.0.1"


class Authority:
    """A throwaway CA, whose certificate is in `file`."""

    def __init__(self, file):
        self.file = file
        self._ca = trustme.CA()
        self._ca.cert_pem.write_to_path(file)

    def server(self, name=LOOPBACK):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(name).configure_cert(context)
        return context


class TlsFront:
    """Listens on `port` inside a `with` block, and relays to the port `behind`."""

    def __init__(self, behind, context):
        self._behind, self._context = behind, context

    def __enter__(self):
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._server = self._runner.run(asyncio.start_server(self._serve, LOOPBACK, 0, ssl=self._context))
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.hang_up()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._runner.close()

    def hang_up(self):
        """On every client, also those in mid-handshake."""

        async def end_all():
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others)

        asyncio.run_coroutine_threadsafe(end_all(), self._loop).result()

    async def _serve(self, reader, writer):
        writers = [writer]
        with suppress(OSError, EOFError, asyncio.CancelledError):
            back_reader, back_writer = await asyncio.open_connection(LOOPBACK, self._behind)
            writers.append(back_writer)
            await asyncio.gather(_copy(reader, back_writer), _copy(back_reader, writer))
        for each in writers:
            each.transport.abort()


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
