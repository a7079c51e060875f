"""Writes the random-weight fixtures in tests/data/, each with the oracle's figures for it.

usage: make_fixtures.py [NAME...]      (default: all)
"""

import contextlib
import json
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import evaluate
import numpy as np
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

DATA = Path(__file__).resolve().parent.parent / "data"
Json = dict[str, Any]

EXPERIMENT = """\
# Written by tests/oracle/make_fixtures.py.
name = "{name}"

[model]
source = "model"
weights = "{weights}"
{rope}
[text]
source = "../golden/tiny-qwen35/text.txt"

[spans]
context = 157
scored = 146
ends = [303, 1111]

[[arm]]
name = "unquantized"

[[arm]]
name = "signed"
keys = {{ grid = "signed", bits = 5 }}
values = {{ grid = "signed", bits = 4 }}

[[arm]]
name = "rotated-zero-point"
keys = {{ grid = "zero_point", bits = 5, group = 128, basis = "hadamard" }}
values = {{ grid = "zero_point", bits = 3, group = 128, basis = "hadamard" }}

[[arm]]
name = "outliers"
keys = {{ grid = "zero_point", bits = 4, group = 64, outliers = 3 }}
values = {{ grid = "signed", bits = 3, group = 64, outliers = 2 }}

[[arm]]
name = "uneven-groups"
keys = {{ grid = "signed", bits = 4, group = 15 }}
values = {{ grid = "zero_point", bits = 3, group = 15 }}
"""

# These fixtures also run with each type of scaling, on spans of three times the trained positions.
SCALED = ("qwen35-odd", "smollm")
ROPE = 'rope = {{ type = "{}", factor = 3.5, trained_positions = 96 }}\n'


def byte_level(use_regex: bool) -> Json:
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": use_regex,
    }


def tokenizer(style: str) -> Json:
    """The golden model's vocabulary inside the pipeline of Qwen, SmolLM2 or Llama 3."""
    spec: Json = json.loads((DATA / "golden/tiny-qwen35/tokenizer.json").read_text("utf-8"))
    if style == "smollm":
        digits = {"type": "Digits", "individual_digits": True}
        spec["normalizer"] = None
        spec["pre_tokenizer"]["pretokenizers"] = [digits, byte_level(True)]
    elif style == "llama":
        bos, bos_id = "<|begin_of_text|>", len(spec["model"]["vocab"])
        spec["normalizer"] = None
        spec["model"]["ignore_merges"] = True
        spec["added_tokens"].append({**spec["added_tokens"][0], "id": bos_id, "content": bos})
        first, second = (
            [{"SpecialToken": {"id": bos, "type_id": i}}, {"Sequence": {"id": part, "type_id": i}}]
            for i, part in enumerate("AB")
        )
        template = {
            "type": "TemplateProcessing",
            "single": first,
            "pair": first + second,
            "special_tokens": {bos: {"id": bos, "ids": [bos_id], "tokens": [bos]}},
        }
        spec["post_processor"] = {"type": "Sequence", "processors": [byte_level(True), template]}
    return spec


@dataclass
class Fixture:
    config: Json
    dtype: str = "bfloat16"
    weights: str = "native"
    tokenizer: str = "qwen"


# The epsilon is large enough for a wrong one to show.
COMMON = {
    "hidden_act": "silu",
    "max_position_embeddings": 8192,
    "num_hidden_layers": 2,
    "rms_norm_eps": 0.003,
    "tie_word_embeddings": True,
    "vocab_size": 512,
}

