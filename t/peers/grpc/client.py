"""Usage: client.py ADDRESS <CALL

Makes one gRPC call, and prints how it went as JSON. The call is JSON too:

    {"send": [MESSAGE, ...], "kind": "unary" or "stream", "method": PATH, "timeout": SECONDS,
     "metadata": {NAME: VALUE}, "take": MESSAGES, "retries": NUMBER}

With "take", it cancels a stream once it has so many messages. With "retries", it has the usual
retry policy, which calls again after UNAVAILABLE.
"""

import json
import sys
from itertools import islice
from typing import Any

import grpc


def retry_policy(retries: int) -> list[tuple[str, Any]]:
    policy = {
        "maxAttempts": retries + 1,
        "initialBackoff": "0.01s",
        "maxBackoff": "0.01s",
        "backoffMultiplier": 1,
        "retryableStatusCodes": ["UNAVAILABLE"],
    }
    config = {"methodConfig": [{"name": [{}], "retryPolicy": policy}]}
    return [("grpc.service_config", json.dumps(config))] if retries else []


def main(address: str, order: dict[str, Any]) -> dict[str, Any]:
    settings = [("grpc.enable_http_proxy", 0), *retry_policy(order.get("retries", 0))]
    channel = grpc.insecure_channel(address, settings)
    method = order.get("method", "/test.Pod/Call")
    requests = [json.dumps(message).encode() for message in order.get("send", [{}])]
    options = {"timeout": order.get("timeout"), "metadata": list(order.get("metadata", {}).items())}

    call: Any
    messages: list[bytes] = []
    try:
        if order.get("kind") == "stream":
            call = channel.stream_stream(method)(iter(requests), **options)
            for message in islice(call, order.get("take")):
                messages.append(message)
            call.cancel()
        else:
            call = channel.unary_unary(method).future(requests[0], **options)
            messages.append(call.result())
    except grpc.RpcError:
        pass

    return {
        "code": call.code().value[0],
        "details": call.details(),
        "messages": [json.loads(message or "null") for message in messages],
        "head": dict(call.initial_metadata() or ()),
        "trailers": dict(call.trailing_metadata() or ()),
    }


print(json.dumps(main(sys.argv[1], json.load(sys.stdin))))
