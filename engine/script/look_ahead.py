"""Tests whether a script decodes a token by what follows it. docs/experiments.md has the rule."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]
    # Makes a new array for a script out of the span's keys, values or queries.
    Edit = Callable[[Array], Array]
else:
    Array = Edit = Any

# Differences below this share of the values' size are fp32's rounding.
ROUNDING = 1e-5


def prefix_length(tokens: int, block: int) -> int:
    """About a third of the span. No other block size divides an odd prime number of blocks."""
    count = tokens // block // 3 | 1
    while any(count % factor == 0 for factor in range(3, math.isqrt(count) + 1, 2)):
        count -= 2
    return count * block


def identical(a: Array, b: Array) -> bool:
    """Head by head, so that most differences are found early."""
    return all(map(np.array_equal, a, b))


def same(a: Array, b: Array) -> bool:
    if identical(a, b):
        return True
    size = np.abs(a).max(axis=2, keepdims=True)
    return bool((np.abs(a - b) <= ROUNDING * size).all())


def equally_accurate(x: Array, a: Array, b: Array) -> bool:
    """Whether two decodings err alike on the last token, the last two, four, and so on to all.

    A code that flips on a tie, or other random draws, change the errors but not their size.
    """
    floor = np.square(ROUNDING * x, dtype=np.float64)
    errors = [np.square(decoded - x, dtype=np.float64) + floor for decoded in (a, b)]
    for power in range(x.shape[1].bit_length() + 1):
        first, second = (error[:, -(2**power) :] for error in errors)
        low, high = sorted((first.sum(), second.sum()))
        chance = math.sqrt(np.square(first - second).sum())
        if high > 16 * low or (high > 1.25 * low and high - low > 4 * chance):
            return False
    return True


def test(
    rerun: Callable[[str, Edit, bool], Array],
    x: Array,
    decoded: Array,
    block: int,
    used: bool,
) -> bool:
    """`rerun(label, edit, afresh)` calls the script, if `afresh` in a new copy of its module.

    `decoded` is what it made of `x`, and `used` whether its module had been called before that.
    """
    tokens = x.shape[1]
    cut = prefix_length(tokens, block)
    if cut >= tokens:
        return False

    def other_future(array: Array) -> Array:
        # Earlier tokens, enlarged and with both signs, so that even an extreme in the prefix moves.
        other = np.empty_like(array)
        other[:, :cut] = array[:, :cut]
        for future, factor in ((other[:, cut::2], -3), (other[:, cut + 1 :: 2], 2)):
            np.multiply(array[:, : future.shape[1]], factor, out=future)
        return other

    def prefix(array: Array) -> Array:
        return array[:, :cut].copy()

    def start(label: str, edit: Edit, afresh: bool = True) -> Array:
        return rerun(f"in the look-ahead test's {label}", edit, afresh)[:, :cut].copy()

    changed = f"run with other values from token {cut} on"
    whole = decoded[:, :cut]
    try:
        other = start(changed, other_future)
    except Exception:
        # It needs what earlier calls left behind, which fits this length only. The second run
        # puts that state back, and shows whether a comparison means anything.
        other = start(changed, other_future, afresh=False)
        return same(whole, start("repeat", np.copy, afresh=False)) and not same(whole, other)
    if used and not same(whole, other):
        whole = start("repeat", np.copy)
    if not same(whole, other):
        return True
    label = f"prefix run on {cut} tokens (a script that needs whole blocks declares keep.block)"
    short = start(label, prefix)
    with np.errstate(all="ignore"):
        return not (same(whole, short) or equally_accurate(x[:, :cut], whole, short))
