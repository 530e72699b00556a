"""The loads, with their peers and targets.

A load is the location /NAME/module of conf/module.conf, and for each of its peers the location
/NAME/PEER of conf/peers.conf. The peer `plain` is the module too, so it is in conf/module.conf.
"""

from dataclasses import dataclass, field

import checks
import documents

PEERS = {
    "lua": "Lua",
    "cjson": "Lua with cjson",
    "njs": "njs",
    "proxy": "`proxy_pass`",
    "grpc": "`grpc_pass`",
    "plain": "A plain `json` gather",
}

JSON = {"Content-Type": "application/json"}
GRPC = {"content-type": "application/grpc", "te": "trailers"}
BROWSER = {
    "User-Agent": "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 "
    "(KHTML, like Gecko) Chrome/133.0.0.0 Safari/537.36",
    "Accept": "application/json, text/plain, */*",
    "Accept-Language": "fr-CH,fr;q=0.9,en;q=0.8",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Referer": "https://stay.example/search/lugano?guests=2&nights=3",
    "Origin": "https://stay.example",
    "Sec-Ch-Ua": '"Not(A:Brand";v="99", "Google Chrome";v="133", "Chromium";v="133"',
    "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Windows"',
    "Sec-Fetch-Dest": "empty",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Site": "same-origin",
    "Authorization": "Bearer " + "bm90IGEgdG9rZW4" * 12,
    "Cookie": "; ".join(f"k{number}={'4d1c07ab92e5f36' * 2}" for number in range(6)),
    "X-Request-Id": "3f2b8c54-91d7-4e0a-b6c3-58a1e7d40f29",
}

# A server, counted from 1, and the path that it is asked for.
Source = tuple[int, str]


@dataclass
class Load:
    name: str
    description: str
    # The requests of one turn: enough for some tens of milliseconds of the worker's CPU.
    requests: int
    # What a right answer is made of, and how.
    sources: list[Source]
    check: checks.Check = checks.report
    # The least that the cheapest of `peers` may cost, as a multiple of the module's CPU.
    target: float | None = None
    peers: tuple[str, ...] = ("lua",)
    # Peers that get a row of their own, each with its target if it has one.
    also: dict[str, float | None] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    posted: bytes | None = None

    @property
    def contestants(self) -> list[str]:
        return ["module", *self.peers, *self.also]

    @property
    def is_grpc(self) -> bool:
        return self.headers == GRPC

    @property
    def is_detached(self) -> bool:
        return self.check is checks.accepted


def each(count: int, path: str) -> list[Source]:
    return [(server, path) for server in range(1, count + 1)]


ITEMS = [(1, f"/item/{number}") for number in documents.IDS]
PROXY = ("proxy",)
CJSON = ("cjson",)

LOADS = [
    Load("1x200B", "1 task of 200 bytes", 1000, each(1, "/item"), target=1.05),
    Load("3x200B", "3 tasks of 200 bytes", 600, each(3, "/item"), target=1.25),
    Load("10x200B", "10 tasks of 200 bytes", 240, each(10, "/item"),
         target=1.45, peers=("lua", "njs")),
    Load("100x200B", "100 tasks of 200 bytes", 32, each(100, "/item"), target=1.75),
    Load("10-templated", "10 tasks with variables in their URLs and a browser's headers", 200,
         each(10, "/item/4711"), target=1.45, headers=BROWSER),
    Load("10-mapped", "A list of 10 ids, with a browser's headers", 200, ITEMS,
         target=1.45, headers=BROWSER),
    Load("10x15headers", "10 responses with 15 headers each", 200, each(10, "/headers"),
         target=1.45),
    Load("10xchunked", "10 chunked responses", 200, each(10, "/chunked"), target=1.45),
    Load("10xPOST4K", "A POST of 4 KB to 10 servers", 160, each(10, "/item"),
         target=1.45, headers=JSON, posted=documents.POSTED),
    Load("10xHTTPS", "10 tasks over HTTPS", 160, each(10, "/item"), target=1.3),
    Load("10xHTTP2", "10 tasks over HTTP/2, where Lua has HTTP/1.1", 240, ITEMS, target=1.2),
    Load("batch20", "A batch of 20", 96, [(1, f"/item/{number}") for number in range(20)],
         checks.batch, 1.4, headers=JSON, posted=documents.BATCH),

    Load("10x2K", "10 × 2 KB", 160, each(10, "/2k"), target=1.3, also={"cjson": 2.4}),
    Load("10x16K", "10 × 16 KB", 64, each(10, "/16k"),
         target=0.95, peers=("lua", "njs"), also={"cjson": 5}),
    Load("10x16Kpretty", "10 × 16 KB, pretty-printed", 64, each(10, "/pretty"),
         target=0.95, also={"cjson": 5}),
    Load("10x64K", "10 × 64 KB", 32, each(10, "/64k"), target=0.75),
    Load("10xgzip16K", "10 × 16 KB, gzipped", 64, each(10, "/16k.gz"), target=1.5),
    Load("bodies10x2K", "`bodies` of 10 × 2 KB", 160, each(10, "/2k"), checks.only_bodies, 1.3),
    Load("merge10x2K", "`merge` of 10 × 2 KB", 120, each(10, "/2k"), checks.merged, 2.3, CJSON),
    Load("prometheus10", "`prometheus` of 10 × 240 samples", 48, each(10, "/counters.prom"),
         checks.scrape, 1.2),

    Load("raw200B", "One `raw` task of 200 bytes", 1000, each(1, "/item"),
         checks.one_body, 0.95, PROXY),
    Load("raw16K", "One `raw` task of 16 KB", 600, each(1, "/16k"), checks.one_body, 0.95, PROXY),
    Load("rawPOST4K", "One `raw` task that posts 4 KB", 800, each(1, "/item"),
         checks.one_body, 0.95, PROXY, headers=JSON, posted=documents.POSTED),
    Load("raw-browser", "One `raw` task with 15 headers each way", 800, each(1, "/headers"),
         checks.one_body, 0.92, PROXY, headers=BROWSER),
    Load("raw-streamed", "One `raw` task, streamed", 1000, each(1, "/item"),
         checks.one_body, 0.92, PROXY),
    Load("hedge3", "A hedged read whose first server answers in time", 800, each(3, "/item"),
         checks.one_body, 0.92, ("proxy", "lua")),
    Load("grpc", "One gRPC call", 800, [], checks.one_body, 1.1, ("grpc",),
         headers=GRPC, posted=documents.GRPC_CALL),
]


