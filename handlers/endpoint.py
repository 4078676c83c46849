"""Answer one of TorchServe's batches."""

import json
import logging
import re
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from handlers.devices import assigned_device, exit_if_broken
from handlers.envelopes import Envelope, Plain, unwrap
from handlers.metrics import Metrics
from handlers.waiting import GROUP_SECONDS, OVERLOADED, Deadlines
from litebd.archive.contents import Contents
from litebd.archive.manifest import CONFIG_FILE, Manifest
from litebd.images import encode_png
from litebd.serving.audit import AuditLog
from litebd.serving.predictor import Prediction, Predictor, Refusal
from litebd.serving.responses import Response, respond
from litebd.serving.sampling import Sample
from litebd.speedups.heap import reuse_freed_memory

_REQUEST_ID = re.compile(r"[!-~]{1,200}")  # the gateway has the same rule


@dataclass
class _Request:
    """`headers` has lower-case names. `responses` gains one for each of its `images`."""

    index: int
    id: str
    headers: dict[str, str]
    envelope: Envelope = field(default_factory=Plain)
    images: int = 1
    responses: list[Response] = field(default_factory=list)


class Endpoint:
    def __init__(self, context: Any) -> None:
        reuse_freed_memory()
        folder = Path(context.system_properties["model_dir"])
        device = assigned_device(context.system_properties.get("gpu_id"))
        manifest = Manifest.from_yaml((folder / CONFIG_FILE).read_bytes())
        manifest.verify(folder)
        self._predictor = Predictor(Contents(manifest, folder, device), GROUP_SECONDS)
        if (batch_size := context.system_properties["batch_size"]) == 1:
            logging.getLogger(__name__).warning(
                "litebd: batching is off; serve with the file that `litebd config` writes"
            )
        self._deadlines = Deadlines(batch_size)
        self._settings = settings = manifest.settings
        self._labels = labels = self._predictor.labels
        self._model = {"model_name": context.model_name, "model_version": manifest.version}
        self._description = manifest.public() | {"device": str(device)}
        self._metrics = Metrics(context, labels, manifest)
        self._audit = (
            AuditLog(Path(settings.audit_dir), settings.audit_megabytes, labels) if settings.audit_dir else None
        )
        shape = self._predictor.preprocessing.channels, *self._predictor.preprocessing.size
        self._sample = (
            Sample(Path(settings.sample_dir), settings.sample_megabytes, shape) if settings.sample_dir else None
        )

    def handle(self, rows: list[dict[str, Any]], context: Any) -> list[bytes]:
        requests = [_request(context, index) for index in range(len(rows))]
        # A client can copy the header, but its row is empty only if it posts a form, which has a content type.
        if rows == [{}] and requests[0].headers.get("describe") == "True" and "content-type" not in requests[0].headers:
            return [self._described()]

        self._predictor.seconds.clear()
        senders: deque[_Request] = deque()
        bodies = []
        for outcome in self._predictor.stream(self._images(rows, requests, senders)):
            request = senders.popleft()
            self._metrics.count(outcome)
            if isinstance(outcome, Prediction):
                self._keep(outcome, request)
            response = respond(outcome, self._settings, self._labels)
            request.responses.append(response if isinstance(request.envelope, Plain) else response.without_pixels())
            if len(request.responses) == request.images:
                bodies.append(self._send(request, context))
                request.responses.clear()
        self._deadlines.end()
        exit_if_broken(self._predictor.device)
        self._metrics.report(self._predictor.seconds)
        return bodies

    def _images(
        self, rows: list[dict[str, Any]], requests: list[_Request], senders: deque[_Request]
    ) -> Iterator[bytes | Refusal]:
        """Unwraps a request only when its turn comes, and adds it to `senders` for each image."""
        deadlines = self._deadlines.begin([request.headers for request in requests])
        for row, request, deadline in zip(rows, requests, deadlines, strict=True):
            request.envelope, images = unwrap(row, request.headers, self._model)
            if request.headers.get("explain") == "True":
                images = [Refusal(400, "explanations are not supported; call /predictions")]
            request.images = len(images)
            for value in row.values():  # TorchServe would keep these until it has received the next batch too
                if isinstance(value, bytearray):
                    value.clear()
            for image in images:
                senders.append(request)
                yield image if time.time() < deadline else OVERLOADED

    def _keep(self, prediction: Prediction, request: _Request) -> None:
        client = request.headers.get("x-litebd-client", "")[:200] or None
        if self._audit and prediction.stage:
            model = {"model": self._model["model_name"], "version": self._model["model_version"]}
            self._audit.record(prediction, {"request_id": request.id, "client": client, **model})
        if self._sample:
            self._sample.offer(prediction, client)

    def _described(self) -> bytes:
        """The archive, and how this worker is doing."""
        failures = [each.folder.failure for each in (self._audit, self._sample) if each and each.folder.failure]
        health = self._metrics.recent.health(self._sample.count() if self._sample else 0, failures)
        return json.dumps(self._description | {"health": health.model_dump()}).encode()

    def _send(self, request: _Request, context: Any) -> bytes:
        response, index = request.envelope.reply(request.responses), request.index
        context.set_response_status(response.status, HTTPStatus(response.status).phrase, index)
        context.set_response_header(index, "X-LiteBD-Request-ID", request.id)
        if response.label is not None:
            context.set_response_header(index, "X-LiteBD-Label", quote(response.label, safe=""))
            context.set_response_header(index, "X-LiteBD-Verdict", response.verdict)
        wants_image = self._settings.response == "detailed" and "image/png" in request.headers.get("accept", "")
        if wants_image and response.pixels is not None:
            context.set_response_content_type(index, "image/png")
            return encode_png(response.pixels)
        context.set_response_content_type(index, "application/json")
        return json.dumps(response.body).encode()


def _request(context: Any, index: int) -> _Request:
    # Each field of the body is listed among the headers too, with a mapping for its value.
    sent = context.get_all_request_header(index).items()
    headers = {name.lower(): value for name, value in sent if isinstance(value, str)}
    own = headers.get("x-request-id", "")
    return _Request(index, own if _REQUEST_ID.fullmatch(own) else str(context.get_request_id(index)), headers)
