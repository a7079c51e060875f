"""The built-in grid `signed` as a script, with identical results. It takes bits and group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def round_trip(groups: Floats, bits: int) -> Floats:
    """Quantizes the last axis with one fp16 scale. The largest magnitude gets the lowest code."""
    half = 2 ** (bits - 1)
    peak = np.take_along_axis(groups, np.abs(groups).argmax(axis=-1)[..., None], axis=-1)
    scale = np.clip(peak / -half, -65504, 65504).astype(np.float16).astype(np.float32)
    codes = np.divide(groups, scale, out=np.zeros_like(groups), where=scale != 0)
    decoded: Floats = np.clip(np.rint(codes), -half, half - 1) * scale
    return decoded


def quantize(x: Floats, info: Any) -> tuple[Floats, float]:
    """Returns the decoded `x`, which is [kv_heads, tokens, head_dim], and its bits per value."""
    bits = info.options.get("bits", 4)
    head_dim = x.shape[-1]
    groups = -(-head_dim // info.options.get("group", 32))
    for i in range(groups):
        channels = slice(head_dim * i // groups, head_dim * (i + 1) // groups)
        x[..., channels] = round_trip(x[..., channels], bits)
    return x, bits + 16 * groups / head_dim
