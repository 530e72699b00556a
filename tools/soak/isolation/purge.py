"""Sends purges through a gateway to three healthy nodes and some bad ones, and says what arrived.

The nodes listen on consecutive ports of loopback, the healthy ones last. Beside the purges, ten
requests a second go to the gateway's /neighbour. The last line is a JSON object with the figures.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import multiprocessing
import os
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from multiprocessing.connection import Connection

HEALTHY = 3
NEIGHBOURS_PER_SECOND = 10
SLOW_SECONDS = 2
ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

# For each node, the seconds that each purge took to reach it, by the purge's path.
Arrivals = list[dict[bytes, float]]


class Node(asyncio.Protocol):
    """One connection to a node. A purge's path ends with the time at which its client sent it."""

    def __init__(self, arrivals: dict[bytes, float], kind: str) -> None:
        self.arrivals, self.kind = arrivals, kind

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        method, path, _ = data.split(b" ", 2)
        if method == b"PURGE":
            self.arrivals.setdefault(path, time.monotonic() - float(path.rsplit(b"/", 1)[1]))
        if self.kind == "healthy":
            self.transport.write(ANSWER)
        elif self.kind == "slow":
            asyncio.get_running_loop().call_later(SLOW_SECONDS, self.transport.write, ANSWER)


def drop_syns(port: int) -> list[socket.socket]:
    """Listens with a backlog that is full."""
    listener = socket.create_server(("127.0.0.1", port), backlog=0)
    return [listener, socket.create_connection(("127.0.0.1", port))]


async def serve(first_port: int, kinds: list[str], parent: Connection) -> None:
    """Runs the nodes, and sends the parent their arrivals whenever it asks."""
    loop = asyncio.get_running_loop()
    arrivals: Arrivals = [{} for _ in kinds]

    def protocol(node: int) -> Callable[[], Node]:
        return lambda: Node(arrivals[node], kinds[node])

    listeners: list[object] = []
    for node, kind in enumerate(kinds):
        port = first_port + node
        if kind == "deaf":
            listeners.append(drop_syns(port))
        else:
            server = await loop.create_server(protocol(node), "127.0.0.1", port, backlog=4096)
            listeners.append(server)

    parent.send(None)
    while True:
        await loop.run_in_executor(None, parent.recv)
        parent.send(arrivals)


def run_nodes(first_port: int, kinds: list[str], parent: Connection) -> None:
    # The bad nodes stand for other machines, so they must not take the core from the healthy ones.
    if "healthy" not in kinds:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    asyncio.run(serve(first_port, kinds, parent))


@contextlib.contextmanager
def running(first_port: int, kinds: list[str]) -> Iterator[Callable[[], Arrivals]]:
    """Runs nodes in a process of their own, and gives a function that returns their arrivals."""
    nodes, child = multiprocessing.Pipe()
    process = multiprocessing.Process(target=run_nodes, args=(first_port, kinds, child))
    process.start()
    nodes.recv()

    def arrivals() -> Arrivals:
        nodes.send(None)
        found: Arrivals = nodes.recv()
        return found

    try:
        yield arrivals
    finally:
        process.terminate()
        process.join()


async def ask(port: int, line: Callable[[], str], patience: float) -> str:
    """Returns the status of one request on a new connection, or else what became of it."""
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(f"{line()} HTTP/1.1\r\nHost: shop\r\n\r\n".encode())
            return (await asyncio.wait_for(reader.readexactly(12), patience))[9:].decode()
    except asyncio.TimeoutError:
        return "left"
    except (OSError, asyncio.IncompleteReadError):
        return "dropped"


async def repeat(rate: int, seconds: int, request: Callable[[], Awaitable[str]]) -> Counter[str]:
    """Starts requests at a fixed rate, and counts those that end within 3 s of the last."""
    start, tasks = time.monotonic(), []
    for number in range(rate * seconds):
        await asyncio.sleep(start + number / rate - time.monotonic())
        tasks.append(asyncio.ensure_future(request()))
    done, _ = await asyncio.wait(tasks, timeout=SLOW_SECONDS + 1)
    return Counter(task.result() for task in done)


async def load(arguments: argparse.Namespace) -> tuple[Counter[str], Counter[str]]:
    def line() -> str:
        return f"PURGE /{arguments.mode}/{time.monotonic()}"

    def purge() -> Awaitable[str]:
        return ask(arguments.port, line, arguments.patience)

    def neighbour() -> Awaitable[str]:
        return ask(arguments.port, lambda: "GET /neighbour", 1)

    return await asyncio.gather(
        repeat(arguments.rate, arguments.seconds, purge),
        repeat(NEIGHBOURS_PER_SECOND, arguments.seconds, neighbour),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int, help="the gateway's port")
    parser.add_argument("first_node", type=int, help="the first node's port")
    parser.add_argument("mode", help="the gateway's location")
    parser.add_argument("bad", nargs="*", help="for each bad node: hung, deaf or slow")
    parser.add_argument("--rate", type=int, default=300)
    parser.add_argument("--seconds", type=int, default=12)
    parser.add_argument("--patience", type=float, default=90, help="when a client gives up")
    arguments = parser.parse_args()

    # A collection would stop a process for longer than a purge takes.
    gc.disable()
    with (
        running(arguments.first_node, arguments.bad) as ask_bad,
        running(arguments.first_node + len(arguments.bad), ["healthy"] * HEALTHY) as ask_healthy,
    ):
        purges, neighbours = asyncio.run(load(arguments))
        bad, healthy = ask_bad(), ask_healthy()

    sent = arguments.rate * arguments.seconds
    times = sorted(time for node in healthy for time in node.values())
    slow = [len(node) for node, kind in zip(bad, arguments.bad, strict=True) if kind == "slow"]
    figures = {
        "missed": HEALTHY * sent - len(times),
        "p99": 1000 * times[len(times) * 99 // 100],
        "longest": 1000 * times[-1],
        "refused": purges["503"] + purges["dropped"],
        "neighbours": NEIGHBOURS_PER_SECOND * arguments.seconds - neighbours["200"],
        "slow": 100 * sum(slow) / (sent * len(slow)) if slow else 0,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
