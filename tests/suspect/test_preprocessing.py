import pytest
from PIL import Image
from torchvision import transforms

from litebd.suspect.preprocessing import Preprocessing
from tests.support import photo

STOCK = Preprocessing(size=(224, 224), resize=256, channels=3, mean=(0,), std=(1,))


@pytest.mark.parametrize("size", [(500, 333), (257, 641), (224, 224), (30, 31)])
def test_equals_torchvision(size):
    expected = transforms.CenterCrop(224)(transforms.Resize(256)(photo(size)))
    assert STOCK(photo(size)).tobytes() == expected.tobytes()


def test_a_sliver_is_not_blown_up_whole():
    assert STOCK(Image.new("RGB", (1, 2_000_000), "red")).getcolors() == [(224 * 224, (255, 0, 0))]
