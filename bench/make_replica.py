"""Writes a random-weight model with the shape of Qwen3.5-4B, scaled down, for timing only.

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
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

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


def initial_pieces(name: str, shape: torch.Size, pool: torch.Tensor) -> Iterator[torch.Tensor]:
    """A tensor's values in order, distributed as transformers initializes them."""
    if len(shape) > 1:
        for done in range(0, shape.numel(), PIECE):
            start = int(torch.randint(POOL - PIECE, ()))
            yield pool[start : start + min(PIECE, shape.numel() - done)]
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


def write_replica(folder: Path, scale: int) -> None:
    config = replica_config(scale)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    del shapes["lm_head.weight"]  # It is tied to the embeddings.
    torch.manual_seed(0)
    pool = (torch.randn(POOL) * config.initializer_range).bfloat16()

    config.save_pretrained(folder)
    (folder / "tokenizer.json").unlink(missing_ok=True)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(safetensors_header(shapes))
        for name, shape in shapes.items():
            for piece in initial_pieces(name, shape, pool):
                file.write(piece.bfloat16().view(torch.int16).numpy().data)
    # Written last, so a folder that has it is complete.
    shutil.copyfile(TOKENIZER, folder / "tokenizer.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=int, choices=(1, 2, 4, 8, 16), default=8)
    options = parser.parse_args()
    write_replica(options.folder, options.scale)
