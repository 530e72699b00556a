"""Decodes OTLP/JSON requests, one on each line, by OpenTelemetry's own definitions.

Prints all their spans as one JSON array. An unknown field or a wrong type is an error.
"""

import base64
import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

IDS = {"traceId": 16, "spanId": 8, "parentSpanId": 8}


def to_standard_mapping(members: dict[str, Any]) -> dict[str, Any]:
    """OTLP's JSON differs from protobuf's: ids are in hex, enums numbers, and keys camelCase."""
    assert not any("_" in key for key in members), members
    assert all(isinstance(members.get(key, 0), int) for key in ("kind", "code")), members
    for key in IDS.keys() & members.keys():
        raw = bytes.fromhex(members[key])
        assert len(raw) == IDS[key] and any(raw), members[key]
        members[key] = base64.b64encode(raw).decode()
    return members


def values(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    """Each under "key", and the kind of its value under "key:kind"."""
    found: dict[str, Any] = {}
    for attribute in attributes:
        assert attribute.key not in found, attribute.key
        kind = attribute.value.WhichOneof("value")
        found[attribute.key] = getattr(attribute.value, kind)
        found[f"{attribute.key}:kind"] = kind
    return found


def spans(line: bytes) -> Iterator[dict[str, Any]]:
    members = json.loads(line, object_hook=to_standard_mapping)
    for resource in json_format.ParseDict(members, ExportTraceServiceRequest()).resource_spans:
        for scope in resource.scope_spans:
            for span in scope.spans:
                yield {
                    **values(resource.resource.attributes),
                    **values(span.attributes),
                    "scope": scope.scope.name,
                    "name": span.name,
                    "kind": Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex(),
                    "state": span.trace_state,
                    "flags": span.flags,
                    "start": span.start_time_unix_nano,
                    "end": span.end_time_unix_nano,
                    "status": Status.StatusCode.Name(span.status.code).removeprefix("STATUS_CODE_"),
                    "message": span.status.message,
                }


print(json.dumps([span for line in sys.stdin.buffer for span in spans(line)]))
