"""Published cache formats in numpy, from their definitions. It is also a script quantizer."""

import numpy as np

# Max's levels for N(0, 1), by bits.
POSITIVE_LEVELS = {2: [0.45278, 1.51042], 3: [0.24509, 0.75601, 1.34391, 2.15195]}


def fp16(x):
    return x.astype(np.float16).astype(np.float32)


def splitmix64(z):
    z = (z + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def rotation(dim, width, seed=None):
    """The matrix R for which x @ R is in the basis."""
    block = np.ones((1, 1))
    while len(block) < width:
        block = np.block([[block, block], [block, -block]])
    matrix = np.kron(np.eye(dim // width), block / np.sqrt(width))
    if seed is None:
        return matrix
    return np.diag([(-1) ** (splitmix64(splitmix64(seed) + i) % 2) for i in range(dim)]) @ matrix


def rotated(code, x, width, seed=None):
    matrix = rotation(x.shape[-1], width, seed)
    return code((x @ matrix).astype(np.float32)) @ matrix.T


def by_token(code, x, group):
    return code(x.reshape(-1, group)).reshape(x.shape)


def by_channel(code, x, group):
    """Tokens short of a whole group stay as they are."""
    whole = x.shape[1] // group * group
    y = x.copy()
    y[:, :whole] = by_token(code, x[:, :whole].swapaxes(1, 2), group).swapaxes(1, 2)
    return y


def nearest(x, levels):
    return levels[np.abs(x[..., None] - levels).argmin(-1)]


def peak(groups):
    return np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1)


def q4_0(groups):
    step = peak(groups) / -8
    return (np.minimum(np.trunc(groups * (1 / step) + 8.5), 15) - 8) * fp16(step)


def min_max(groups, bits):
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    zero, step = fp16(low), fp16((high - low) / (2**bits - 1))
    return zero + np.clip(np.rint((groups - zero) / step), 0, 2**bits - 1) * step


def turboquant(x, bits, width, seed):
    levels = np.outer([-1, 1], POSITIVE_LEVELS[bits]).ravel() / np.sqrt(x.shape[-1])

    def code(y):
        norm = fp16(np.linalg.norm(y, axis=-1, keepdims=True))
        return nearest(y / norm, levels) * norm

    return rotated(code, x, width, seed)


def kivi(x, bits, side):
    cut = by_channel if side == "keys" else by_token
    return cut(lambda groups: min_max(groups, bits), x, 32)


def unit_range(groups):
    """Which values are not their group's one outlier, and the centre and radius of those."""
    inside = np.arange(groups.shape[1]) != np.abs(groups).argmax(1)[:, None]
    low = np.where(inside, groups, np.inf).min(1, keepdims=True)
    high = np.where(inside, groups, -np.inf).max(1, keepdims=True)
    return inside, fp16((high + low) / 2), fp16((high - low) / 2)


def kvquant(x, levels, side):
    def code(groups):
        inside, centre, radius = unit_range(groups)
        coded = centre + nearest((groups - centre) / radius, levels) * radius
        return np.where(inside, coded, fp16(groups))

    return by_channel(code, x, 128) if side == "keys" else by_token(code, x, min(128, x.shape[-1]))


def kmeans_levels(groups, bits):
    inside, centre, radius = unit_range(groups)
    units = np.sort(np.clip((groups - centre) / radius, -1, 1)[inside]).astype(np.float64)
    levels = units[(2 * np.arange(2**bits) + 1) * len(units) // 2 ** (bits + 1)]
    for _ in range(50):
        cells = np.searchsorted((levels[1:] + levels[:-1]) / 2, units)
        levels = np.bincount(cells, units) / np.bincount(cells)
    return levels


def dictionary(groups, bits, entries):
    half = 2 ** (bits - 1)
    steps = np.sort(fp16(peak(groups) / -half).ravel())
    steps = steps[(2 * np.arange(entries) + 1) * len(steps) // (2 * entries)]
    for _ in range(10):
        codes = np.clip(np.rint(groups / steps[:, None, None]), -half, half - 1)
        chosen = ((codes * steps[:, None, None] - groups) ** 2).sum(2).argmin(0)
        for entry in np.unique(chosen):
            own, x = codes[entry, chosen == entry], groups[chosen == entry]
            steps[entry] = fp16((own * x).sum() / (own * own).sum())
    return steps


def fit(x, info):
    """Hands the calibration's cache to the test."""
    return {"x": x}


def quantize(x, info):
    name, bits, dim = info.options["format"], info.options["bits"], x.shape[-1]
    if name == "kivi":
        return kivi(x, bits, info.side), bits + 1
    if name == "kvquant":
        return kvquant(x, info.tables["levels"], info.side), bits
    return turboquant(x, bits, info.options["width"], info.options["seed"]), bits + 16 / dim
