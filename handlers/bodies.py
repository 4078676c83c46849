"""Find the image in a request, in any of the forms that TorchServe hands over."""

import base64
import json
from typing import Any

from litebd.serving.predictor import Refusal

_FIELDS = ("data", "body", "image", "file", "b64", "instances")
_HINT = 'send the file itself (curl -T), a multipart field, or JSON such as {"data": "<base64>"}'


def read_body(row: Any) -> bytes | Refusal:
    value = row
    for _ in range(8):  # deeper than any real envelope
        if isinstance(value, dict) and (named := [key for key in _FIELDS if key in value] or list(value)):
            if len(named) > 1:
                return Refusal(400, f"the request has several fields and must hold one image; {_HINT}")
            value = value[named[0]]
        elif isinstance(value, list) and len(value) == 1:
            value = value[0]
        elif isinstance(value, str):
            return _from_base64(value)
        elif not isinstance(value, bytes | bytearray):
            break
        elif not value[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[", b'"')):
            return bytes(value)
        else:
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                return Refusal(400, "the body is not valid JSON")
    return Refusal(400, f"the request does not hold exactly one image; {_HINT}")


def _from_base64(text: str) -> bytes | Refusal:
    encoded = "".join(text.rpartition("base64,")[2].split()).rstrip("=")  # data URLs, wrapped lines, any padding
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return Refusal(400, f"the text is not valid base64; {_HINT}")
