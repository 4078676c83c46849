import cv2
import numpy as np
import pytest

from litebd.defense.probes.enhance import bilateral, local_mean, unsharp
from tests.support import scenes

FILTERS = {
    "bilateral": (bilateral, lambda image: cv2.bilateralFilter(image, 5, 0.1, 2)),
    "unsharp": (unsharp, lambda image: (1.5 * image - 0.5 * cv2.blur(image, (3, 3))).clip(0, 1)),
    "local mean": (
        lambda pixels: local_mean(pixels, "replicate"),
        lambda image: cv2.blur(image, (3, 3), borderType=cv2.BORDER_REPLICATE),
    ),
}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_filters_equal_opencvs_and_leave_their_input(name, channels):
    (ours, theirs), pixels = FILTERS[name], scenes(1, channels, (29, 34))
    before = pixels.clone()
    expected = np.atleast_3d(theirs(pixels[0].permute(1, 2, 0).squeeze(2).contiguous().numpy()))
    np.testing.assert_allclose(ours(pixels)[0].permute(1, 2, 0), expected, atol=1e-4)
    assert pixels.equal(before)
