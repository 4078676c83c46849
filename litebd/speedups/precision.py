"""Where half precision is quicker than full."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Elsewhere it is emulated, and many times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
