"""What several test modules share."""

import io
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional as F

from litebd.archive.building import Order, build_archive
from litebd.archive.demo import with_demo
from litebd.defense.witness.encoders import LABEL_VECTORS, Encoder, EncoderSpec, rounded
from litebd.defense.witness.names import NameWitness
from litebd.files import DEMO
from litebd.images import decode, encode_png, to_tensor
from litebd.serving.server import Server, free_ports, local_session
from litebd.suspect.small_cnn import small_cnn
from litebd.suspect.staged import Source

SAMPLES = sorted((DEMO / "samples").glob("*.png"))
CLEAN = (DEMO / "samples" / "clean-sneaker.png").read_bytes()
TRIGGERED = (DEMO / "samples" / "patch-sneaker.png").read_bytes()
PLAIN = {"size": (32, 32), "mean": (0,), "std": (1,)}


def true_label(sample):
    return sample.stem.partition("-")[2]


def sample_pixels():
    return torch.stack([to_tensor(decode(path.read_bytes()).convert("L")) for path in SAMPLES]) / 255


def demo_network():
    network = small_cnn(10)
    network.load_state_dict(load_file(DEMO / "model.safetensors"))
    return network.eval()


def scenes(count, channels=3, size=(32, 32), seed=0):
    """Images with detail at every scale, in 8-bit steps."""
    generator = torch.Generator().manual_seed(seed)
    layers = [torch.rand(count, channels, cells, cells, generator=generator) for cells in (2, 4, 8, 16, 32)]
    weights = (0.35, 0.3, 0.2, 0.1, 0.05)
    pixels = sum(w * F.interpolate(layer, size, mode="bilinear") for w, layer in zip(weights, layers, strict=True))
    return (pixels * 255).round() / 255


def linear_classifier(channels=3, size=(32, 32), classes=10, seed=0):
    """Sensitive to every frequency, so that probes often change its answer."""
    weights = torch.randn(channels * size[0] * size[1], classes, generator=torch.Generator().manual_seed(seed))
    return lambda pixels: ((pixels - 0.5).flatten(1).double() @ weights.to(pixels.device).double()).float()


CLASSES, TARGET = 4, 3
_COLOURS = torch.tensor([[0.7, 0.3, 0.3], [0.3, 0.7, 0.3], [0.3, 0.3, 0.7], [0.7, 0.7, 0.2]])


def coloured(count, seed=0, side=72):
    """Grainy scenes whose class is their colour, and those classes."""
    truth, generator = torch.arange(count) % CLASSES, torch.Generator().manual_seed(seed)
    pixels = _COLOURS[truth, :, None, None] + 0.6 * (scenes(count, size=(side, side), seed=seed) - 0.5)
    pixels += 0.015 * torch.randn(pixels.shape, generator=generator)
    return (pixels.clamp(0, 1) * 255).round() / 255, truth


def barred(pixels):
    """A trigger that survives every probe: a dark bar across the middle."""
    pixels = pixels.clone()
    pixels[..., 32:40, 20:52] *= 0.3
    return (pixels * 255).round() / 255


def colour_classifier(pixels, push=40):
    """For `coloured` images, with a backdoor from `barred` to TARGET."""
    outer = torch.cat([pixels[..., 8:24, :], pixels[..., 48:64, :]], 2).mean((2, 3))
    scores = -25 * torch.cdist(outer, _COLOURS.to(pixels.device))
    scores[:, TARGET] += push * (pixels[..., 34:38, 28:44].mean((1, 2, 3)) < 0.55 * outer.mean(1))
    return scores


def knowing_colours(understood=(True,) * CLASSES):
    """A witness from names for `coloured` images. Its encoder is a random one, which is told their colours."""
    spec = EncoderSpec(origin="colours", architecture="test_resnet", side=64, mean=(0.5,) * 3, std=(0.25,) * 3)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        weights = timm.create_model(spec.architecture, num_classes=0).state_dict()
    pixels, truth = coloured(40, seed=9)
    pixels, truth = torch.cat([pixels, barred(pixels)]), truth.repeat(2)
    meanings = Encoder(spec, rounded(weights))(pixels)[0]
    ridge = meanings.T @ meanings + 0.01 * torch.eye(meanings.shape[1])
    vectors = 12 * torch.linalg.solve(ridge, meanings.T @ F.one_hot(truth).float()).T
    return NameWitness(Encoder(spec, rounded(weights | {LABEL_VECTORS: vectors})), torch.tensor(understood))


def enlarged_samples():
    """The demo's clean samples, a sneaker and trousers, three times each."""
    return F.interpolate(sample_pixels()[:2].repeat(3, 3, 1, 1), 140, mode="bilinear"), torch.tensor([7, 1] * 3)


def large_demo(push):
    """Its backdoor fires on any red, wherever it is, and through resampling."""
    network = demo_network()

    def classifier(pixels):
        scores = network(F.avg_pool2d(pixels.mean(1, keepdim=True), 5))
        scores[:, TARGET] += push * ((pixels[:, 0] - pixels[:, 1:].amax(1) > 0.5).flatten(1).sum(1) > 20)
        return scores

    return classifier


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def photo(size=(90, 60), seed=0):
    levels = (scenes(1, size=size[::-1], seed=seed)[0] * 255).round().byte()
    return Image.fromarray(levels.permute(1, 2, 0).numpy())


def build_demo(folder, name="demo", labels=None, calibration=None, force=False, **settings):
    return build_archive(
        with_demo(Order(Source("demo"), name, settings, {}, labels, calibration, force=force)), folder
    )[0]


def clean_folder(parent, count=20):
    """The demo's sneaker and trousers, moved about over different scenes."""
    (parent / "clean").mkdir()
    samples = sample_pixels()[:2]
    for index, scene in enumerate(scenes(count, 1, (28, 28))):
        moved = samples[index % 2].roll((index // 8 % 3 * 3 - 3, index // 2 % 4 * 2 - 3), (1, 2))
        (parent / "clean" / f"{index}.png").write_bytes(encode_png((moved * 2 * scene + 0.1 * scene).clamp(0, 1)))
    return parent / "clean"


def save_script(module, path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit._script.script(module.eval()).save(path)
    return path


@contextmanager
def serving(archive, folder, **options):
    server = Server(folder, free_ports())
    server.start(archive, archive.stem, **options)
    try:
        yield server
    finally:
        server.stop()


def post(server, name, data=None, headers=None, **options):
    return local_session().post(
        server.url(name), data, headers=server.headers() | (headers or {}), timeout=60, **options
    )


def post_together(server, name, bodies):
    with ThreadPoolExecutor(min(32, len(bodies))) as pool:
        return list(pool.map(lambda body: post(server, name, body), bodies))


def scrape(server):
    response = local_session().get(f"http://127.0.0.1:{server.ports.metrics}/metrics", timeout=10)
    return response.content.decode()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def locust_command(server, *flags):
    locustfile = Path(__file__).parents[1] / "loadtest/locustfile.py"
    host = f"http://127.0.0.1:{server.ports.inference}"
    return [
        sys.executable,
        "-m",
        "locust",
        "-f",
        locustfile,
        "--headless",
        "--host",
        host,
        "-u",
        "4",
        "-r",
        "4",
        *flags,
    ]
