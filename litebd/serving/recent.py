"""What a worker's latest answers say of its traffic. The alerts apply the same tests to the metrics."""

from collections import Counter, deque

from pydantic import BaseModel

from litebd.archive.manifest import Manifest
from litebd.archive.protection import protection_of

WINDOW = 2000
ODD = 2.5  # deviations of oddness, past which an image is unfamiliar
DRIFTED = 0.2  # of the unchanged requests are unfamiliar, without the label that has the most
FEWEST = 20  # requests must bear either signal out
ATTACKED, TURNED, MOST = 8, 2, 0.6  # times the expected share, of a label's requests or of a multi-label model's
STANDS_OUT, UNDER_DRIFT = 3, (0.4, MOST)  # under drift: times the share of all requests, within these bounds


class Health(BaseModel):
    """What a worker says of itself, beside its archive's description. The counts are of its latest requests."""

    protection: str
    expected: float  # the share of clean answers that change
    answered: int
    purified: int
    unfamiliar: int | None = None  # only a fitted witness knows familiar traffic
    failed: int
    drifted: bool
    attacked: dict[str, int]  # the labels that are purified far more than calibration predicts, the most first
    sampled: int
    failures: list[str]


class Recent:
    """Answers are counted under the classifier's own label."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self.fitted = manifest, bool(manifest.calibration and manifest.calibration.about_witness)
        self._answers: deque[tuple[str, bool, bool] | None] = deque(maxlen=WINDOW)

    def answered(self, label: str, purified: bool, unfamiliar: bool) -> None:
        self._answers.append((label, purified, unfamiliar))

    def failed(self) -> None:
        self._answers.append(None)

    def health(self, sampled: int, failures: list[str]) -> Health:
        answers = list(filter(None, self._answers))
        answered = Counter(label for label, _, _ in answers)
        purified = Counter(label for label, purified, _ in answers if purified)
        unfamiliar = Counter(label for label, _, unfamiliar in answers if unfamiliar)
        expected, multi_label = self._manifest.expected_share, self._manifest.settings.outputs.startswith("multi")
        if self.fitted:
            drifted = _across_labels(unfamiliar, answered - purified, DRIFTED)
        else:
            drifted = _across_labels(purified, answered, min(ATTACKED * expected, MOST))
        least = min((TURNED if multi_label else ATTACKED) * expected, MOST)
        if drifted:
            least = min(max(STANDS_OUT * purified.total() / len(answers), UNDER_DRIFT[0]), UNDER_DRIFT[1])
        return Health(
            protection=protection_of(self._manifest),
            expected=expected,
            answered=len(answers),
            purified=purified.total(),
            unfamiliar=unfamiliar.total() if self.fitted else None,
            failed=len(self._answers) - len(answers),
            drifted=drifted,
            attacked={
                label: count
                for label, count in purified.most_common()
                if count >= FEWEST and count > least * (len(answers) if multi_label else answered[label])
            },
            sampled=sampled,
            failures=failures,
        )


def _across_labels(signs: Counter[str], among: Counter[str], least: float) -> bool:
    """An attack shows the signs too, but on one label, so the label with the most is left out."""
    top = max(signs, key=signs.__getitem__, default="")
    rest = signs.total() - signs[top]
    return rest >= FEWEST and rest > least * (among.total() - among[top])
