"""Starts the three nginx of a run: the servers, the module's gateway and the peers' gateway."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import documents
from catalog import Load

HERE = Path(__file__).resolve().parent
WORKER_CORE = os.environ.get("WORKER_CORE", "0")
LOAD_CORE = os.environ.get("LOAD_CORE", "1")


@dataclass
class Gateway:
    port: int
    grpc_port: int
    worker: int

    def cpu_ns(self) -> int:
        """The user and kernel time of all the worker's threads."""
        threads = Path(f"/proc/{self.worker}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads)


@dataclass
class Stage:
    folder: Path
    server_ports: list[int]
    gateways: dict[str, Gateway]

    def gateway(self, who: str) -> Gateway:
        return self.gateways[gateway_of(who)]


def gateway_of(who: str) -> str:
    return "module" if who in ("module", "plain") else "peers"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return [stack.enter_context(listener).getsockname()[1] for listener in listeners]


def lines(template: str, values: list[int]) -> str:
    """A line for each value, with the value in place of {value} and its position in {number}."""
    numbered = enumerate(values, 1)
    return "\n".join(template.format(number=number, value=value) for number, value in numbered)


def upstreams(plain: list[int], tls: list[int], http2: int, pool: str) -> str:
    groups = {f"first{count}": plain[:count] for count in (1, 3, 10, 100)}
    groups |= {f"s{number}": [port] for number, port in enumerate(plain, 1)}
    groups |= {f"tls{number}": [port] for number, port in enumerate(tls, 1)}
    groups |= {"tls": tls, "http2": [http2]}
    return "\n".join(
        f"upstream {name} {{ {lines('server 127.0.0.1:{value};', ports)} {pool} }}"
        for name, ports in groups.items()
    )


def repeated_lines(plain: list[int], tls: list[int], http2: int) -> dict[str, object]:
    """The parts of the configurations that have a line for each server."""
    numbered = [*enumerate(plain, 1), *enumerate(tls, 1), (1, http2)]
    items = (f"{port} '{documents.small_members(number)}';" for number, port in numbered)
    ten = plain[:10]
    task = "fanout_task t{number} http://s{number}/item/$arg_id?lang=$arg_lang forward;"
    route = "location /%s/{number}/ {{ proxy_pass %s{number}/; %s }}"
    return {
        "LISTENS": lines("listen 127.0.0.1:{value} backlog=4096;", plain),
        "TLS_LISTENS": lines("listen 127.0.0.1:{value} ssl;", tls),
        "NUMBERS": "\n".join(f"{port} {number};" for number, port in numbered),
        "ITEMS": "\n".join(items),
        "UPSTREAMS": upstreams(plain, tls, http2, ""),
        "POOLED_UPSTREAMS": upstreams(plain, tls, http2, "include pool.conf;"),
        "TEMPLATED_TASKS": lines(task, ten),
        "SMALL_ROUTES": lines(route % ("small", "http://s", ""), plain),
        "LARGE_ROUTES": lines(route % ("large", "http://s", "include large.conf;"), ten),
        "HUGE_ROUTES": lines(route % ("huge", "http://s", "include huge.conf;"), ten),
        "TLS_ROUTES": lines(route % ("tls", "https://tls", ""), tls),
    }


def write_configurations(folder: Path, values: dict[str, object]) -> None:
    for template in (HERE / "conf").iterdir():
        text = re.sub(r"@(\w+)@", lambda found: str(values[found[1]]), template.read_text())
        (folder / template.name).write_text(text)
    # The workers' user may have no right to read the checkout.
    for name in ("peers.lua", "peers.js"):
        (folder / name).write_text((HERE / name).read_text())

    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    command += " -subj /CN=fleet -addext subjectAltName=DNS:fleet -keyout fleet.key -out fleet.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


def write_documents(folder: Path, loads: list[Load]) -> None:
    needed = {(server, Path(path).name) for load in loads for server, path in load.sources}
    for server, name in needed:
        if name in documents.FILES:
            path = folder / "documents" / str(server) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(documents.file(name, server))


@contextlib.contextmanager
def nginx(folder: Path, name: str, core: str, wrapper: list[str]) -> Iterator[int]:
    """Runs nginx with NAME.conf on one core, and gives the process id of its worker."""
    command = ["taskset", "-c", core, *wrapper, "nginx", "-p", str(folder), "-c", f"{name}.conf"]
    command += ["-e", "stderr", "-g", f"daemon off; pid {name}.pid;"]
    # glibc may give the peers' large buffers back after each request, or not, as earlier loads have
    # left its heap. That can double their CPU, so they are told to keep their memory.
    keep = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
    with subprocess.Popen(command, env=os.environ | (keep if name == "peers" else {})) as master:
        try:
            children = Path(f"/proc/{master.pid}/task/{master.pid}/children")
            while not (workers := children.read_text().split()):
                if master.poll() is not None:
                    sys.exit(f"nginx did not start with {name}.conf")
                time.sleep(0.02)
            yield int(workers[0])
        finally:
            master.terminate()


@contextlib.contextmanager
def start(module: Path, loads: list[Load], wrappers: dict[str, list[str]]) -> Iterator[Stage]:
    """Starts all that these loads need. `wrappers` has the command to run a gateway under."""
    ports = free_ports(115)
    plain, tls, http2 = ports[:100], ports[100:110], ports[110]
    fronts = {"module": ports[111:113], "peers": ports[113:115]}

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        values = {"FOLDER": folder, "MODULE": module.resolve(), "HTTP2_PORT": http2}
        for name, (port, grpc_port) in fronts.items():
            values |= {f"{name.upper()}_PORT": port, f"{name.upper()}_GRPC_PORT": grpc_port}
        write_configurations(folder, values | repeated_lines(plain, tls, http2))
        write_documents(folder, loads)

        stack.enter_context(nginx(folder, "servers", LOAD_CORE, []))
        gateways = {}
        for name, (port, grpc_port) in fronts.items():
            worker = stack.enter_context(nginx(folder, name, WORKER_CORE, wrappers.get(name, [])))
            gateways[name] = Gateway(port, grpc_port, worker)
        yield Stage(folder, plain, gateways)
