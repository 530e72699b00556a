"""Times loads beside their peers, or profiles one. The header of `run` has examples."""

import argparse
import re
import signal
import sys
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path

import stage
import table
from catalog import TABLES, Load
from client import Client, fetch


def choose(names: list[str]) -> list[Load]:
    """Each name is that of a table, or a pattern for those of loads."""
    known = [load for loads in TABLES.values() for load in loads]
    chosen: dict[str, Load] = {}
    for name in names:
        found = TABLES.get(name) or [load for load in known if fnmatchcase(load.name, name)]
        if not found:
            sys.exit(f'"{name}" is not one of: {" ".join([*TABLES, *(k.name for k in known)])}')
        chosen |= {load.name: load for load in found}
    return list(chosen.values())


def compare(module: Path, loads: list[Load], rounds: int) -> None:
    """Every contestant takes a short turn in every round, so that noise falls on all alike."""
    turns: dict[str, table.Turns] = {load.name: {} for load in loads}
    with stage.start(module, loads, {}) as running:
        clients = [Client(running, load, who) for load in loads for who in load.contestants]
        for client in clients:
            client.warm_up()
        for _ in range(rounds):
            for client in clients:
                turns[client.load.name].setdefault(client.who, []).append(client.take_turn())
            # No contestant is always the first of its load.
            clients.reverse()
    print(table.render([(load, turns[load.name]) for load in loads]))


def keep_running(module: Path, load: Load, who: str, seconds: float) -> None:
    with stage.start(module, [load], {}) as running:
        client = Client(running, load, who)
        client.warm_up()
        print(f"for {seconds:g} seconds: perf record -g -p {client.gateway.worker}", flush=True)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            client.send(load.requests * 10)


def count_instructions(module: Path, load: Load, who: str, profile: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        # The worker writes the profile, and may run as another user.
        folder = Path(name)
        folder.chmod(0o777)
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", "--vgdb=no"]
        # The gateways' location /mark calls this function, and of the contestants only njs does.
        callgrind += ["--dump-before=ngx_http_send_response"]
        callgrind += [f"--callgrind-out-file={folder}/%p"]

        with stage.start(module, [load], {stage.gateway_of(who): callgrind}) as running:
            client = Client(running, load, who)
            client.warm_up()
            fetch(client.gateway.port, "/mark")
            client.send(load.requests)
            fetch(client.gateway.port, "/mark")
            counts = (folder / f"{client.gateway.worker}.2").read_text()

    # callgrind_annotate would count a call that began before the profile as the caller's own cost.
    profile.write_text(counts.replace("\ncalls=0 ", "\ncalls=1 "))
    total = int(re.findall(r"^summary: (\d+)", counts, re.MULTILINE)[0])
    print(f"{total // load.requests:,} instructions a request; {profile} has {load.requests}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["loads"], help="tables, loads or patterns")
    parser.add_argument("--module", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--keep", type=float, metavar="SECONDS", help="keep one load running")
    parser.add_argument("--callgrind", type=Path, metavar="FILE", help="profile one load")
    parser.add_argument("--who", default="module", help="the contestant to profile")
    arguments = parser.parse_intermixed_args()
    loads = choose(arguments.names)
    # An exit stops the servers, and the signal's default action would not.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

    if not (arguments.keep or arguments.callgrind):
        compare(arguments.module, loads, arguments.rounds)
    elif len(loads) != 1:
        parser.error("name one load to profile")
    elif arguments.who not in loads[0].contestants:
        parser.error(f"--who must be one of: {' '.join(loads[0].contestants)}")
    elif arguments.keep:
        keep_running(arguments.module, loads[0], arguments.who, arguments.keep)
    else:
        count_instructions(arguments.module, loads[0], arguments.who, arguments.callgrind)


if __name__ == "__main__":
    main()
