"""Usage: server.py CERTIFICATE KEY NAME=ADDRESS...

Runs a gRPC server for each name, with TLS for the name "secure", and prints "ready". Messages are
JSON. A request may hold orders for each server under its name:

    {"a": {"head": true, "count": MESSAGES, "wait": SECONDS, "at": MESSAGE,
           "code": STATUS, "message": TEXT}}

A call that ends prints "NAME done", or "NAME cancelled".
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

Context = grpc.aio.ServicerContext[bytes, bytes]
CODES = {code.value[0]: code for code in grpc.StatusCode}


async def answer(name: str, requests: list[bytes], context: Context) -> AsyncIterator[bytes]:
    messages = [json.loads(request) for request in requests]
    orders: dict[str, Any] = messages[0].get(name, {})
    reply = {
        "server": name,
        "got": messages,
        "left": context.time_remaining(),
        "metadata": {key: str(value) for key, value in context.invocation_metadata() or ()},
    }
    context.set_trailing_metadata((("x-last", name),))
    if orders.get("head"):
        await context.send_initial_metadata((("x-first", name),))

    # A cancellation that comes while a message is being written raises nothing here.
    is_done = False
    context.add_done_callback(lambda _: is_done or print(name, "cancelled", flush=True))
    for number in range(orders.get("count", 0 if "code" in orders else 1)):
        await asyncio.sleep(orders.get("wait", 0) if number == orders.get("at", 0) else 0)
        yield json.dumps({**reply, "number": number}).encode()
    is_done = True
    print(name, "done", flush=True)
    if "code" in orders:
        await context.abort(CODES[orders["code"]], orders.get("message", ""))


async def start(name: str, address: str, tls: grpc.ServerCredentials) -> grpc.aio.Server:
    async def call(requests: AsyncIterator[bytes], context: Context) -> AsyncIterator[bytes]:
        async for message in answer(name, [request async for request in requests], context):
            yield message

    # On the wire, a call of one message each way is a stream like any other.
    methods: dict[str, Any] = {"Call": grpc.stream_stream_rpc_method_handler(call)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test.Pod", methods)])
    if name == "secure":
        server.add_secure_port(address, tls)
    else:
        server.add_insecure_port(address)
    await server.start()
    return server


async def main(certificate: str, key: str, *places: str) -> None:
    tls = grpc.ssl_server_credentials([(Path(key).read_bytes(), Path(certificate).read_bytes())])
    named = (place.split("=") for place in places)
    servers = [await start(name, address, tls) for name, address in named]
    print("ready", flush=True)
    await servers[0].wait_for_termination()


asyncio.run(main(*sys.argv[1:]))
