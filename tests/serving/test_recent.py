import pytest

from litebd.archive.reading import read_manifest
from litebd.serving.recent import Recent


@pytest.mark.parametrize(
    ("purified", "unfamiliar", "drifted", "attacked"),
    [
        ((1, 1, 1), (3, 3, 3), False, []),
        ((30, 15, 15), (60, 60, 60), True, []),  # a new scanner
        ((50, 1, 1), (40, 3, 3), False, ["0"]),  # an attack, of which much passes
        ((90, 10, 10), (8, 60, 60), True, ["0"]),
    ],
)
def test_drift_and_attack_have_their_own_signals(colours_archive, purified, unfamiliar, drifted, attacked):
    recent = Recent(read_manifest(colours_archive))
    for label, (changed, odd) in enumerate(zip(purified, unfamiliar, strict=True)):
        for number in range(100):
            recent.answered(str(label), number < changed, changed <= number < changed + odd)
    health = recent.health(0, [])
    assert (health.drifted, list(health.attacked)) == (drifted, attacked)
