import base64
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handlers.bodies import decompressed, read_body
from handlers.envelopes import unwrap
from litebd.serving.predictor import Refusal
from tests.support import CLEAN

TEXT = base64.b64encode(CLEAN).decode()


@pytest.mark.parametrize(
    "row",
    [
        {"body": bytearray(CLEAN)},
        {"anything": bytearray(CLEAN)},
        {"data": bytearray(CLEAN), "note": "ignored"},
        {"body": {"data": TEXT}},
        {"body": TEXT},
        {"body": {"image": f"data:image/png;base64,{TEXT}"}},
        {"body": {"image_bytes": {"b64": base64.encodebytes(CLEAN).decode()}}},
        {"body": {"data": base64.urlsafe_b64encode(CLEAN).decode().rstrip("=")}},
        {"body": bytearray(json.dumps({"data": TEXT}).encode("utf-8-sig"))},
    ],
)
def test_every_form_gives_the_image(row):
    assert read_body(row) == CLEAN


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({}, "exactly one"),
        ({"body": {"data": [TEXT, TEXT]}}, "exactly one"),
        ({"data": CLEAN, "data2": CLEAN}, "several fields"),
        ({"data": CLEAN, "other": TEXT.encode()}, "several fields"),
        ({"body": {"data": TEXT, "more": [TEXT, TEXT]}}, "several fields"),
        ({"body": bytearray(json.dumps({"data": [[0]] * 9000}).encode())}, "not its pixels"),
        ({"a": b"x", "b": b"y"}, "several fields"),
        ({"body": {"data": "not base64!"}}, "base64"),
        ({"body": bytearray(b"[" * 9000)}, "JSON"),
    ],
)
def test_refusals_name_the_cause(row, cause):
    assert cause in read_body(row).message


KEYS = st.sampled_from(["data", "body", "b64", "other", "instances", "inputs", "outputs", "datatype", "parameters"])
LEAVES = st.none() | st.floats() | st.text() | st.binary() | st.just("BYTES")


@given(
    st.dictionaries(
        KEYS, st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner))
    )
)
def test_any_row_gives_bytes_or_a_400(row):
    for form in (row, {"body": row}):
        _, images = unwrap(form, {}, {})
        assert images
        assert all(isinstance(body, bytes) or (isinstance(body, Refusal) and body.status == 400) for body in images)


def test_a_binary_header_beside_parsed_json_is_a_400():
    _, (refusal,) = unwrap({"body": {"other": 1}}, {"inference-header-content-length": "5"}, {})
    assert isinstance(refusal, Refusal)


def test_a_compressed_body_is_bounded_and_must_be_whole():
    packed = gzip.compress(CLEAN)
    assert decompressed(packed, "GZIP") == CLEAN
    cases = [(gzip.compress(bytes(46_000_001), 1), "gzip"), (packed[:-9], "gzip"), (packed * 2, "gzip"), (packed, "br")]
    assert [decompressed(*case).status for case in cases] == [413, 400, 400, 415]
