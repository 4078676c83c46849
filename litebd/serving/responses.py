"""What a caller is told, under each `action` and `response`."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from litebd.archive.settings import Settings
from litebd.serving.predictor import Outcome, Prediction, Ranking, Refusal, labels_on

ERROR_TYPES = {
    400: "BadRequestException",
    413: "PayloadTooLargeException",
    415: "UnsupportedMediaTypeException",
    422: "TriggerSuspectedException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}


@dataclass(frozen=True)
class Response:
    """A refusal has a status and a body only."""

    status: int
    body: dict[str, Any]
    label: str | None = None
    verdict: str | None = None
    pixels: Tensor | None = None
    has_fields: bool = True  # or else the body is the probabilities alone

    def without_pixels(self) -> Response:
        return replace(self, pixels=None)


def refused(refusal: Refusal) -> Response:
    status = refusal.status
    return Response(status, {"code": status, "type": ERROR_TYPES[status], "message": refusal.message})


def respond(outcome: Outcome, settings: Settings, labels: list[str]) -> Response:
    if isinstance(outcome, Prediction) and outcome.stage and settings.action == "reject":
        outcome = Refusal(422, "the image appears to hold a backdoor trigger")
    if isinstance(outcome, Refusal):
        return refused(outcome)

    purified = outcome.stage > 0 and settings.action == "purify"
    ranking = outcome.ranking if purified else outcome.original_ranking
    index, verdict = ranking[0][0], "purified" if purified else "unchanged"
    body: dict[str, Any] = _named(ranking, labels)
    if settings.response != "stock":
        body = {"label": labels[index], "class_index": index, "probabilities": body, "verdict": verdict}
        if outcome.multi_label:
            body["labels"] = names_on(ranking, labels)
    if settings.response == "detailed":
        body["defense"] = details(outcome if purified else _as_unchanged(outcome), labels)
    pixels = outcome.pixels if purified else outcome.original_pixels
    return Response(200, body, labels[index], verdict, pixels, settings.response != "stock")


def details(prediction: Prediction, labels: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "stage": prediction.stage or None,
        "band": prediction.band,
        "original_label": labels[prediction.original_index],
        "original_class_index": prediction.original_index,
        "queries": prediction.queries,
        "answered_by": prediction.answered_by,
    }
    if prediction.multi_label:
        turned = prediction.turned
        fields["original_labels"] = names_on(prediction.original_ranking, labels)
        fields["turned_on"] = [labels[label] for label, on in turned.items() if on]
        fields["turned_off"] = [labels[label] for label, on in turned.items() if not on]
    return fields


def _as_unchanged(prediction: Prediction) -> Prediction:
    """Under `monitor`, the details describe the answer that was sent, and not the one that was withheld."""
    return replace(prediction, ranking=prediction.original_ranking, stage=0, band=None, consensus=False)


def names_on(ranking: Ranking, labels: list[str]) -> list[str]:
    return [labels[label] for label in labels_on(ranking)]


def _named(ranking: Ranking, labels: list[str]) -> dict[str, float]:
    named: dict[str, float] = {}
    for index, probability in ranking:
        name = labels[index]
        named[f"{name} ({index})" if name in named else name] = probability
    return named
