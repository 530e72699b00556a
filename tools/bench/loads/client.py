"""Sends a load's requests to one contestant: one to check its answer, or many to time them."""

import contextlib
import gzip
import http.client
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import NoReturn

import checks
import documents
from catalog import Load
from stage import LOAD_CORE, Stage

CLIENTS = 8
QUERY = "?id=4711&lang=en&ids=" + ",".join(map(str, documents.IDS))


def fetch(
    port: int, path: str, headers: dict[str, str] | None = None, posted: bytes | None = None
) -> tuple[int, bytes]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as server:
        server.request("POST" if posted else "GET", path, posted, headers or {})
        response = server.getresponse()
        return response.status, response.read()


@dataclass
class Client:
    stage: Stage
    load: Load
    who: str

    def __post_init__(self) -> None:
        self.gateway = self.stage.gateway(self.who)
        self.port = self.gateway.grpc_port if self.load.is_grpc else self.gateway.port
        self.path = f"/{self.load.name}/{self.who}{'' if self.load.is_grpc else QUERY}"
        self.url = f"http://127.0.0.1:{self.port}{self.path}"

        # h2load and nghttp take the same options for headers and a body.
        self.options = [f"--header={name}: {value}" for name, value in self.load.headers.items()]
        if self.load.posted:
            posted = self.stage.folder / f"{self.load.name}.posted"
            posted.write_bytes(self.load.posted)
            self.options.append(f"--data={posted}")

    def fail(self, reason: str) -> NoReturn:
        sys.exit(f"{self.path.removesuffix(QUERY)}: {reason}")

    def check(self) -> None:
        """Ends the run unless the answer is made of what the servers send."""
        if self.load.is_grpc:
            echo = subprocess.check_output(["nghttp", "--timeout=60", *self.options, self.url])
            if echo != self.load.posted:
                self.fail(f"the call came back as {echo!r}")
            return

        status, answer = fetch(self.port, self.path, self.load.headers, self.load.posted)
        bodies = [self.body_of(server, path) for server, path in self.load.sources]
        check = checks.report if self.who == "plain" else self.load.check
        try:
            right = status == (202 if check is checks.accepted else 200) and check(answer, bodies)
        except (ValueError, LookupError):
            right = False
        if not right:
            self.fail(f"wrong answer, with status {status}: {answer[:500]!r}")

    def body_of(self, server: int, path: str) -> bytes:
        status, body = fetch(self.stage.server_ports[server - 1], path)
        if status != 200:
            self.fail(f"server {server} answers {path} with status {status}")
        return gzip.decompress(body) if path.endswith(".gz") else body

    def send(self, requests: int) -> None:
        """Returns when all the requests have succeeded, and all their tasks have been sent."""
        served = self.served() if self.load.is_detached else 0
        command = ["taskset", "-c", LOAD_CORE, "h2load", f"-n{requests}", f"-c{CLIENTS}", "-T120"]
        command += self.options if self.load.is_grpc else [*self.options, "--h1"]
        output = subprocess.check_output([*command, self.url], text=True)

        if f" {requests} succeeded" not in output or f"codes: {requests} 2xx" not in output:
            self.fail(f"requests failed:\n{output}")
        # A gRPC call that fails has status 200 too, but no message.
        if self.load.is_grpc and f"({requests * len(documents.GRPC_CALL)}) data" not in output:
            self.fail(f"calls failed:\n{output}")
        if self.load.is_detached:
            self.await_tasks(served + requests * len(self.load.sources))

    def served(self) -> int:
        """How many requests the servers have had, this one included."""
        _, status = fetch(self.stage.server_ports[0], "/status")
        return int(re.findall(rb"\d+", status)[3])

    def await_tasks(self, expected: int) -> None:
        for own_requests in range(1, 1000):
            time.sleep(0.02)
            if self.served() - own_requests >= expected:
                # The worker has yet to read the last responses.
                time.sleep(0.02)
                return
        self.fail("detached tasks did not reach the servers")

    def warm_up(self) -> None:
        """Checks the answer, then fills the pools and lets LuaJIT compile."""
        self.check()
        self.send(max(2 * CLIENTS, self.load.requests // 2))

    def take_turn(self) -> float:
        """The worker's microseconds of CPU for each request of one turn."""
        before = self.gateway.cpu_ns()
        self.send(self.load.requests)
        return (self.gateway.cpu_ns() - before) / 1000 / self.load.requests
