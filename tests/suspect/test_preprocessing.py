import pytest
from PIL import Image
from torchvision import transforms
from torchvision.transforms.v2 import functional as T

from litebd.images import to_tensor
from litebd.suspect.preprocessing import Preprocessing
from tests.support import photo

STOCK = Preprocessing(size=(224, 224), resize=256, channels=3, mean=(0,), std=(1,))


@pytest.mark.parametrize("size", [(500, 333), (257, 641), (224, 224), (30, 31)])
def test_equals_torchvision(size):
    expected = transforms.CenterCrop(224)(transforms.Resize(256)(photo(size)))
    assert STOCK(photo(size)).tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", [(400, 300), (700, 1100), (256, 300), (30, 31)])
@pytest.mark.parametrize(("mode", "channels"), [("bilinear", 3), ("bicubic", 3), ("bicubic", 1)])
def test_equals_torchvision_on_tensors(size, mode, channels):
    image = photo(size).convert("RGB" if channels == 3 else "L")
    expected = T.center_crop(T.resize(to_tensor(image), [256], T.InterpolationMode(mode)), [224])
    ours = STOCK.model_copy(update={"interpolation": f"torch-{mode}", "channels": channels})
    assert to_tensor(ours(image)).equal(expected)


def test_a_sliver_is_not_blown_up_whole():
    assert STOCK(Image.new("RGB", (1, 2_000_000), "red")).getcolors() == [(224 * 224, (255, 0, 0))]
