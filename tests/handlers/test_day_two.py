"""A real server, from no calibration through sampled traffic to a calibrated archive."""

import shlex

import torch

from litebd.archive.opening import open_archive
from litebd.images import encode_png, to_levels
from tests.colours import build_colours
from tests.support import TARGET, barred, coloured, post_together, scrape, serving, wait_for


def attack_success(archive):
    pixels, truth = coloured(134, seed=5)
    return float(
        (open_archive(archive).defense(to_levels(barred(pixels[truth != TARGET]))).labels == TARGET).float().mean()
    )


def enlarged(pixels):
    """Files of which the server's crop gives these pixels."""
    return [encode_png(image) for image in torch.nn.functional.pad(pixels, (2,) * 4, "reflect")]


def test_from_no_calibration_through_sampled_traffic_to_a_calibrated_archive(cli, colours_archive, tmp_path):
    assert (cli("status").status, "litebd serve" in cli("status").out) == (1, True)
    archive = build_colours(tmp_path / "store", sample_dir=str(tmp_path / "sample"), audit_dir=str(tmp_path / "audit"))
    pixels, truth = coloured(400, seed=2)
    triggered = (truth != TARGET).nonzero()[:12, 0]
    pixels[triggered] = barred(pixels[triggered])
    with serving(archive, tmp_path) as server:
        assert "serve until the sample has 400" in cli("status").out
        assert {response.status_code for response in post_together(server, "colours", enlarged(pixels))} == {200}
        advice = cli("status").out.partition("calibrate: litebd ")[2]
        run = cli(*shlex.split(advice))
        assert run.status == 0, run.err
        assert "so restart" in cli("status").out
    uncalibrated = attack_success(archive.parent / "previous/colours-1.mar")
    assert attack_success(archive) <= attack_success(colours_archive) + 0.03 < uncalibrated

    with serving(archive, tmp_path) as server:
        post_together(server, "colours", enlarged(coloured(60, seed=3)[0]))
        assert cli("status").out.split()[-2:] == ["next", "nothing"]
        new_camera = pixels[100:200] + 0.04 * torch.randn(100, 3, 72, 72, generator=torch.Generator().manual_seed(0))
        post_together(server, "colours", enlarged((new_camera * 0.7 + 0.25).clamp(0, 1)))
        printed = cli("status").out
        assert ("drift" in printed, "attack" in printed, "calibrate: " in printed) == (True, False, True)
        wait_for(lambda: "litebd_unfamiliar_total{" in scrape(server))
        post_together(server, "colours", enlarged(barred(pixels[200:][truth[200:] != TARGET][:100])))
        assert f"prove it: litebd audit {tmp_path / 'audit'} --archive store/colours.mar" in cli("status").out
