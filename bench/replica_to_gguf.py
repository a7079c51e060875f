"""Writes a GGUF with the shape of a make_replica.py model, so that llama.cpp can be timed on it.

Its weights are random too, but not the same ones. Matrices are f16.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]


def add_settings(writer: gguf.GGUFWriter, config: Config) -> None:
    rope = config["rope_parameters"]
    counts = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "vocab_size": config["vocab_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
        "rope.dimension_count": int(config["head_dim"] * rope["partial_rotary_factor"]),
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.state_size": config["linear_key_head_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.time_step_rank": config["linear_num_value_heads"],
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
        "full_attention_interval": config["layer_types"].index("full_attention") + 1,
    }
    for key, count in counts.items():
        writer.add_uint32(f"qwen35.{key}", count)
    writer.add_float32("qwen35.rope.freq_base", rope["rope_theta"])
    writer.add_float32("qwen35.attention.layer_norm_rms_epsilon", config["rms_norm_eps"])
    writer.add_array("qwen35.rope.dimension_sections", [*rope["mrope_section"], 0])
    writer.add_tokenizer_model("none")


def attention_shapes(config: Config) -> Shapes:
    hidden, dim = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * dim, config["num_key_value_heads"] * dim
    return {
        "attn_q_norm.weight": (dim,),
        "attn_k_norm.weight": (dim,),
        "attn_q.weight": (2 * queries, hidden),
        "attn_k.weight": (keys, hidden),
        "attn_v.weight": (keys, hidden),
        "attn_output.weight": (hidden, queries),
    }


def delta_net_shapes(config: Config) -> Shapes:
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    mixed = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    return {
        "ssm_norm.weight": (config["linear_value_head_dim"],),
        "attn_qkv.weight": (mixed, hidden),
        "attn_gate.weight": (values, hidden),
        "ssm_conv1d.weight": (mixed, config["linear_conv_kernel_dim"]),
        "ssm_alpha.weight": (heads, hidden),
        "ssm_beta.weight": (heads, hidden),
        "ssm_out.weight": (hidden, values),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
    }


def model_shapes(config: Config) -> Shapes:
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    shapes: Shapes = {
        "token_embd.weight": (config["vocab_size"], hidden),
        "output_norm.weight": (hidden,),
    }
    every_layer: Shapes = {
        "attn_norm.weight": (hidden,),
        "post_attention_norm.weight": (hidden,),
        "ffn_gate.weight": (mlp, hidden),
        "ffn_up.weight": (mlp, hidden),
        "ffn_down.weight": (hidden, mlp),
    }
    for layer, kind in enumerate(config["layer_types"]):
        mixer = attention_shapes(config) if kind == "full_attention" else delta_net_shapes(config)
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in (every_layer | mixer).items()}
    return shapes


def write_gguf(model: Path, path: Path) -> None:
    config = json.loads((model / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "qwen35")
    add_settings(writer, config)
    generator = np.random.default_rng(0)
    for name, shape in model_shapes(config).items():
        if len(shape) == 1:
            value = -0.1 if name.endswith("ssm_a") else 0 if name.endswith("bias") else 1
            writer.add_tensor(name, np.full(shape, value, np.float32))
        else:
            weights = generator.normal(0, config["initializer_range"], shape)
            writer.add_tensor(name, weights.astype(np.float32 if "conv1d" in name else np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the replica's folder")
    parser.add_argument("gguf", type=Path, help="the file to write")
    options = parser.parse_args()
    write_gguf(options.model, options.gguf)
