"""The quantizers of docs/reference/quantizers.md in plain numpy, sharing no code with the product.

Arrays are [heads, tokens, head_dim]. Every function returns (decoded, bits stored per head vector).
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

FP16_MAX = 65504.0
MASK64 = (1 << 64) - 1
GAINS = [round(0.80 + 0.05 * i, 2) for i in range(11)]


@dataclass
class Fitted:
    """What a quantizer needs for one layer's keys or values, besides the data."""

    dictionary: np.ndarray | None = None
    output_basis: np.ndarray | None = None  # [heads, dim, dim], directions in rows
    centroids: np.ndarray | None = None  # [heads, groups, dim]
    gain: float = 1.0
    high: "Fitted | None" = field(default=None)


def fp16(x):
    return np.clip(x, -FP16_MAX, FP16_MAX).astype(np.float16).astype(x.dtype)


def splitmix64(i):
    z = (i + 0x9E3779B97F4A7C15) & MASK64
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK64
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK64
    return z ^ (z >> 31)


def hadamard(x):
    dim = x.shape[-1]
    width = dim & -dim
    h = np.ones((1, 1))
    while len(h) < width:
        h = np.block([[h, h], [h, -h]])
    h = (h / math.sqrt(width)).astype(x.dtype)
    return (x.reshape(*x.shape[:-1], -1, width) @ h).reshape(x.shape)


def snap(x, step, lo, hi):
    safe = np.where(step == 0, 1, step)
    return np.where(step == 0, 0, np.clip(np.rint(x / safe), lo, hi)).astype(x.dtype)


def signed_scale(x, bits):
    peak = np.take_along_axis(x, np.abs(x).argmax(-1)[..., None], -1)
    return fp16(peak / -(2 ** (bits - 1)))


def best_entries(x, dictionary, bits):
    half = 2 ** (bits - 1)
    errors = [
        ((snap(x, d, -half, half - 1) * d - x) ** 2).sum(-1) for d in dictionary.astype(x.dtype)
    ]
    return np.argmin(errors, axis=0)


def code_group(x, q, bits, fit):
    """One group on the last axis."""
    n, half, outliers = x.shape[-1], 2 ** (bits - 1), q.get("outliers", 0)
    kept = np.zeros(x.shape, bool)
    np.put_along_axis(kept, np.argsort(-np.abs(x), -1, kind="stable")[..., :outliers], True, -1)
    rest = np.where(kept, 0, x).astype(x.dtype)
    if q["grid"] == "signed":
        d, side = signed_scale(rest, bits), 16
        y = snap(rest, d, -half, half - 1) * d
    elif q["grid"] == "dictionary":
        d, side = (
            fit.dictionary.astype(x.dtype)[best_entries(rest, fit.dictionary, bits)][..., None],
            q["dictionary_bits"],
        )
        y = snap(rest, d, -half, half - 1) * d
    elif q["grid"] == "zero_point":
        lo = np.where(kept, np.inf, x).min(-1, keepdims=True).astype(x.dtype)
        hi = np.where(kept, -np.inf, x).max(-1, keepdims=True).astype(x.dtype)
        d, zero, side = fp16((hi - lo) / (2**bits - 1)), fp16(lo), 32
        y = zero + snap(x - zero, d, 0, 2**bits - 1) * d
    else:
        raise ValueError(q["grid"])
    return np.where(kept, fp16(x), y), n * bits + side + outliers * (16 + math.ceil(math.log2(n)))


