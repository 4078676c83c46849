"""The forms of a request: one plain image, KServe v1 and KServe v2. Each is answered in its own form.

TorchServe's `service_envelope` does not batch, and it hides the path, so the form is told from the body.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from handlers.bodies import decompressed, parsed, read_body
from litebd.serving.predictor import Refusal
from litebd.serving.responses import Response, refused

MAX_IMAGES = 64
_PART_HEADERS = 2048  # more than the boundary and the headers of any multipart field
_FIELD = re.compile(r"\w[\w.\[\]-]{0,99}")  # unlike the start of a body that was never a form
_TYPES = "application/json or application/octet-stream"
_MOST_DIMENSIONS = 8
_DATATYPES = {bool: "BOOL", int: "INT64", float: "FP64"}


@dataclass(frozen=True)
class Plain:
    def reply(self, responses: list[Response]) -> Response:
        return responses[0]


@dataclass(frozen=True)
class KServeV1:
    def reply(self, responses: list[Response]) -> Response:
        return _failure(responses) or Response(200, {"predictions": [response.body for response in responses]})


@dataclass(frozen=True)
class KServeV2:
    """Each field of the plain answer is an output, with a row an image. What is not a scalar is sent as JSON text."""

    heading: dict[str, str]
    wanted: list[str]

    def reply(self, responses: list[Response]) -> Response:
        if failure := _failure(responses):
            return failure
        rows = [response.body if response.has_fields else {"probabilities": response.body} for response in responses]
        if not set(self.wanted) <= set(rows[0]):
            return self.reply([refused(Refusal(400, f"the outputs are {', '.join(rows[0])}"))])
        outputs = [_tensor(name, [row[name] for row in rows]) for name in self.wanted or rows[0]]
        return Response(200, self.heading | {"outputs": outputs})


Envelope = Plain | KServeV1 | KServeV2


def unwrap(
    row: dict[str, Any], headers: dict[str, str], model: dict[str, str]
) -> tuple[Envelope, list[bytes | Refusal]]:
    """The request's form, and its images: at least one, or a refusal in their place."""
    is_form = headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded")
    if is_form and not (len(row) == 1 and _FIELD.fullmatch(next(iter(row)))):
        return _unreadable(Refusal(400, f"the body was read as a form; send it with Content-Type: {_TYPES}"))
    if list(row) != ["body"] or headers.get("content-type", "").lower().startswith("multipart/"):
        return Plain(), [_from_fields(row, headers)]
    body, tensors = decompressed(row["body"], headers.get("content-encoding", "")), b""
    length = _number(headers.get("inference-header-content-length", ""))  # v2's binary extension
    if length and isinstance(body, bytes | bytearray):
        body, tensors = body[:length], bytes(body[length:])
    if isinstance(body := parsed(body), Refusal):
        return _unreadable(body)
    if isinstance(body, dict) and "instances" in body:
        return KServeV1(), _images(body["instances"])
    if isinstance(body, dict) and "inputs" in body and not isinstance(body["inputs"], str):
        heading = model | ({"id": body["id"]} if isinstance(body.get("id"), str) else {})
        try:
            wanted = [str(output["name"]) for output in body.get("outputs") or []]
            return KServeV2(heading, list(dict.fromkeys(wanted))), _images(_elements(body["inputs"], tensors))
        except KeyError, TypeError, ValueError, AttributeError:
            return KServeV2(heading, []), [Refusal(400, "each input must be a BYTES tensor of image files")]
    if isinstance(body, bytes | bytearray) and headers.get("content-type", "").startswith("text") and body.isascii():
        body = body.decode()
    return Plain(), [read_body(body)]


def _unreadable(why: Refusal) -> tuple[Envelope, list[bytes | Refusal]]:
    """Its form is not known, and KServe's error body has all that a plain one has."""
    return KServeV1(), [why]


def _from_fields(row: dict[str, Any], headers: dict[str, str]) -> bytes | Refusal:
    # TorchServe keeps only the last of a repeated field, which leaves bytes unaccounted for.
    sizes = [len(value) + _PART_HEADERS for value in row.values() if isinstance(value, bytes | bytearray | str)]
    if "multipart/" in headers.get("content-type", "").lower() and 0 < sum(sizes) < _number(
        headers.get("content-length", "")
    ):
        return Refusal(400, "the request repeats a field, and must hold one image")
    return read_body(row)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _images(values: Any) -> list[bytes | Refusal]:
    if not isinstance(values, list) or not 1 <= len(values) <= MAX_IMAGES:
        return [Refusal(400, f"the request must hold a list of 1 to {MAX_IMAGES} images")]
    return [read_body(value) for value in values]


def _elements(inputs: Any, tensors: bytes) -> list[Any]:
    elements: list[Any] = []
    position = 0
    for tensor in inputs:
        if tensor["datatype"] != "BYTES":
            raise ValueError(tensor["datatype"])
        if "data" in tensor:
            elements += _flattened(tensor["data"])
            continue
        end = position + tensor["parameters"]["binary_data_size"]
        while position < end and len(elements) <= MAX_IMAGES:
            start = position + 4
            position = start + int.from_bytes(tensors[position:start], "little")
            if position > min(end, len(tensors)):
                raise ValueError(position)
            element = tensors[start:position]
            elements.append(element.decode() if element.isascii() else element)
    return elements


def _flattened(data: Any, depth: int = _MOST_DIMENSIONS) -> list[Any]:
    """A tensor's data may be nested as its shape is."""
    return (
        [each for part in data for each in _flattened(part, depth - 1)] if depth and isinstance(data, list) else [data]
    )


def _failure(responses: list[Response]) -> Response | None:
    """KServe has no way to fail one image of several, so the first failure is the request's."""
    for index, response in enumerate(responses):
        if response.status != 200:
            where = f"image {index}: " if len(responses) > 1 else ""
            return Response(response.status, response.body | {"error": where + response.body["message"]})
    return None


def _tensor(name: str, values: list[Any]) -> dict[str, Any]:
    datatype = _DATATYPES.get(type(values[0]), "BYTES")
    if datatype == "BYTES":
        values = [value if isinstance(value, str) else json.dumps(value) for value in values]
    return {"name": name, "shape": [len(values)], "datatype": datatype, "data": values}
