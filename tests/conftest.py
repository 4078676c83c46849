import json
import zipfile

import pytest
import timm
import torch
from hypothesis import settings
from timm.models._hub import save_for_hf
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import SiglipConfig, SiglipModel

from litebd.cli.main import main
from litebd.defense.witness import encoders, fitting, siglip, training
from litebd.speedups.precision import has_bfloat16
from loadtest.reference import rrdbnet
from tests.colours import build_colours, write
from tests.support import build_demo, coloured, serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LITEBD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def encoder_folders(tmp_path_factory):
    """Small stand-ins for the default witness's two encoders, as the hub keeps them, with random weights."""
    folders = [tmp_path_factory.mktemp("encoders") / name for name in ("test_vit", "test_resnet")]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for folder in folders:
            save_for_hf(timm.create_model(folder.name), folder, safe_serialization=True)
    return folders


@pytest.fixture(scope="session")
def siglip_folder(tmp_path_factory):
    """A small SigLIP with random weights, as the hub keeps it."""
    folder, tower = tmp_path_factory.mktemp("siglip"), {"hidden_size": 32, "intermediate_size": 128}
    tower |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    words = ["<unk>", "</s>", "a", "photo", "of", "apple", "frog", "whale", "banana"]
    text = tower | {"vocab_size": len(words), "bos_token_id": None, "eos_token_id": None}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        SiglipModel(SiglipConfig(text_config=text, vision_config=tower | {"image_size": 160})).save_pretrained(folder)
    tokenizer = Tokenizer(WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session", autouse=True)
def no_witness_download(encoder_folders, siglip_folder):
    real = encoders._download

    folders = dict(zip(encoders.AUTO, encoder_folders, strict=True)) | {siglip.SIGLIP: siglip_folder}

    def download(name, files):
        return (folders[name], name) if name in folders else real(name, files)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoders, "_download", download)
        yield real


@pytest.fixture
def full_precision(monkeypatch):
    """As on a CPU without bfloat16."""
    capabilities = dict(torch.cpu.get_capabilities()) | {"avx512_bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    has_bfloat16.cache_clear()
    yield
    has_bfloat16.cache_clear()


@pytest.fixture(scope="session")
def demo_archive(tmp_path_factory, private_cache):
    return build_demo(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def demo_server(demo_archive, tmp_path_factory):
    # The long delay makes concurrent requests share a batch.
    with serving(demo_archive, tmp_path_factory.mktemp("server"), tuning={"maxBatchDelay": 30}) as server:
        yield server


@pytest.fixture(scope="session")
def upscaler_files(tmp_path_factory):
    """Small checkpoints of the paper's two architectures, in their official layouts, with random weights."""
    from spandrel.architectures.SwinIR import SwinIR

    folder = tmp_path_factory.mktemp("upscalers")
    torch.manual_seed(0)
    esrgan = rrdbnet(blocks=1)
    with torch.no_grad():  # mid-grey with visible detail, so that clamping hides nothing
        esrgan.conv_last.weight *= 10
        esrgan.conv_last.bias.fill_(0.5)
    swinir = SwinIR(
        upscale=2, embed_dim=60, depths=[2], num_heads=[6], window_size=8, mlp_ratio=2, upsampler="pixelshuffledirect"
    )
    torch.save({"params_ema": esrgan.state_dict()}, folder / "realesrgan.pth")
    torch.save({"params": swinir.state_dict()}, folder / "swinir.pth")
    return {name: folder / f"{name}.pth" for name in ("realesrgan", "swinir")}


class Run:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("litebd.progress.LINE_SECONDS", float("inf"))  # or a slow machine would print more

    def run(*arguments):
        capsys.readouterr()
        return Run(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture
def rewritten(tmp_path):
    """A copy of an archive with some bytes of one file replaced."""

    def rewrite(archive, member, old, new):
        copy = tmp_path / "rewritten" / archive.name
        copy.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(archive) as source, zipfile.ZipFile(copy, "w") as target:
            assert old in source.read(member)
            for name in source.namelist():
                target.writestr(name, source.read(name).replace(old, new) if name == member else source.read(name))
        return copy

    return rewrite


@pytest.fixture(scope="session")
def colours_archive(tmp_path_factory, private_cache, no_witness_download):
    """Calibrated, on the images in `calibration` beside it."""
    folder = tmp_path_factory.mktemp("colours")
    return build_colours(folder, write(folder / "calibration", coloured(200, seed=1)[0]))


@pytest.fixture(scope="session", autouse=True)
def brief_calibrations():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "STEPS", 8)
        patch.setattr(training, "SIDE", 48)
        patch.setattr(encoders, "_SIDES", (64, 64))
        patch.setattr(fitting, "MOST_COPIES", 100)
        yield
