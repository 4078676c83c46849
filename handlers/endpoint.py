"""Answer one of TorchServe's batches."""

import json
import logging
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from handlers.bodies import read_body
from handlers.metrics import Metrics
from litebd.archive.contents import Contents
from litebd.archive.manifest import CONFIG_FILE, Manifest
from litebd.images import encode_png
from litebd.serving.audit import AuditLog
from litebd.serving.predictor import Prediction, Predictor, Refusal
from litebd.serving.responses import Response, respond


class Endpoint:
    def __init__(self, context: Any) -> None:
        folder = Path(context.system_properties["model_dir"])
        gpu = context.system_properties.get("gpu_id")
        device = torch.device("cuda", gpu) if gpu is not None and torch.cuda.is_available() else torch.device("cpu")
        manifest = Manifest.from_yaml((folder / CONFIG_FILE).read_bytes())
        manifest.verify(folder)
        self._predictor = Predictor(Contents(manifest, folder, device))
        if context.system_properties.get("batch_size") == 1:
            logging.getLogger(__name__).warning(
                "litebd: batching is off; serve with the file that `litebd config` writes"
            )
        self._settings = settings = manifest.settings
        self._labels = labels = self._predictor.labels
        self._description = json.dumps(manifest.public() | {"device": str(device)}).encode()
        self._metrics = Metrics(context, labels, settings.false_alarms)
        self._audit = (
            AuditLog(Path(settings.audit_dir), settings.audit_megabytes, labels) if settings.audit_dir else None
        )

    def handle(self, rows: list[dict[str, Any]], context: Any) -> list[bytes]:
        headers = [
            {name.lower(): value for name, value in context.get_all_request_header(i).items()} for i in range(len(rows))
        ]
        # A client can copy the header, but its row is empty only if it posts a form, which has a content type.
        if rows == [{}] and headers[0].get("describe") == "True" and "content-type" not in headers[0]:
            return [self._description]

        self._predictor.seconds.clear()
        unsupported = Refusal(400, "explanations are not supported; call /predictions")
        outcomes = self._predictor.predict(
            [
                unsupported if sent.get("explain") == "True" else read_body(row)
                for row, sent in zip(rows, headers, strict=True)
            ]
        )
        if self._predictor.device.type == "cuda":
            _exit_if_broken(self._predictor.device)
        self._metrics.record(outcomes, self._predictor.seconds)
        bodies = []
        for index, outcome in enumerate(outcomes):
            if self._audit and isinstance(outcome, Prediction) and outcome.stage:
                self._audit.record(outcome, context.get_request_id(index))
            wants_image = self._settings.response == "detailed" and "image/png" in str(headers[index].get("accept"))
            bodies.append(_send(respond(outcome, self._settings, self._labels), wants_image, context, index))
        return bodies


def _exit_if_broken(device: torch.device) -> None:
    """Some CUDA errors fail every later call too. Exiting makes TorchServe start a new worker."""
    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        raise SystemExit(f"litebd: the GPU failed: {error}") from error


def _send(response: Response, wants_image: bool, context: Any, index: int) -> bytes:
    context.set_response_status(response.status, HTTPStatus(response.status).phrase, index)
    if response.label is not None:
        context.set_response_header(index, "X-LiteBD-Label", quote(response.label, safe=""))
        context.set_response_header(index, "X-LiteBD-Verdict", response.verdict)
    if wants_image and response.pixels is not None:
        context.set_response_content_type(index, "image/png")
        return encode_png(response.pixels)
    context.set_response_content_type(index, "application/json")
    return json.dumps(response.body).encode()
