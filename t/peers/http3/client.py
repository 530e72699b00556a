"""Usage: client.py PORT PATH [wait]

Sends a GET over HTTP/3, cancels its stream at the first line of standard input, and keeps the
connection until that input ends. With "wait", it prints how the response ends instead.
"""

import asyncio
import ssl
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3_ALPN, ErrorCode, H3Connection
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import QuicEvent, StreamDataReceived, StreamReset


class Client(QuicConnectionProtocol):
    ending: asyncio.Queue[str] = asyncio.Queue()

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, StreamReset):
            self.ending.put_nowait("reset")
        elif isinstance(event, StreamDataReceived) and event.end_stream:
            self.ending.put_nowait("whole")


async def main(port: int, path: str, waits: bool) -> None:
    configuration = QuicConfiguration(alpn_protocols=H3_ALPN, verify_mode=ssl.CERT_NONE)
    connection = connect("127.0.0.1", port, configuration=configuration, create_protocol=Client)

    async with connection as client:
        quic = client._quic
        http = H3Connection(quic)
        stream = quic.get_next_available_stream_id()
        request = {":method": "GET", ":scheme": "https", ":authority": "localhost", ":path": path}
        headers = [(name.encode(), value.encode()) for name, value in request.items()]
        http.send_headers(stream, headers, end_stream=True)
        client.transmit()

        if waits:
            print(await Client.ending.get())
            return
        await asyncio.to_thread(sys.stdin.readline)
        quic.stop_stream(stream, ErrorCode.H3_REQUEST_CANCELLED)
        client.transmit()
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(int(sys.argv[1]), sys.argv[2], "wait" in sys.argv[3:]))
