#!/usr/bin/env python3
"""Runs jq's own test files through an nginx that has the module, and counts the results.

A case is the same if all its outputs are equal to jq's, and refused if `nginx -t` does not accept
its program. Every other case is printed, so that a reader can judge it.
"""

import argparse
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

FILES = ["jq", "man", "onig", "manonig", "base64", "uri", "optional"]


@dataclass
class Case:
    program: str
    input: str
    outputs: list[str]


def read_cases(file: Path) -> Iterator[Case]:
    """Leaves out the cases that check the text of jq's own syntax errors."""
    lines = [line for line in file.read_text().split("\n") if not line.lstrip().startswith("#")]
    for block in "\n".join(line if line.strip() else "" for line in lines).split("\n\n"):
        parts = block.strip("\n").split("\n")
        if len(parts) >= 2 and not parts[0].startswith("%%FAIL"):
            yield Case(parts[0], parts[1], parts[2:])


def parse(text: str) -> object:
    """Numbers are compared as doubles, as jq's own test runner compares computed ones."""

    def number(digits: str) -> tuple[float]:
        return (float(Decimal(digits)),)

    return json.loads(text.lstrip("\ufeff"), parse_int=number, parse_float=number, strict=False)


class Nginx:
    def __init__(self, binary: Path, module: Path, folder: Path) -> None:
        self.command = [str(binary), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
        self.module, self.folder = module.resolve(), folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def configure(self, cases: dict[int, Case]) -> None:
        locations = ""
        for number, case in cases.items():
            # An error ends the outputs, as it does in jq's test runner.
            (self.folder / f"{number}.jq").write_text(f"[try ({case.program}\n) catch empty]")
            locations += f"""location = /{number} {{
                fanout_set $outputs $request_body file={number}.jq;
                fanout_format jq $outputs;
            }}"""
        temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        (self.folder / "nginx.conf").write_text(f"""
            load_module {self.module};
            daemon off; master_process off; pid nginx.pid; error_log error.log;
            events {{}}
            http {{
                access_log off;
                {" ".join(f"{name}_temp_path temporary;" for name in temporary)}
                server {{ listen 127.0.0.1:{self.port}; {locations} }}
            }}""")

    def refusal(self, case: Case) -> str:
        self.configure({0: case})
        test = subprocess.run([*self.command, "-t"], capture_output=True, text=True)
        return test.stderr.split("\n")[0] if test.returncode else ""

    def wait(self) -> None:
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        raise SystemExit("nginx did not start")

    def post(self, number: int, body: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("POST", f"/{number}", body.encode())
        response = connection.getresponse()
        return response.status, response.read().decode()


def judge(case: Case, status: int, answer: str) -> str:
    if status == 400:
        return "not JSON"
    try:
        is_same = parse(answer) == [parse(output) for output in case.outputs]
    except ValueError:
        is_same = False
    return "same" if status == 200 and is_same else "different"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", type=Path, help="the folder tests/ of jq's source")
    parser.add_argument("--nginx", type=Path, default="/usr/sbin/nginx")
    parser.add_argument("--module", type=Path, default="dist/ngx_http_fanout_module.so")
    arguments = parser.parse_args()

    cases = [case for name in FILES for case in read_cases(arguments.tests / f"{name}.test")]
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        nginx, accepted = Nginx(arguments.nginx, arguments.module, Path(folder)), {}
        for number, case in enumerate(cases):
            if refusal := nginx.refusal(case):
                counts["refused"] += 1
                print(f"refused: {case.program}\n    {refusal}")
            else:
                accepted[number] = case

        nginx.configure(accepted)
        with subprocess.Popen(nginx.command) as server:
            try:
                nginx.wait()
                for number, case in accepted.items():
                    status, answer = nginx.post(number, case.input)
                    counts[verdict := judge(case, status, answer)] += 1
                    if verdict != "same":
                        print(f"{verdict}: {case.program}\n    input: {case.input}")
                        print(f"    jq:    [{','.join(case.outputs)}]\n    here:  {answer.strip()}")
            finally:
                server.terminate()

    print(f"Of {len(cases)} cases:", ", ".join(f"{n} {kind}" for kind, n in counts.most_common()))


if __name__ == "__main__":
    main()
