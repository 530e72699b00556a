"""Tells whether an answer is right, given the bodies that the servers send when asked directly."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any

Check = Callable[[bytes, list[bytes]], bool]


def parsed(bodies: list[bytes]) -> list[Any]:
    return [json.loads(body) for body in bodies]


def results(answer: bytes, key: str) -> list[Any]:
    return [result[key] for result in json.loads(answer)["results"].values()]


def report(answer: bytes, bodies: list[bytes]) -> bool:
    return results(answer, "body") == parsed(bodies)


def report_of_text(answer: bytes, bodies: list[bytes]) -> bool:
    return [text.encode() for text in results(answer, "body")] == bodies


def report_of_binary(answer: bytes, bodies: list[bytes]) -> bool:
    return [base64.b64decode(text) for text in results(answer, "body_base64")] == bodies


def ndjson(answer: bytes, bodies: list[bytes]) -> bool:
    """The lines come in the order in which the tasks ended."""
    *lines, totals = parsed(answer.splitlines())
    found = sorted(json.dumps(line["body"]) for line in lines)
    return found == sorted(map(json.dumps, parsed(bodies))) and totals["succeeded"] == len(bodies)


def html(answer: bytes, bodies: list[bytes]) -> bool:
    """The page has no bodies, but it names each server."""
    return b"<html" in answer and len(set(re.findall(rb"127\.0\.0\.1:\d+", answer))) == len(bodies)


def only_bodies(answer: bytes, bodies: list[bytes]) -> bool:
    return list(json.loads(answer).values()) == parsed(bodies)


def merged(answer: bytes, bodies: list[bytes]) -> bool:
    def merge(earlier: object, later: object) -> object:
        if isinstance(earlier, dict) and isinstance(later, dict):
            return earlier | {key: merge(earlier.get(key), value) for key, value in later.items()}
        if isinstance(earlier, list) and isinstance(later, list):
            return earlier + later
        return later

    expected = None
    for body in parsed(bodies):
        expected = merge(expected, body)
    # Debian's cjson writes an empty array as an empty object, and the bodies have none of those.
    return bool(json.loads(answer.replace(b":{}", b":[]")) == expected)


def scrape(answer: bytes, bodies: list[bytes]) -> bool:
    """Each family is described once, and followed by every server's samples with one more label."""
    expected: dict[bytes, list[bytes]] = {}
    for body in bodies:
        for family, samples in families(body):
            expected.setdefault(family, []).extend(samples)

    label = re.compile(rb'fanout_task="[^"]*",|,fanout_task="[^"]*"')
    found = [
        (family, [label.sub(b"", sample) for sample in samples if label.search(sample)])
        for family, samples in families(answer)
        if family != b"fanout_up"
    ]
    return found == list(expected.items())


def families(exposition: bytes) -> list[tuple[bytes, list[bytes]]]:
    found: list[tuple[bytes, list[bytes]]] = []
    for line in exposition.splitlines():
        if line.startswith(b"# TYPE "):
            found.append((line.split()[2], []))
        elif not line.startswith(b"#"):
            found[-1][1].append(line)
    return found


def batch(answer: bytes, bodies: list[bytes]) -> bool:
    return [response["body"] for response in json.loads(answer)["responses"]] == parsed(bodies)


def one_body(answer: bytes, bodies: list[bytes]) -> bool:
    return answer in bodies


def accepted(_answer: bytes, _bodies: list[bytes]) -> bool:
    """Detached tasks are not in the answer. The client counts them at the servers instead."""
    return True
