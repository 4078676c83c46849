"""The two diffusion baselines: ZIP (Shi et al., 2023) and SampDetox (Yang et al., 2024), on 32x32 colour images."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.files import atomic
from litebd.speedups.rewriting import for_inference

MODEL = "google/ddpm-cifar10-32"
ZIP_STEPS = 20
ZIP_FRESH_NOISE = 0.85  # DDIM's eta, as in DDNM, which ZIP builds on
SAMPDETOX_STEPS = 120
STORED_TOGETHER = 10


class Diffusion:
    """Each method maps (N, 3, H, W) pixels in 0-1 to purified pixels, drawing on torch's global generator."""

    def __init__(self, unet: Any, scheduler: Any) -> None:
        self.unet, self.scheduler = unet, scheduler
        self.signal: Tensor = scheduler.alphas_cumprod  # the share of the variance that is left, by step

    def zip(self, pixels: Tensor) -> Tensor:
        """Generate an image whose 2x2 means are the observed ones."""
        observed, state = _pooled(2 * pixels - 1), torch.randn_like(pixels)
        steps = range(0, len(self.signal), len(self.signal) // ZIP_STEPS)
        for step in reversed(steps):
            noise, signal = self.unet(state, step).sample, self.signal[step]
            guess = (state - (1 - signal).sqrt() * noise) / signal.sqrt()
            state = guess - _pooled(guess) + observed
            if step:
                noise = ZIP_FRESH_NOISE * torch.randn_like(noise) + (1 - ZIP_FRESH_NOISE**2) ** 0.5 * noise
                state = _mixed(state, noise, self.signal[step - steps.step])
        return ((state + 1) / 2).clamp(0, 1)

    def sampdetox(self, pixels: Tensor) -> Tensor:
        """Noise and denoise the whole image, then again, hardest where the first pass changed most."""
        first = self._through_noise(pixels, torch.full_like(pixels[:, :1], SAMPDETOX_STEPS).long())
        alike = ssim_map(first, pixels)
        low, high = alike.amin((2, 3), keepdim=True), alike.amax((2, 3), keepdim=True)
        return self._through_noise(first, (SAMPDETOX_STEPS * (high - alike) / (high - low + 1e-9)).round().long())

    def _through_noise(self, pixels: Tensor, depths: Tensor) -> Tensor:
        """Take each pixel to its own depth, in steps. On the way back it joins in at that step."""
        signal = F.pad(self.signal, (1, 0), value=1).to(pixels.device)[depths]
        state = _mixed(2 * pixels - 1, torch.randn_like(pixels), signal)
        for step in reversed(range(int(depths.max()))):
            denoised = self.scheduler.step(self.unet(state, step).sample, step, state).prev_sample
            state = torch.where(depths > step, denoised, state)
        return ((state + 1) / 2).clamp(0, 1)


@cache
def load_diffusion(device: str) -> Diffusion:
    import diffusers  # slow to import, and most experiments do without it

    library: Any = diffusers
    unet = library.UNet2DModel.from_pretrained(MODEL, low_cpu_mem_usage=False).to(device).requires_grad_(False)
    sample = torch.zeros(1, 3, 32, 32, device=device), torch.tensor(0, device=device)
    return Diffusion(for_inference(unet, *sample), library.DDPMScheduler.from_pretrained(MODEL))


def purify(method: str, pixels: Tensor) -> Tensor:
    model = load_diffusion(str(pixels.device))
    return {"zip": model.zip, "sampdetox": model.sampdetox}[method](pixels)


def stored(folder: Path, method: str, pixels: Tensor) -> Tensor:
    """`method`'s result, kept on disk: it does not depend on the victim, and takes a CPU up to 20 s an image."""
    results = []
    for batch in pixels.split(STORED_TOGETHER):
        digest = hashlib.sha256(batch.cpu().contiguous().numpy().tobytes()).hexdigest()[:15]
        path = folder / f"{method}.{digest}.pt"
        if not path.exists():
            load_diffusion(str(pixels.device))  # loading draws random numbers too
            torch.manual_seed(int(digest, 16))
            with atomic(path) as partial:
                torch.save(purify(method, batch), partial)
        results.append(torch.load(path, map_location=pixels.device))
    return torch.cat(results)


def ssim_map(first: Tensor, second: Tensor) -> Tensor:
    """(N, 1, H, W) structural similarity over 7x7 windows, averaged over the channels."""
    products = torch.cat([first, second, first.square() + second.square(), first * second], 1)
    x, y, squares, cross = F.avg_pool2d(F.pad(products, [3] * 4, mode="reflect"), 7, 1).chunk(4, 1)
    brightness = (2 * x * y + 0.01**2) / (x.square() + y.square() + 0.01**2)
    structure = (2 * (cross - x * y) + 0.03**2) / (squares - x.square() - y.square() + 0.03**2)
    return (brightness * structure).mean(1, keepdim=True)


def _pooled(state: Tensor) -> Tensor:
    return F.interpolate(F.avg_pool2d(state, 2), scale_factor=2)


def _mixed(state: Tensor, noise: Tensor, signal: Tensor) -> Tensor:
    return signal.sqrt() * state + (1 - signal).sqrt() * noise
