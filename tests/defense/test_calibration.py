import numpy as np
import pytest

from litebd import Defense
from litebd.defense.calibration import from_evidence
from litebd.errors import LiteBDError
from tests.support import linear_classifier, scenes


def test_the_share_holds_in_expectation_and_the_interval_covers_it():
    generator = np.random.default_rng(0)
    calibrations = [from_evidence(generator.random(299).tolist(), 0.02, 2) for _ in range(200)]
    shares = np.array([1 - calibration.threshold for calibration in calibrations])
    low, high = calibrations[0].interval
    assert shares.mean() == pytest.approx(0.02, abs=0.002)
    assert ((low <= shares) & (shares <= high)).mean() == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("outputs", ["logits", "labels"])
def test_it_holds_on_other_images_under_another_seed(outputs):
    classifier = linear_classifier(1, (28, 28))
    options = {"false_alarms": 0.1, "outputs": outputs}
    calibration = Defense(classifier, seed=1, **options).calibrate(scenes(400, 1, (28, 28), seed=1))
    answers = Defense(classifier, seed=2, calibration=calibration, **options)(scenes(600, 1, (28, 28), seed=2))
    assert answers.purified.float().mean().item() == pytest.approx(0.1, abs=0.045)


def test_too_few_images_says_how_many_are_needed():
    with pytest.raises(LiteBDError, match="at least 200"):
        Defense(linear_classifier(), false_alarms=0.01).calibrate(scenes(5))
