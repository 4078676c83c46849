"""Where the weights of the defense's networks are, fetching the paper's two upscalers on first use."""

from dataclasses import dataclass
from pathlib import Path

import torch

from litebd.errors import LiteBDError
from litebd.files import ASSETS, cache_folder


@dataclass(frozen=True)
class Release:
    url: str
    sha256: str | None


RELEASES = {
    "realesrgan": Release(
        "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.1.0/RealESRGAN_x4plus.pth",
        "4fa0d38905f75ac06eb49a7951b426670021be3018265fd191d2125df9d682f1",
    ),
    "swinir": Release(
        "https://github.com/JingyunLiang/SwinIR/releases/download/v0.0/002_lightweightSR_DIV2K_s64w8_SwinIR-S_x2.pth",
        None,
    ),
}


def upscaler_file(name: str) -> Path:
    if name == "compact":
        return ASSETS / "compact.safetensors"
    if name in RELEASES:
        path = cache_folder() / f"{name}.pth"
        if not path.exists():
            _download(name, path)
        return path
    path = Path(name).expanduser()
    if not path.is_file():
        raise LiteBDError(f"upscaler {name!r} is not compact, realesrgan, swinir or an existing file")
    return path


def _download(name: str, path: Path) -> None:
    release = RELEASES[name]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        torch.hub.download_url_to_file(release.url, str(path), release.sha256)
    except OSError as error:
        raise LiteBDError(
            f"could not fetch {name} from {release.url} ({error}). "
            "Download it elsewhere and give its path as the upscaler."
        ) from error
    except RuntimeError as error:
        raise LiteBDError(f"the file fetched from {release.url} does not have the published checksum") from error


def network_file(setting: str, name: str) -> Path | None:
    """The detector's or the repairer's: `compact`, `none`, or a path."""
    if name == "none":
        return None
    path = ASSETS / f"{setting}.safetensors" if name == "compact" else Path(name).expanduser()
    if not path.is_file():
        raise LiteBDError(f"{setting} {name!r} is not compact, none or an existing file")
    return path
