"""Makes the bodies that the servers answer with, and those that the clients post.

Each server has bodies of its own. With one body for all, the processor would learn its branches,
and a parser would seem faster than it is. The same server always gets the same bodies.
"""

import gzip
import json
import uuid
from collections.abc import Callable
from random import Random

KB = 1000

# The ids that clients ask for, and that each page of records ends with.
IDS = list(range(1001, 1011))

LATIN = (
    "a the of and with for from your our this is are was has guests room garden breakfast station "
    "quiet bright spacious kitchen balcony minutes walk booking cancelled included available river "
    "view night crème Málaga"
).split()
CYRILLIC = (
    "и в на с для от гости номер сад завтрак вокзал тихий светлый просторный кухня балкон минут "
    "пешком бронирование включён свободен вид на реку ночь Wi-Fi 24"
).split()
CJK = (
    "客室 庭園 朝食付き 駅から 徒歩五分、 静かな 明るい 予約できます。 の は 宽敞的 厨房 阳台， "
    "免费取消 河景 每晚 조용한 객실 예약 Wi-Fi 24"
).split()

Part = Callable[[Random], object]


def compact(value: object, escape: bool = False) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=escape).encode()


def prose(random: Random, words: list[str], least: int, most: int) -> str:
    space = "" if words is CJK else " "
    return space.join(random.choices(words, k=random.randint(least, most)))


def listing(random: Random, words: list[str] = LATIN) -> object:
    """A record of a booking site's API."""
    number = random.randrange(10 ** random.randint(3, 8))
    summary = prose(random, words, 4, 28)
    if random.random() < 0.3:
        summary += f'\n"{prose(random, words, 1, 3)}"'
    return {
        "id": number,
        "ref": str(uuid.UUID(int=random.getrandbits(128))),
        "name": prose(random, words, 2, 5),
        "url": f"https://stay.example/api/v2/listings/{number}",
        "rate": {"nightly": random.randrange(3000, 60000) / 100, "currency": "CHF"},
        "instant": random.random() < 0.6,
        "floor": random.choice([None, 0, 1, 2, 12]),
        "updated": f"2026-10-{random.randint(1, 28):02}T{random.randrange(24):02}:41:09Z",
        "free_days": sorted(random.sample(range(1, 366), random.randrange(6))),
        "labels": random.sample(words, random.randrange(4)),
        "summary": summary,
    }


def readings(random: Random) -> object:
    """A record that is nearly all numbers, as from a time series or a map."""
    start = 1_790_000_000_000 + random.randrange(10**9)
    return {
        "at": [round(random.uniform(-90, 90), 6), round(random.uniform(-180, 180), 6)],
        "error": random.random() / 10**6,
        "counts": [random.randrange(10 ** random.randint(1, 5)) for _ in range(10)],
        "points": [[start + 15_000 * n, round(random.gauss(20, 30), 3)] for n in range(5)],
    }


def page(random: Random, size: int, record: Part = listing, escape: bool = False) -> bytes:
    """As many records as fit into `size` bytes. With `escape`, it is all ASCII."""
    records: list[object] = []
    room = size - 120
    while True:
        candidate = record(random)
        length = len(compact(candidate, escape)) + 1
        if records and length > room:
            break
        records.append(candidate)
        room -= length
    links = {"owner": 77, "similar": IDS}
    return compact({"count": len(records), "listings": records, "links": links}, escape)


def small_members(server: int) -> str:
    """The members of a server's 200-byte record. They have nothing that nginx would unescape."""
    random = Random(server)
    record = {
        "id": random.randrange(10**6),
        "open": random.random() < 0.5,
        "labels": random.sample(LATIN, 2),
        "summary": prose(random, LATIN, 40, 40)[:112],
    }
    return compact(record).decode()[1:-1]


def text(random: Random, size: int) -> bytes:
    """Lines of a log, with the quotes, tabs and line breaks that a JSON string must escape."""
    lines = bytearray()
    while len(lines) < size:
        request = f'"GET /listings/{random.randrange(10**6)}"'
        lines += f"09:{random.randrange(60):02}\t{request} {prose(random, LATIN, 4, 16)}\n".encode()
    return bytes(lines)


def counter(random: Random, name: str, labels: str) -> list[str]:
    return [f"{name}{{{labels}}} {random.randrange(10 ** random.randint(1, 8))}"]


