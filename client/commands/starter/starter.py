"""A quantizer to start from: even steps between each group's least and greatest value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]


def quantize(x: Array, info: Any) -> tuple[Array, float]:
    """Returns what attention sees in place of x, and the bits stored for each value.

    x is one layer's keys or values, float32 [kv_heads, tokens, head_dim]. info has layer, side,
    options, keys, w_o and tables. A token's result should not depend on later tokens.
    """
    bits, group = info.options["bits"], info.options["group"]
    head_dim = x.shape[-1]
    starts = range(0, head_dim, group)
    decoded = np.empty_like(x)
    for start in starts:
        part = x[..., start : start + group]
        least = as_stored(part.min(axis=-1, keepdims=True))
        step = as_stored((part.max(axis=-1, keepdims=True) - least) / (2**bits - 1))
        codes = np.round((part - least) / np.where(step == 0, 1, step)).clip(0, 2**bits - 1)
        decoded[..., start : start + group] = least + step * codes
    # Each group also stores `least` and `step` in fp16, which adds 32 bits.
    return decoded, bits + 32 * len(starts) / head_dim


def as_stored(x: Array) -> Array:
    return x.astype(np.float16).astype(np.float32)
