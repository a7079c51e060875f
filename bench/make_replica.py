"""Writes a random-weight model with the shape of Qwen3.5-4B or another, scaled down, for timing.

Every width is divided by SCALE. With the span divided by it too, projections, attention and the
output head keep their shares of the work. The weights are written piece by piece, so the full size
needs 8.4 GB of disk and little memory.
"""

import argparse
import json
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import (
    AutoModelForCausalLM,
    Gemma4TextConfig,
    PreTrainedConfig,
    Qwen3_5MoeTextConfig,
    Qwen3_5TextConfig,
)

TOKENIZER = Path(__file__).resolve().parent.parent / "tests/data/golden/tiny-qwen35/tokenizer.json"
# Matrices are pieced together from random stretches of a pool of normal values, since drawing four
# billion would take minutes.
POOL = 1 << 24
PIECE = 1 << 20


def replica_config(scale: int) -> Qwen3_5TextConfig:
    return Qwen3_5TextConfig(
        architectures=["Qwen3_5ForCausalLM"],
        dtype="bfloat16",
        vocab_size=248320 // scale,
        hidden_size=2560 // scale,
        intermediate_size=9216 // scale,
        num_hidden_layers=32,
        full_attention_interval=4,
        head_dim=256,
        num_attention_heads=16 // scale,
        num_key_value_heads=max(1, 4 // scale),
        linear_num_key_heads=16 // scale,
        linear_num_value_heads=32 // scale,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        max_position_embeddings=262144,
        tie_word_embeddings=True,
        eos_token_id=0,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
        },
    )


def mixture_config(scale: int) -> PreTrainedConfig:
    """Qwen3.5-35B-A3B, with all 256 experts."""
    dense = replica_config(scale).to_dict()
    same = (
        "dtype",
        "vocab_size",
        "num_attention_heads",
        "linear_num_key_heads",
        "linear_num_value_heads",
        "max_position_embeddings",
        "rope_parameters",
    )
    return Qwen3_5MoeTextConfig(
        hidden_size=2048 // scale,
        moe_intermediate_size=512 // scale,
        shared_expert_intermediate_size=512 // scale,
        num_key_value_heads=max(1, 2 // scale),
        **{key: dense[key] for key in same},
    )


def gemma4_config(scale: int) -> PreTrainedConfig:
    """Gemma 4 31B, whose widths are halved once more, with 24 of its 60 layers."""
    return Gemma4TextConfig(
        dtype="bfloat16",
        vocab_size=262144 // scale,
        hidden_size=2688 // scale,
        intermediate_size=10752 // scale,
        num_hidden_layers=24,
        num_attention_heads=16 // scale,
        num_key_value_heads=max(1, 8 // scale),
        num_global_key_value_heads=max(1, 2 // scale),
        attention_k_eq_v=True,
        sliding_window=1024,
        hidden_size_per_layer_input=0,
        final_logit_softcapping=30.0,
    )


CONFIGS = {"replica": replica_config, "mixture": mixture_config, "gemma4": gemma4_config}


def initial_pieces(
    name: str, shape: torch.Size, pool: torch.Tensor, family: str
) -> Iterator[torch.Tensor]:
    """A tensor's values in order, distributed as transformers initializes them."""
    if len(shape) > 1:
        for done in range(0, shape.numel(), PIECE):
            start = int(torch.randint(POOL - PIECE, ()))
            yield pool[start : start + min(PIECE, shape.numel() - done)]
    elif family == "gemma4":
        # Gemma's scores are not scaled, so with norms of 1 rounding alone would move its figures.
        yield torch.full(shape, 0.06 if "q_norm" in name else 0.2 if "post_" in name else 1.0)
    elif name.endswith("A_log"):
        yield torch.empty(shape).uniform_(0.01, 16).log()
    elif name.endswith(("dt_bias", "linear_attn.norm.weight")):
        yield torch.ones(shape)
    else:
        yield torch.zeros(shape)  # The other norms add one to their weights.


def safetensors_header(shapes: dict[str, torch.Size]) -> bytes:
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * shape.numel()
        entries[name] = {"dtype": "BF16", "shape": list(shape), "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    return struct.pack("<Q", len(header)) + header


def write_replica(folder: Path, scale: int, family: str) -> None:
    config = CONFIGS[family](scale)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    if config.tie_word_embeddings:
        del shapes["lm_head.weight"]
    torch.manual_seed(0)
    pool = (torch.randn(POOL) * config.initializer_range).bfloat16()

    config.save_pretrained(folder)
    (folder / "tokenizer.json").unlink(missing_ok=True)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(safetensors_header(shapes))
        for name, shape in shapes.items():
            for piece in initial_pieces(name, shape, pool, family):
                file.write(piece.bfloat16().view(torch.int16).numpy().data)
    # This is written last, so a folder that has it is complete.
    shutil.copyfile(TOKENIZER, folder / "tokenizer.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=int, choices=(1, 2, 4, 8, 16), default=8)
    parser.add_argument("--family", choices=CONFIGS, default="replica")
    options = parser.parse_args()
    write_replica(options.folder, options.scale, options.family)
