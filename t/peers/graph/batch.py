"""Posts one batch with Microsoft's client, and prints what the client makes of each answer.

Usage: batch.py SERVICE_ROOT
"""

import asyncio
import json
import sys

import httpx
from kiota_abstractions.authentication import AnonymousAuthenticationProvider
from kiota_abstractions.method import Method
from kiota_abstractions.request_information import RequestInformation
from kiota_http.httpx_request_adapter import HttpxRequestAdapter
from kiota_serialization_json.json_parse_node_factory import JsonParseNodeFactory
from kiota_serialization_json.json_serialization_writer_factory import (
    JsonSerializationWriterFactory,
)
from msgraph_core.requests.batch_request_builder import BatchRequestBuilder
from msgraph_core.requests.batch_request_content import BatchRequestContent
from msgraph_core.requests.batch_request_item import BatchRequestItem
from msgraph_core.requests.batch_response_content import BatchResponseContent

# The client fails on an upload that Python cannot parse as JSON, in UTF-8 or UTF-16.
REQUESTS = {
    "object": ("/file", "application/json", b'{"a": 1}'),
    "array": ("/file", "application/json", b"[1, 2]"),
    "text": ("/file", "text/plain", '"Zoë?>"\n'.encode()),
    "binary": ("/file", "application/octet-stream", b"\xff\xfe" + '"ÿ?"'.encode("utf-16-le")),
    "photo": ("/photo", None, None),
}


async def main(root: str) -> None:
    adapter = HttpxRequestAdapter(
        AnonymousAuthenticationProvider(),
        JsonParseNodeFactory(),
        JsonSerializationWriterFactory(),
        httpx.AsyncClient(trust_env=False),
    )
    adapter.base_url = root

    batch = BatchRequestContent()
    for name, (path, media, body) in REQUESTS.items():
        request = RequestInformation(Method.PUT if body else Method.GET)
        request.url, request.content = root + path, body
        if media:
            request.headers.try_add("Content-Type", media)
        batch.add_request(name, BatchRequestItem(request, name, list(batch.requests)[-1:]))

    answer = await BatchRequestBuilder(adapter).post(batch)
    assert isinstance(answer, BatchResponseContent) and answer.responses
    seen = {}
    for name, response in answer.responses.items():
        stream = answer.get_response_stream_by_id(name)
        seen[name] = {
            "status": response.status,
            "cookies": (response.headers or {}).get("set-cookie"),
            "body": stream and stream.read().decode("latin-1"),
        }
    print(json.dumps(seen))


asyncio.run(main(sys.argv[1]))
