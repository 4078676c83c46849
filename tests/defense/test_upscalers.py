import cv2
import pytest
import torch
from torch.nn import functional as F

from litebd.defense.probes import downloads
from litebd.defense.probes.enhance import bilateral
from litebd.defense.probes.resample import round_trip
from litebd.defense.probes.upscalers import load_upscaler
from litebd.errors import LiteBDError
from litebd.files import sha256
from loadtest.reference import real_esrganer, stage_1
from tests.support import sample_pixels, save_script, scenes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@torch.no_grad()
def test_real_esrgan_is_within_one_grey_level_of_the_reference(upscaler_files):
    pixels = scenes(3, size=(32, 44))
    ours = load_upscaler(upscaler_files["realesrgan"])(pixels, torch.full((3,), 0.5))
    reference = real_esrganer(upscaler_files["realesrgan"], torch.device("cpu"), blocks=1)
    theirs = torch.stack([stage_1(reference, image) for image in pixels])
    assert theirs.std((2, 3)).min() > 2 / 255
    assert ((ours * 255).round() - (theirs * 255).round()).abs().max() <= 1


def test_each_image_is_downscaled_by_its_own_scale():
    pixels, scales = scenes(3, size=(33, 40)), [0.45, 0.5, 0.8]
    for image, scale, ours in zip(pixels, scales, round_trip(pixels, torch.tensor(scales)), strict=True):
        small = F.interpolate(image[None], (int(33 * scale), int(40 * scale)), mode="bilinear")
        torch.testing.assert_close(ours, F.interpolate(small, (33, 40), mode="bilinear")[0], atol=1e-5, rtol=0)


@torch.no_grad()
def test_compact_restores_better_than_bicubic():
    clean = sample_pixels()[:2]
    ours = load_upscaler("compact")(clean, torch.full((2,), 0.5))
    bicubic = F.interpolate(F.avg_pool2d(clean, 2), scale_factor=2, mode="bicubic").clamp(0, 1)
    assert F.mse_loss(ours, clean) < F.mse_loss(bicubic, clean)


def test_bilateral_matches_opencv():
    pixels = scenes(1)
    expected = cv2.bilateralFilter(pixels[0].permute(1, 2, 0).contiguous().numpy(), 5, 0.1, 2)
    torch.testing.assert_close(bilateral(pixels)[0].permute(1, 2, 0), torch.from_numpy(expected), atol=2e-3, rtol=0)


def test_a_release_is_fetched_once_and_verified(upscaler_files, tmp_path, monkeypatch):
    monkeypatch.setenv("LITEBD_CACHE", str(tmp_path))
    source = upscaler_files["realesrgan"]
    monkeypatch.setitem(downloads.RELEASES, "realesrgan", downloads.Release(source.as_uri(), "0" * 64))
    with pytest.raises(LiteBDError, match="checksum"):
        load_upscaler("realesrgan")
    assert not list(tmp_path.iterdir())

    absent = downloads.Release((tmp_path / "absent").as_uri(), None)
    monkeypatch.setitem(downloads.RELEASES, "realesrgan", absent)
    with pytest.raises(LiteBDError, match="could not fetch"):
        load_upscaler("realesrgan")

    monkeypatch.setitem(downloads.RELEASES, "realesrgan", downloads.Release(source.as_uri(), sha256(source)))
    load_upscaler("realesrgan")
    monkeypatch.setitem(downloads.RELEASES, "realesrgan", absent)
    assert sha256(downloads.upscaler_file("realesrgan")) == sha256(source)


def test_a_torchscript_file_is_not_loaded(tmp_path, monkeypatch):
    loaded = []
    monkeypatch.setattr("torch.jit._serialization.load", lambda *arguments, **_: loaded.append(arguments))
    with pytest.raises(LiteBDError, match="plain checkpoint"):
        load_upscaler(save_script(torch.nn.ReLU(), tmp_path / "upscaler.pt"))
    assert not loaded


def test_there_is_no_fallback(tmp_path):
    (tmp_path / "junk.pth").write_text("junk")
    for name in ("realesrgna", tmp_path / "junk.pth"):
        with pytest.raises(LiteBDError, match="not"):
            load_upscaler(name)
