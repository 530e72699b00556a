"""Counts the user-space instructions of a few loads with callgrind, beside proxy_pass.

A count depends on the compiler and the C library, so a budget is a ratio to proxy_pass's count.
"""

import argparse
import contextlib
import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUDGETS = HERE / "budgets.json"
TOLERANCE = 1.05

# Each server's answer has this word once, so the answers can be counted in any format.
MARK = b"gamma"
BODY = json.dumps({"id": 12345, "tags": ["alpha", "beta", MARK.decode()], "note": "x" * 130})
BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/131.0.0.0 Safari/537.36 Edg/131.0.0.0",
    "Accept": "application/json, text/plain, */*",
    "Accept-Language": "de-CH,de;q=0.9,en;q=0.8,fr;q=0.7",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Referer": "https://shop.example/garden/chairs?page=3&sort=rating",
    "Origin": "https://shop.example",
    "Sec-Ch-Ua": '"Microsoft Edge";v="131", "Chromium";v="131", "Not_A Brand";v="24"',
    "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Linux"',
    "Sec-Fetch-Dest": "empty",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Site": "same-origin",
    "Authorization": "Bearer " + "t" * 180,
    "Cookie": "; ".join(f"c{number}={'v' * 30}" for number in range(6)),
    "X-Request-Id": "7c9e6679-7425-40de-944b-e07fc1f90ae7",
}


QUERY = "?id=4711&lang=en&ids=" + ",".join(str(item) for item in range(1001, 1011))
BATCH = {"requests": [{"id": str(n), "method": "GET", "url": f"/item/{n}"} for n in range(20)]}


@dataclass
class Load:
    """The requests to one location of gateway.conf."""

    location: str
    tasks: int
    headers: dict[str, str] = field(default_factory=lambda: {"User-Agent": "count.py"})
    body: str | None = None


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return [stack.enter_context(listener).getsockname()[1] for listener in listeners]


@contextlib.contextmanager
def nginx(
    name: str, values: dict[str, object], port: int, folder: Path, wrapper: list[str]
) -> Iterator[None]:
    """Runs nginx with the configuration `name`, from the moment that it listens on `port`."""
    text = re.sub(r"@(\w+)@", lambda found: str(values[found[1]]), (HERE / name).read_text())
    (folder / name).write_text(text)

    with subprocess.Popen([*wrapper, "nginx", "-p", folder, "-c", name, "-e", "stderr"]) as process:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                if process.poll() is not None:
                    sys.exit(f"nginx did not start with {name}")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


class Meter:
    """Sends requests to the nginx under callgrind, on one connection."""

    def __init__(self, port: int, folder: Path, profiles: Path | None) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.folder, self.profiles, self.dumps = folder, profiles, 0

    def count(self, load: Load) -> float:
        """The instructions of one request, once its connections are open."""
        times = max(40, 400 // load.tasks)
        self.send(load, 10)
        self.dump()
        self.send(load, times)
        profile = self.dump()

        if self.profiles:
            self.profiles.mkdir(parents=True, exist_ok=True)
            shutil.copy(profile, self.profiles / f"{load.location}.x{times}")
        total = re.search(r"^summary: (\d+)", profile.read_text(), re.MULTILINE)
        assert total, f"{profile} has no summary"
        return int(total[1]) / times

    def send(self, load: Load, times: int) -> None:
        method = "POST" if load.body else "GET"
        for _ in range(times):
            self.connection.request(method, f"/{load.location}{QUERY}", load.body, load.headers)
            response = self.connection.getresponse()
            text = response.read()
            if (response.status, text.count(MARK)) != (200, load.tasks):
                sys.exit(f"/{load.location} answered {response.status}: {text[:500]!r}")

    def dump(self) -> Path:
        """The profile of all that has happened since the last one."""
        self.connection.request("GET", "/mark")
        self.connection.getresponse().read()
        self.dumps += 1
        return self.folder / f"callgrind.{self.dumps}"


def measure(module: Path, profiles: Path | None) -> tuple[float, dict[str, float]]:
    """The count of proxy_pass, and that of each load."""
    port, http2_port, *ports = free_ports(102)
    target = "http://one/item/$arg_id?lang=$arg_lang"
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    values: dict[str, object] = {
        "MODULE": module.resolve(),
        "BODY": BODY,
        "PORT": port,
        "HTTP2_PORT": http2_port,
        "FIRST_PORT": ports[0],
        "LISTENS": "".join(f"listen 127.0.0.1:{each};" for each in ports),
        "SERVERS": "".join(f"server 127.0.0.1:{each};" for each in ports),
        "TEMPLATED": "".join(f"fanout_task t{each} {target} forward;" for each in range(10)),
        "TEMP_PATHS": "".join(f"{kind}_temp_path {kind};" for kind in kinds),
    }

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        callgrind = ["valgrind", "--quiet", "--tool=callgrind"]
        callgrind += [f"--callgrind-out-file={folder}/callgrind"]
        callgrind += ["--dump-before=ngx_http_send_response"]
        with (
            nginx("backend.conf", values, http2_port, folder, []),
            nginx("gateway.conf", values, port, folder, callgrind),
        ):
            meter = Meter(port, folder, profiles)
            return meter.count(Load("proxy", 1)), count_loads(meter)


def count_loads(meter: Meter) -> dict[str, float]:
    one, hundred = meter.count(Load("one", 1)), meter.count(Load("hundred", 100))
    pooled = (hundred - one) / 99

    def per_task(load: Load) -> float:
        """All that a request costs beyond a plain one with no task, divided among its tasks."""
        return (meter.count(load) - (one - pooled)) / load.tasks

    batch = Load("batch", 20, {"Content-Type": "application/json"}, json.dumps(BATCH))
    return {
        "A request with one `raw` task": meter.count(Load("raw", 1)),
        "Each further pooled task": pooled,
        "A templated task with forwarded headers": per_task(Load("templated", 10, BROWSER)),
        "A batch item": per_task(batch),
        "A task over HTTP/2": per_task(Load("http2", 10)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path)
    parser.add_argument("--record", action="store_true", help="make these counts the budgets")
    parser.add_argument("--profiles", type=Path, help="keep callgrind's files in this folder")
    arguments = parser.parse_args()

    proxy, counts = measure(arguments.module, arguments.profiles)
    if arguments.record:
        ratios = {name: round(count / proxy, 3) for name, count in counts.items()}
        BUDGETS.write_text(json.dumps(ratios, indent=4) + "\n")
    budgets = json.loads(BUDGETS.read_text())

    print("|  | Instructions | Against `proxy_pass` | Budget |\n|---|--:|--:|--:|")
    print(f"| A request through `proxy_pass` | {proxy:,.0f} | 1 | |")
    for name, count in counts.items():
        print(f"| {name} | {count:,.0f} | {count / proxy:.3f} | {budgets[name]:.3f} |")

    over = [name for name, count in counts.items() if count / proxy > budgets[name] * TOLERANCE]
    if over:
        sys.exit(f"more than {TOLERANCE - 1:.0%} over the budget: {'; '.join(over)}")


if __name__ == "__main__":
    main()