def small_and_large(
    name: str, what: str, path: str, check: checks.Check = checks.report
) -> list[Load]:
    """Gathers of 10 × 2 KB and of 10 × 64 KB. The size goes into the braces of `path`."""
    return [
        Load(f"{name}{size}K", f"10 × {size} KB of {what}", requests,
             each(10, path.format(f"{size}k")), check)
        for size, requests in [(2, 120), (64, 24)]
    ]


def chain(path: str) -> list[Source]:
    return [(1, path), (2, "/item/77"), *((3, item) for _, item in ITEMS)]


PLAIN: dict[str, float | None] = {"plain": None}

EXTRAS = [
    Load("ndjson200B", "`ndjson` of 10 × 200 bytes", 160, each(10, "/item"),
         checks.ndjson, also=PLAIN),
    Load("ndjson64K", "`ndjson` of 10 × 64 KB", 24, each(10, "/64k"), checks.ndjson, also=PLAIN),
    Load("ndjson-pretty", "`ndjson` of 10 × 16 KB, pretty-printed", 48, each(10, "/pretty"),
         checks.ndjson, also=PLAIN),
    Load("html10", "`html` of 10 tasks", 160, each(10, "/item"), checks.html, peers=("plain",)),
    Load("html100", "`html` of 100 tasks", 24, each(100, "/item"), checks.html, peers=("plain",)),

    Load("chain2K", "A page of 2 KB, then 11 tasks that it names", 120, chain("/2k"), peers=CJSON),
    Load("chain64K", "A page of 64 KB, then 11 tasks that it names", 64, chain("/64k"),
         peers=CJSON),
    Load("agree2K", "`fanout_agree` on 3 whole bodies of 2 KB", 200, each(3, "/same/2k"),
         checks.one_body, peers=CJSON),
    Load("agree64K", "`fanout_agree` on 3 whole bodies of 64 KB", 16, each(3, "/same/64k"),
         checks.one_body, peers=CJSON),
    Load("agree-field64K", "`fanout_agree` on one field of 3 × 64 KB", 24, each(3, "/same/64k"),
         checks.one_body, peers=CJSON),

    *small_and_large("text", "text", "/{}.txt", checks.report_of_text),
    *small_and_large("binary", "binary data", "/{}.bin", checks.report_of_binary),
    *small_and_large("cjk", "JSON in Chinese, Japanese and Korean", "/cjk-{}"),
    *small_and_large("cyrillic", "JSON in Russian", "/cyrillic-{}"),
    *small_and_large("escaped", "JSON in Russian, as `\\u` escapes", "/escaped-{}"),
    *small_and_large("numbers", "JSON that is mostly numbers", "/numbers-{}"),

    Load("histograms240", "`prometheus` of 10 × 240 samples of histograms", 32,
         each(10, "/histograms-240.prom"), checks.scrape),
    Load("histograms4800", "`prometheus` of 10 × 4,800 samples of histograms", 8,
         each(10, "/histograms-4800.prom"), checks.scrape),
    Load("labels240", "`prometheus` of 10 × 240 samples with long labels", 16,
         each(10, "/labels-240.prom"), checks.scrape),
    Load("labels2400", "`prometheus` of 10 × 2,400 samples with long labels", 8,
         each(10, "/labels-2400.prom"), checks.scrape),

    Load("retries1", "One `raw` task with timeouts and retries on", 800, each(1, "/item"),
         checks.one_body, peers=PROXY),
    Load("retries10", "10 tasks with timeouts and retries on", 200, each(10, "/item"), also=PLAIN),
    Load("retries100", "100 tasks with timeouts and retries on", 24, each(100, "/item"),
         also=PLAIN),
    Load("detached10", "10 detached tasks", 160, each(10, "/item"), checks.accepted, also=PLAIN),
    Load("detachedPOST4K", "A detached POST of 4 KB to 10 servers", 120, each(10, "/item"),
         checks.accepted, also=PLAIN, headers=JSON, posted=documents.POSTED),

    Load("10x1M", "10 × 1 MB", 8, each(10, "/1m")),
    Load("10xchunked1M", "10 × 1 MB, chunked", 8, each(10, "/1m.chunks")),
    Load("10xgzip1M", "10 × 1 MB, gzipped", 8, each(10, "/1m.gz")),
    Load("merge10x64K", "`merge` of 10 × 64 KB", 8, each(10, "/64k"), checks.merged, peers=CJSON),
    Load("raw1M", "One `raw` task of 1 MB", 48, each(1, "/1m"), checks.one_body, peers=PROXY),
    Load("raw-streamed1M", "One `raw` task of 1 MB, streamed", 48, each(1, "/1m"),
         checks.one_body, peers=PROXY),
]

TABLES = {"loads": LOADS, "extras": EXTRAS}
