"""The floating-point operations that a span needs on a Qwen3.5, from the model's shape alone.

This is what the result requires, not what a program spends on it: half of the attention square, one
product with the head in a pass, and no norms, softmax or quantizing.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

ATTENTION = "full_attention"


class Flops(NamedTuple):
    reference: float
    arm: float  # An arm skips the layers before the first one that has a cache.


def layer_flops(config: dict[str, Any], kind: str, length: int) -> float:
    """Counts the operations for one token, on average over a span of this length."""
    if kind == ATTENTION:
        queries = config["num_attention_heads"] * config["head_dim"]
        keys = config["num_key_value_heads"] * config["head_dim"]
        # The query, gate and output projections, and the key and value ones.
        widths = 3 * queries + 2 * keys
        mixing = 4 * queries * length / 2
    else:
        heads, key_dim = config["linear_num_value_heads"], config["linear_key_head_dim"]
        keys = config["linear_num_key_heads"] * key_dim
        values = heads * config["linear_value_head_dim"]
        widths = 2 * keys + 3 * values + 2 * heads
        mixing = 6 * key_dim * values  # The state is read with the key, updated, and read again.
    return float(2 * config["hidden_size"] * (widths + 3 * config["intermediate_size"]) + mixing)


def span_flops(model: Path, context: int, scored: int) -> Flops:
    config = json.loads((model / "config.json").read_text())
    config = config.get("text_config", config)
    kinds, length = config["layer_types"], context + scored
    layers = [length * layer_flops(config, kind, length) for kind in kinds]
    # Only the scored tokens need the last layer's output. Their share is a lower bound on its work.
    layers[-1] *= scored / length
    head = 2 * scored * config["hidden_size"] * config["vocab_size"]
    return Flops(sum(layers) + head, sum(layers[kinds.index(ATTENTION) :]) + head)