FIXTURES = {
    "llama": Fixture(
        {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": 520,
            "hidden_size": 48,
            "intermediate_size": 72,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 80,
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": False,
            "rope_theta": 5000.0,
            # Wavelengths below 24 tokens stay, those above 96 stretch, and the rest are blended.
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 96,
            },
        },
        dtype="float16",
        tokenizer="llama",
    ),
    "smollm": Fixture(
        {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": 36,
            "intermediate_size": 56,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "rope_theta": 100000,
            "rope_scaling": None,
        },
        dtype="float32",
        tokenizer="smollm",
    ),
    # As in the published models, no key gives the head size (96) or announces the biases.
    "qwen2": Fixture(
        {
            "architectures": ["Qwen2ForCausalLM"],
            "model_type": "qwen2",
            "hidden_size": 192,
            "intermediate_size": 20,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rope_theta": 1000000.0,
            "sliding_window": 32,
            "use_sliding_window": False,
            "max_window_layers": 1,
        }
    ),
    "qwen3": Fixture(
        {
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": "qwen3",
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 128,
            "attention_bias": False,
            "rope_parameters": {"rope_type": "default", "rope_theta": 30000.0},
        },
        weights="nf4",
    ),
    # The oracle's NF4 needs each matrix to hold a multiple of 64 weights. Blocks straddle rows.
    "qwen35-odd": Fixture(
        {
            "architectures": ["Qwen3_5ForCausalLM"],
            "model_type": "qwen3_5_text",
            "vocab_size": 521,
            "hidden_size": 40,
            "intermediate_size": 88,
            "num_hidden_layers": 3,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 192,
            "attention_bias": False,
            "linear_conv_kernel_dim": 5,
            "linear_num_key_heads": 8,
            "linear_num_value_heads": 24,
            "linear_key_head_dim": 20,
            "linear_value_head_dim": 13,
            "tie_word_embeddings": False,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 20000,
                "partial_rotary_factor": 0.25,
                "mrope_interleaved": True,
                "mrope_section": [8, 8, 8],
            },
        },
        weights="nf4",
    ),
}


def random_tensor(fixture: str, name: str, shape: tuple[int, ...], config: Json) -> np.ndarray:
    """Seeded by its name. Attention scores get a standard deviation of 2, and logits of 1.4."""
    # Unlike Generator, RandomState gives the same numbers in every version of numpy.
    noise = np.random.RandomState(zlib.crc32(f"{fixture} {name}".encode())).standard_normal(shape)
    if name.endswith("A_log"):  # Heads that forget in a few tokens, and heads that hardly do.
        return 1.5 * noise - 2.5
    if name.endswith("norm.weight"):
        adds_one = config["model_type"] == "qwen3_5_text" and "linear_attn" not in name
        weight = (1.4 if "self_attn" in name else 1.0) + 0.25 * noise
        if name == "model.norm.weight":  # Else a tied head would only ever repeat its input.
            weight[::2] *= -1
        return weight - adds_one
    # Each block adds about as much to the residual stream as the embedding holds. Attention adds
    # less, so that a value that rounds to the next code moves no figure past check.py's bounds.
    embedding = 1.4 / config["hidden_size"] ** 0.5
    gains = {
        "embed_tokens": 1.4,
        "lm_head": 1.4,
        "q_proj": 1.4,
        "k_proj": 1.4,
        "o_proj": 0.3 * embedding,
        "out_proj": embedding,
        "down_proj": embedding,
    }
    gain = gains.get(name.split(".")[-2], 1.0)
    return noise * gain * (0.2 if name.endswith("bias") else shape[-1] ** -0.5)


def write_model(name: str, fixture: Fixture, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    config = {**COMMON, **fixture.config, "torch_dtype": fixture.dtype}
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer(fixture.tokenizer)) + "\n")
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    tensors = {}
    for key, parameter in model.named_parameters():
        # The published Qwen3.5 files hold these two in fp32.
        full = key.endswith(("A_log", "linear_attn.norm.weight"))
        values = torch.from_numpy(random_tensor(name, key, tuple(parameter.shape), config))
        tensors[key] = values.to(torch.float32 if full else getattr(torch, fixture.dtype))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def write_experiment(text: str, experiment: Path, expected: Path) -> None:
    experiment.write_text(text)
    with expected.open("w") as table, contextlib.redirect_stdout(table):
        evaluate.main(experiment)


def main(names: list[str]) -> None:
    for name in names or FIXTURES:
        fixture, folder = FIXTURES[name], DATA / name
        write_model(name, fixture, folder / "model")
        text = EXPERIMENT.format(name=name, weights=fixture.weights, rope="")
        write_experiment(text, folder / "experiment.toml", folder / "expected.tsv")
        for kind in ("yarn", "linear") if name in SCALED else ():
            rope = ROPE.format(kind)
            text = EXPERIMENT.format(name=f"{name}-{kind}", weights=fixture.weights, rope=rope)
            two_arms = "\n[[arm]]".join(text.split("\n[[arm]]")[:3])
            write_experiment(two_arms, folder / f"{kind}.toml", folder / f"{kind}.expected.tsv")


if __name__ == "__main__":
    main(sys.argv[1:])