def histogram(random: Random, name: str, labels: str) -> list[str]:
    lines, count = [], 0
    for bound in "0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 5 10 30 60 +Inf".split():
        count += random.randrange(5000)
        lines.append(f'{name}_bucket{{{labels},le="{bound}"}} {count}')
    lines.append(f"{name}_sum{{{labels}}} {count * random.random()}")
    return [*lines, f"{name}_count{{{labels}}} {count}"]


def short_labels(random: Random, series: int) -> str:
    return f'verb="{random.choice(["GET", "POST"])}",path="/v2/{series}",status="200"'


def long_labels(random: Random, _series: int) -> str:
    """About 400 bytes of labels, as a container's metrics have in Kubernetes."""
    pod, container = uuid.UUID(int=random.getrandbits(128)), f"{random.getrandbits(256):064x}"
    return (
        f'container="search",id="/kubepods.slice/kubepods-burstable-pod{pod}.slice/{container}",'
        f'image="registry.example/stay/search@sha256:{random.getrandbits(256):064x}",'
        f'namespace="production",pod="search-{random.getrandbits(40):010x}",'
        f'reason="probe \\"ready\\" {prose(random, LATIN, 3, 8)}"'
    )


def scrape(
    random: Random,
    samples: int,
    series: Callable[[Random, str, str], list[str]] = counter,
    labels: Callable[[Random, int], str] = short_labels,
) -> bytes:
    """A Prometheus exposition. A family has eight counters, or three histograms of 16 samples."""
    suffix, count, each = ("total", 8, 1) if series is counter else ("seconds", 3, 16)
    lines = []
    for family in range(samples // (count * each)):
        name = f"stay_op{family}_{suffix}"
        lines += [f"# HELP {name} Calls of operation {family}.", f"# TYPE {name} {series.__name__}"]
        for number in range(count):
            lines += series(random, name, labels(random, number))
    return "".join(f"{line}\n" for line in lines).encode()


def cjk(random: Random) -> object:
    return listing(random, CJK)


def cyrillic(random: Random) -> object:
    return listing(random, CYRILLIC)


def pretty(document: bytes) -> bytes:
    return json.dumps(json.loads(document), indent=2, ensure_ascii=False).encode()


# conf/servers.conf chooses the media type by the end of the name.
FILES: dict[str, Callable[[Random], bytes]] = {
    "2k": lambda random: page(random, 2 * KB),
    "16k": lambda random: page(random, 16 * KB),
    "64k": lambda random: page(random, 64 * KB),
    "1m": lambda random: page(random, 1000 * KB),
    "1m.chunks": lambda random: page(random, 1000 * KB),
    "1m.gz": lambda random: gzip.compress(page(random, 1000 * KB), 5),
    "pretty": lambda random: pretty(page(random, 11 * KB)),
    "16k.gz": lambda random: gzip.compress(page(random, 16 * KB), 5),
    "cjk-2k": lambda random: page(random, 2 * KB, cjk),
    "cjk-64k": lambda random: page(random, 64 * KB, cjk),
    "cyrillic-2k": lambda random: page(random, 2 * KB, cyrillic),
    "cyrillic-64k": lambda random: page(random, 64 * KB, cyrillic),
    "escaped-2k": lambda random: page(random, 2 * KB, cyrillic, escape=True),
    "escaped-64k": lambda random: page(random, 64 * KB, cyrillic, escape=True),
    "numbers-2k": lambda random: page(random, 2 * KB, readings),
    "numbers-64k": lambda random: page(random, 64 * KB, readings),
    "2k.txt": lambda random: text(random, 2 * KB),
    "64k.txt": lambda random: text(random, 64 * KB),
    "2k.bin": lambda random: random.randbytes(2 * KB),
    "64k.bin": lambda random: random.randbytes(64 * KB),
    "counters.prom": lambda random: scrape(random, 240),
    "histograms-240.prom": lambda random: scrape(random, 240, histogram),
    "histograms-4800.prom": lambda random: scrape(random, 4800, histogram),
    "labels-240.prom": lambda random: scrape(random, 240, labels=long_labels),
    "labels-2400.prom": lambda random: scrape(random, 2400, labels=long_labels),
}


def file(name: str, server: int) -> bytes:
    return FILES[name](Random(f"{name} of {server}"))


POSTED = page(Random("posted"), 4 * KB)
BATCH = compact(
    {"requests": [{"id": str(n), "method": "GET", "url": f"/item/{n}"} for n in range(20)]}
)
# One uncompressed message of 100 bytes.
GRPC_CALL = b"\0" + (100).to_bytes(4, "big") + Random("call").randbytes(100)
