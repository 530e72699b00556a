"""Usage: cancel.py PORT PATH

Sends a GET over HTTP/3, cancels its stream at the first line of standard input, and keeps the
connection until that input ends.
"""

import asyncio
import ssl
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3_ALPN, ErrorCode, H3Connection
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import QuicEvent


class Client(QuicConnectionProtocol):
    def quic_event_received(self, event: QuicEvent) -> None:
        """Nothing that the server says matters here."""


async def main(port: int, path: str) -> None:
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

        await asyncio.to_thread(sys.stdin.readline)
        quic.stop_stream(stream, ErrorCode.H3_REQUEST_CANCELLED)
        client.transmit()
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(int(sys.argv[1]), sys.argv[2]))
