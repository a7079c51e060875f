"""Writes a random-weight model with the shape of Qwen3.5-4B, scaled down, for timing only.

Every width is divided by SCALE. With the span divided by it too, projections, attention and the
output head keep their shares of the work.
"""

import argparse
import shutil
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

TOKENIZER = Path(__file__).resolve().parent.parent / "tests/data/golden/tiny-qwen35/tokenizer.json"


def write_replica(folder: Path, scale: int) -> None:
    torch.manual_seed(0)
    config = Qwen3_5TextConfig(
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
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    # Written last, so a folder that has it is complete.
    shutil.copyfile(TOKENIZER, folder / "tokenizer.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=int, choices=(1, 2, 4, 8, 16), default=8)
    options = parser.parse_args()
    write_replica(options.folder, options.scale)