def layout(dim, q):
    """(start, stop, bits) of each group in a head vector."""
    boosted = math.floor(q.get("boost", 0) * dim + 0.5)
    groups = [(0, boosted, q.get("boost_bits", q["bits"] + 1))] if boosted else []
    rest = dim - boosted
    count = math.ceil(rest / q.get("group", 32))
    edges = [boosted + rest * i // count for i in range(count + 1)]
    return groups + [(a, b, q["bits"]) for a, b in pairwise(edges)]


def to_basis(x, q, fit, inverse=False):
    basis = q.get("basis", "none")
    if basis == "hadamard":
        return hadamard(x)
    if basis == "output":
        u = fit.output_basis.astype(x.dtype)
        return x @ (u if inverse else u.transpose(0, 2, 1))
    return x


def crossing_scales(tile):
    """Of a tile whose rows are coded: KVarN's column scales, from its evenest round."""
    columns, rows = np.ones(tile.shape[1]), np.ones((len(tile), 1))
    best, least = columns, np.inf

    def rescaled(scales, deviations):
        return (scales * deviations.clip(1e-3, 1e3)).clip(math.exp(-0.3), math.exp(10))

    for _ in range(17):
        down, across = ((tile / columns / rows).std(axis, ddof=1) for axis in (0, 1))
        spread = sum(s.max() / max(s.min(), 1e-8) for s in (down, across))
        if spread <= least:
            best, least = columns, spread
        columns = rescaled(columns, down)
        rows = rescaled(rows, (tile / columns / rows).std(1, ddof=1, keepdims=True))
    return fp16(best).astype(tile.dtype)


def balanced(x, q, fit):
    z, size = to_basis(x, q, fit).copy(), q["balance"]
    plain = {**q, "basis": "none", "balance": 0, "axis": "token"}
    for head in z:
        for first in range(0, len(head) - size + 1, size):
            tile = head[first : first + size]
            tile = tile.T if q.get("axis") == "channel" else tile
            scales = crossing_scales(tile)
            y, bits = round_trip((tile / scales)[None], plain, fit)
            tile[:] = y[0] * scales
    return to_basis(z, q, fit, True), (bits * len(tile) + 16 * len(scales)) / size


def round_trip(x, q, fit):
    """Basis, grid, inverse basis: no ledger, no gain."""
    if q["grid"] == "none":
        return x, 16 * x.shape[-1]
    if q.get("balance"):
        return balanced(x, q, fit)
    z = to_basis(x, q, fit)
    if q.get("axis", "token") == "channel":
        g = q.get("group", 32)
        whole = x.shape[1] // g * g
        blocks = z[:, :whole].reshape(len(z), -1, g, z.shape[-1]).swapaxes(2, 3)
        y, bits = code_group(blocks, q, q["bits"], fit)
        y = np.concatenate([y.swapaxes(2, 3).reshape(len(z), whole, -1), z[:, whole:]], 1)
        return to_basis(y, q, fit, True), bits * x.shape[-1] / g
    parts = [code_group(z[..., a:b], q, bits, fit) for a, b, bits in layout(x.shape[-1], q)]
    return to_basis(np.concatenate([p[0] for p in parts], -1), q, fit, True), sum(
        p[1] for p in parts
    )


def key_groups(keys, kind, count, centroids=None):
    if kind == "sign":
        width = int(math.log2(count))
        return ((hadamard(keys)[..., :width] > 0) << np.arange(width)).sum(-1)
    if kind == "kmeans":
        return ((keys[:, :, None] - centroids[:, None]) ** 2).sum(-1).argmin(-1)
    return np.broadcast_to([splitmix64(t) % count for t in range(keys.shape[1])], keys.shape[:2])


def quantize(x, q, fit=None, keys=None):
    fit = fit or Fitted()
    if q.get("ledger", "none") == "none":
        y, bits = round_trip(x, q, fit)
    else:
        count, heads = q.get("ledger_groups", 64), np.arange(len(x))
        group = key_groups(keys, q["ledger"], count, fit.centroids)
        owed, y = np.zeros((len(x), count, x.shape[-1]), x.dtype), np.empty_like(x)
        for t in range(x.shape[1]):
            target = x[:, t] + owed[heads, group[:, t]]
            decoded, bits = round_trip(target[:, None], q, fit)
            y[:, t] = decoded[:, 0]
            owed[heads, group[:, t]] = target - y[:, t]
    return y * x.dtype.type(fit.gain), bits


def fit_dictionary(x, q):
    z, bits = to_basis(x, q, None), q["bits"]
    groups = np.concatenate([z[..., a:b].reshape(-1, b - a) for a, b, _ in layout(x.shape[-1], q)])
    size, half = 2 ** q["dictionary_bits"], 2 ** (bits - 1)
    scales = np.sort(signed_scale(groups, bits)[:, 0])
    entries = scales[(2 * np.arange(size) + 1) * len(scales) // (2 * size)]
    for _ in range(10):
        chosen = best_entries(groups, entries, bits)
        codes = snap(groups, entries[chosen][:, None], -half, half - 1).astype(np.float64)
        top = np.bincount(chosen, (codes * groups).sum(-1), size)
        bottom = np.bincount(chosen, (codes * codes).sum(-1), size)
        entries = fp16(np.where(bottom > 0, top / np.maximum(bottom, 1), entries)).astype(x.dtype)
    return entries


def fit_centroids(keys, count):
    centroids = keys[:, np.arange(count) * keys.shape[1] // count].copy()
    for _ in range(10):
        group = key_groups(keys, "kmeans", count, centroids)
        for h in range(len(keys)):
            for g in np.unique(group[h]):
                centroids[h, g] = keys[h, group[h] == g].mean(0)
    return centroids


def fit_output_basis(w_o, kv_heads, dim):
    w = (
        w_o.astype(np.float64)
        .reshape(len(w_o), kv_heads, -1, dim)
        .transpose(1, 0, 2, 3)
        .reshape(kv_heads, -1, dim)
    )
    u = np.linalg.eigh(w.transpose(0, 2, 1) @ w)[1][:, :, ::-1].transpose(0, 2, 1)
    return u * np.sign(np.take_along_axis(u, np.abs(u).argmax(-1)[..., None], -1))
