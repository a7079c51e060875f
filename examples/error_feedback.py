"""A quantizer with error feedback between tokens, and levels that are fitted to each channel.

Attention averages values over tokens, so errors that cancel between neighbours cost less. Each
token quantizes its vector plus a share of the previous token's error. The option `feedback` sets
that share, and `bits` sets the size of a code.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def nearest(levels: Floats, x: Floats) -> NDArray[np.intp]:
    """Returns the index of the level nearest to each value. The last axis of `levels` is sorted."""
    edges = (levels[..., 1:] + levels[..., :-1]) / 2
    codes: NDArray[np.intp] = (x[..., None] > edges).sum(axis=-1)
    return codes


def fit(x: Floats, info: Any) -> dict[str, Floats]:
    """Fits levels of the shape [kv_heads, head_dim, 2^bits] with Lloyd's algorithm."""
    count = 2 ** info.options.get("bits", 2)
    quantiles = np.quantile(x, (np.arange(count) + 0.5) / count, axis=1)
    levels = np.moveaxis(quantiles, 0, -1).astype(np.float32)
    for _ in range(10):
        codes = nearest(levels[:, None], x)
        for code in range(count):
            chosen = codes == code
            members = chosen.sum(axis=1)
            np.divide((x * chosen).sum(axis=1), members, out=levels[..., code], where=members > 0)
    return {"levels": levels}


def quantize(x: Floats, info: Any) -> tuple[Floats, float]:
    levels = info.tables["levels"]
    feedback = info.options.get("feedback", 0.5)
    debt = np.zeros_like(x[:, 0])
    for token in range(x.shape[1]):
        wanted = x[:, token] + feedback * debt
        x[:, token] = np.take_along_axis(levels, nearest(levels, wanted)[..., None], -1)[..., 0]
        debt = wanted - x[:, token]
    return x, float(np.log2(levels.shape[-1]))
