"""Report a batch to TorchServe's Prometheus endpoint."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from ts.metrics.metric_type_enum import MetricTypes

from litebd.archive.manifest import Manifest
from litebd.serving.predictor import Outcome, Prediction
from litebd.serving.recent import ODD, Recent

_CAUSES = {400: "bad_request", 413: "too_large", 415: "not_an_image", 500: "defense_failed", 503: "overloaded"}
# Metrics reach TorchServe as log lines, which these characters would split.
_UNSAFE = re.compile(r"[%,:|\x00-\x1f\x7f\x85\u2028\u2029]|^ | $")


class Metrics:
    """Sums counters over a batch, because each update costs a line that TorchServe must parse."""

    def __init__(self, context: Any, labels: list[str], manifest: Manifest) -> None:
        self.recent, self._names = Recent(manifest), labels
        self._cache = context.metrics
        self._model = context.model_name
        self._metrics: dict[str, Any] = {}
        self._counts: Counter[tuple[str, tuple[tuple[str, str], ...]]] = Counter()
        self._labels = [_UNSAFE.sub(lambda found: quote(found[0], safe=""), label) or "%00" for label in labels]
        self._emit("litebd_expected_purified_ratio", manifest.expected_share, MetricTypes.GAUGE)
        self._emit("litebd_witness_fitted", int(self.recent.fitted), MetricTypes.GAUGE)

    def count(self, outcome: Outcome) -> None:
        if isinstance(outcome, Prediction):
            verdict, turned = "purified" if outcome.stage else "unchanged", outcome.turned
            first, unfamiliar = next(iter(turned), outcome.original_index), not outcome.stage and outcome.oddness > ODD
            self.recent.answered(self._names[first], outcome.stage > 0, unfamiliar)
            label = self._labels[first]
            dimensions = ("verdict", verdict), ("stage", str(outcome.stage)), ("original_label", label)
            self._counts["requests", dimensions] += 1
            self._counts["queries", ()] += outcome.queries
            # Counters of their own: TorchServe fixes a metric's labels by the first archive that reports it.
            if outcome.stage:
                self._counts["purified", (("answered_by", outcome.answered_by),)] += 1
            if unfamiliar:
                self._counts["unfamiliar", (("original_label", label),)] += 1
            for index, on in turned.items():
                self._counts["labels_turned", (("label", self._labels[index]), ("turned", "on" if on else "off"))] += 1
        else:
            self._counts["refusals", (("cause", _CAUSES[outcome.status]),)] += 1
            if outcome.status == 500:
                self.recent.failed()

    def report(self, seconds: Mapping[str, float]) -> None:
        for (name, dimensions), count in self._counts.items():
            self._emit(f"litebd_{name}_total", count, MetricTypes.COUNTER, **dict(dimensions))
        self._counts.clear()
        for step, elapsed in seconds.items():
            self._emit("litebd_step_seconds_total", round(elapsed, 6), MetricTypes.COUNTER, step=step)

    def _emit(self, name: str, value: float, kind: Any, **dimensions: str) -> None:
        if name not in self._metrics:
            self._metrics[name] = self._cache.add_metric_to_cache(name, "count", ["model", *dimensions], kind)
        self._metrics[name].add_or_update(value, [self._model, *dimensions.values()])
