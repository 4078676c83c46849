"""Find the image in a request, in any of the forms that TorchServe hands over."""

import base64
import json
import math
import zlib
from contextlib import suppress
from typing import Any

from litebd.serving.predictor import Refusal, pixel_count

_FIELDS = ("data", "body", "image", "file", "b64")
_HINT = 'send the file itself (curl -T), a multipart field, or JSON such as {"data": "<base64>"}'
_DEPTH = 8  # deeper than any real envelope
_STANDARD = bytes.maketrans(b"-_", b"+/")
_MOST_BYTES = 46_000_000  # as max_request_size, which counts the bytes that were sent
_JSON_VALUES = 10_000  # each costs many times its own bytes once parsed


def read_body(value: Any, depth: int = _DEPTH) -> bytes | Refusal:
    value = parsed(value)
    if isinstance(value, Refusal):
        return value
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, str):
        return _from_base64(value)
    if depth and isinstance(value, list) and len(value) == 1:
        return read_body(value[0], depth - 1)
    if depth and isinstance(value, dict) and value:
        chosen, *rivals = [key for key in _FIELDS if key in value] or list(value)
        if rivals or any(_holds_image(other, depth - 1) for key, other in value.items() if key != chosen):
            return Refusal(400, f"the request has several fields and must hold one image; {_HINT}")
        return read_body(value[chosen], depth - 1)
    return Refusal(400, f"the request does not hold exactly one image; {_HINT}")


def decompressed(body: Any, encoding: str) -> Any:
    """TorchServe passes a compressed body on as it came."""
    if (encoding := encoding.strip().lower()) in ("", "identity") or not isinstance(body, bytes | bytearray):
        return body
    if encoding not in ("gzip", "x-gzip", "deflate"):
        return Refusal(415, "the Content-Encoding must be gzip or deflate")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    with suppress(zlib.error):
        if len(plain := stream.decompress(body, _MOST_BYTES + 1)) > _MOST_BYTES:
            return Refusal(413, f"the body is over {_MOST_BYTES:,} bytes once decompressed")
        if stream.eof and not stream.unused_data:
            return plain
    return Refusal(400, f"the body is not one whole {encoding} stream")


def parsed(value: Any) -> Any:
    """Bytes that start as JSON does, parsed or refused. Anything else comes back as it is."""
    if not isinstance(value, bytes | bytearray):
        return value
    if not value[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[", b'"')):
        return value
    if sum(map(value.count, b",[{")) > _JSON_VALUES:
        return Refusal(400, f"the JSON holds over {_JSON_VALUES:,} values; send an image's file, not its pixels")
    try:
        return json.loads(value)
    except ValueError, RecursionError:
        return Refusal(400, "the body is not valid JSON")


def _holds_image(value: Any, depth: int) -> bool:
    if isinstance(value, list):
        return depth > 0 and any(_holds_image(item, depth - 1) for item in value)
    if isinstance(value, bytes | bytearray):
        try:
            if _holds_image(value.decode(), depth):
                return True
        except UnicodeDecodeError:  # a file, of whatever format
            return True
    body = read_body(value, depth)
    return isinstance(body, bytes) and math.isfinite(pixel_count(body))


def _from_base64(text: str) -> bytes | Refusal:
    # Data URLs, wrapped lines, either alphabet and any padding.
    encoded = text.rpartition("base64,")[2].encode(errors="replace").translate(_STANDARD, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        return Refusal(400, f"the text is not valid base64; {_HINT}")
