"""SigLIP, an image-text model, as an encoder that knows some labels. Its text tower is used once, and not kept."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.witness.encoders import LABEL_VECTORS, Encoder, EncoderSpec, located, rounded, within
from litebd.defense.witness.vocabulary import in_words
from litebd.progress import progress

SIGLIP = "google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
_PATCHES = 10  # along a side, of the 14 that it was trained with: that halves its time
_RENAMED = {  # from Transformers' names to timm's
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "post_layernorm": "norm",
    "self_attn": "attn",
    "out_proj": "proj",
    "head.probe": "attn_pool.latent",
    "head.attention": "attn_pool",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}


@torch.no_grad()
def siglip_knowing(labels: Sequence[str]) -> Encoder:
    from timm.layers.pos_embed import resample_abs_pos_embed
    from transformers import SiglipVisionConfig

    folder, origin = located(SIGLIP, ("model.safetensors", "tokenizer.json"))
    config, weights = json.loads((folder / "config.json").read_bytes()), load_file(folder / "model.safetensors")
    tower: Any = SiglipVisionConfig(**config["vision_config"])
    side = _PATCHES * tower.patch_size
    sizes = {"embed_dim": tower.hidden_size, "depth": tower.num_hidden_layers, "num_heads": tower.num_attention_heads}
    spec = EncoderSpec(
        origin=origin,
        architecture="vit_base_patch16_siglip_224",
        side=side,
        arguments=sizes | {"img_size": side},
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    )
    image = _for_timm(within("vision_model.", weights))
    image["pos_embed"] = resample_abs_pos_embed(image["pos_embed"][None], [_PATCHES] * 2, num_prefix_tokens=0)
    vectors = _captions(labels, folder / "tokenizer.json", config["text_config"], within("text_model.", weights))
    return Encoder(spec, rounded(image | {LABEL_VECTORS: vectors * weights["logit_scale"].exp()}))


def _captions(labels: Sequence[str], vocabulary: Path, config: dict[str, Any], weights: Mapping[str, Tensor]) -> Tensor:
    """(K, D) unit vectors. It was trained on captions that were padded to its full length."""
    from tokenizers import Tokenizer  # a server need not have these
    from transformers import SiglipTextConfig, SiglipTextModel

    config = config | {"bos_token_id": None, "eos_token_id": None}  # unused, and the defaults draw a warning
    with torch.random.fork_rng(devices=[]):
        tower: Any = SiglipTextModel(SiglipTextConfig(**config))
    tower.eval().load_state_dict(weights)
    tokenizer, length = Tokenizer.from_file(str(vocabulary)), tower.config.max_position_embeddings
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=tower.config.pad_token_id, length=length)
    tokens = torch.tensor([tokenizer.encode(f"a photo of a {words}").ids for words in map(in_words, labels)])
    batches = progress(tokens.split(16), "reading the labels", "batch")
    return F.normalize(torch.cat([tower(batch).pooler_output for batch in batches]))


def _for_timm(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    names = re.compile("|".join(map(re.escape, _RENAMED)))
    found = {names.sub(lambda match: _RENAMED[match[0]], name): values for name, values in weights.items()}
    for name in [name for name in found if "q_proj" in name]:
        found[name.replace("q_proj", "qkv")] = torch.cat([found.pop(name.replace("q_", f"{x}_")) for x in "qkv"])
    for kind in ("weight", "bias"):
        query, *others = found.pop(f"attn_pool.in_proj_{kind}").chunk(3)
        found |= {f"attn_pool.q.{kind}": query, f"attn_pool.kv.{kind}": torch.cat(others)}
    return found
