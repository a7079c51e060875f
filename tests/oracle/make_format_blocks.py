"""Writes tests/data/formats/: awkward blocks of 32 values, and what each format decodes them to.

The `gguf` package codes every format that it can. The others are written out here.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray

Floats = NDArray[np.float32]

FOLDER = Path(__file__).resolve().parents[1] / "data" / "formats"
BLOCK = 32
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=np.float32)


def awkward_blocks() -> Floats:
    """All have scales within fp16's range: past it llama.cpp stores an infinity."""
    rng = np.random.default_rng(0)
    blocks = [np.full(BLOCK, value) for value in (0, 3, -0.1)]
    for scale in 1e-30, 1e-14, 1e-7, 1e-5, 1e-3, 0.1, 1, 1, 30, 1000:
        blocks.append(rng.normal(size=BLOCK) * scale)
    blocks.append(rng.uniform(-65000, 65000, BLOCK))
    blocks += [rng.normal(size=BLOCK) + offset for offset in (100, -100)]
    blocks.append(np.eye(BLOCK)[7] * -2.7)
    # Each pair of extremes gives some format a step of 1, so that halves are ties. A step of 0.3
    # leaves those to the rounding of its reciprocal. Equal extremes come in both orders.
    for low, high in (-127, 127), (-16, 16), (-8, 8), (-3, 28), (-3, 12), (-6, 6):
        parts = 4 if high == 6 else 2
        inside = rng.integers(low * parts, high * parts, BLOCK - 2) / parts
        block = np.r_[low, high, inside]
        blocks += [block, np.r_[high, inside, low], block * 0.3]
    levels = np.array(quants.IQ4_NL.kvalues)
    blocks.append(np.r_[levels, (levels[1:] + levels[:-1]) / 2, 0])
    return np.array(blocks, dtype=np.float32)


def by_gguf(kind: GGMLQuantizationType, x: Floats) -> Floats:
    return np.asarray(quants.dequantize(quants.quantize(x, kind), kind))


def iq4_nl(x: Floats) -> Floats:
    """`gguf` has the levels and decodes the bytes, but cannot make them."""
    levels = np.array(quants.IQ4_NL.kvalues, dtype=np.float32)
    rows = []
    for block in x:
        peak = block[np.abs(block).argmax()]
        scale, codes = np.float32(0), np.full(BLOCK, np.abs(levels).argmin())
        if abs(peak) >= 1e-15:
            scaled = block * (np.float32(1) / (peak / levels[0]))
            codes = 15 - np.abs(scaled[:, None] - levels[::-1]).argmin(axis=1)
            weighted = block * block * levels[codes]
            # Unlike sum, cumsum adds in order.
            scale = np.cumsum(weighted * block)[-1] / np.cumsum(weighted * levels[codes])[-1]
        rows.append([*np.float16(scale).tobytes(), *(codes[:16] | codes[16:] << 4)])
    return np.asarray(quants.dequantize(np.array(rows, np.uint8), GGMLQuantizationType.IQ4_NL))


def fp8(x: Floats) -> Floats:
    return np.asarray(torch.from_numpy(x).clamp(-448, 448).to(torch.float8_e4m3fn).float())


def nvfp4(x: Floats) -> Floats:
    blocks = x.reshape(-1, 16)
    scales = fp8(np.abs(blocks).max(axis=1, keepdims=True) / np.float32(6))
    scaled = blocks / np.where(scales == 0, np.float32(1), scales)
    even_first = np.r_[E2M1[::2], E2M1[1::2]]
    nearest = even_first[np.abs(np.abs(scaled)[..., None] - even_first).argmin(axis=-1)]
    return np.where(scales == 0, np.float32(0), np.copysign(nearest, scaled) * scales)


def main() -> None:
    formats: dict[str, Callable[[Floats], Floats]] = {"iq4_nl": iq4_nl, "fp8": fp8, "nvfp4": nvfp4}
    for name in "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "mxfp4":
        formats[name] = partial(by_gguf, GGMLQuantizationType[name.upper()])
    x = awkward_blocks()
    FOLDER.mkdir(exist_ok=True)
    x.astype("<f4").tofile(FOLDER / "input.f32")
    for name, decode in formats.items():
        decode(x).astype("<f4").tofile(FOLDER / f"{name}.f32")


if __name__ == "__main__":
    main()
