"""Tests whether a script's result for a token depends on later tokens, which a real cache lacks."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]
    # Makes a new array for a script out of the span's keys, values or queries.
    Edit = Callable[[Array], Array]
    Rerun = Callable[[str, ModuleType, Edit], Array]
else:
    Array = Edit = Rerun = Any

# Differences below this share of the values' size are fp32's rounding.
ROUNDING = 1e-5
# This is high because every call is tested, so a causal script must pass hundreds of times.
STANDARD_ERRORS = 5
# Steps of this share of the span, the golden ratio, spread any number of cuts evenly over it.
CUT_STEP = 0.618034


def prefix_length(tokens: int, block: int) -> int:
    """About a third of the span, in an odd prime number of blocks, so as to cut larger blocks."""
    count = tokens // block // 3 | 1
    while any(count % factor == 0 for factor in range(3, math.isqrt(count) + 1, 2)):
        count -= 2
    return count * block


def identical(a: Array, b: Array) -> bool:
    """Compares head by head, so that most differences are found early."""
    return all(map(np.array_equal, a, b))


def same(a: Array, b: Array) -> bool:
    if identical(a, b):
        return True
    size = np.abs(a).max(axis=2, keepdims=True)
    return bool((np.abs(a - b) <= ROUNDING * size).all())


def equally_accurate(x: Array, a: Array, b: Array) -> bool:
    """Whether two results have errors of similar size over the last 1, 2, 4, ... tokens.

    A code that flips on a tie, or other random draws, change the errors but not their size.
    """
    floor = np.square(ROUNDING * x, dtype=np.float64)
    errors = [np.square(decoded - x, dtype=np.float64) + floor for decoded in (a, b)]
    for power in range(x.shape[1].bit_length() + 1):
        first, second = (error[:, -(2**power) :] for error in errors)
        low, high = sorted((first.sum(), second.sum()))
        chance = math.sqrt(np.square(first - second).sum())
        if high > 16 * low or (high > 1.25 * low and high - low > STANDARD_ERRORS * chance):
            return False
    return True


def other_future(array: Array, cut: int) -> Array:
    """Replaces the tokens from `cut` on by enlarged ones of both signs, so every extreme moves."""
    other = np.empty_like(array)
    other[:, :cut] = array[:, :cut]
    for future, factor in ((other[:, cut::2], -3), (other[:, cut + 1 :: 2], 2)):
        np.multiply(array[:, : future.shape[1]], factor, out=future)
    return other


class Tester:
    """Follows one module of a script through a job, with three more copies of that module.

    In every call, one copy gets other values after a cut, and another only the tokens before it.
    So each has the state that the module would have if the future were different or absent, and
    what one call hands to another is tested too. That cut is always at the same place. The third
    copy gets other values after a cut that moves from call to call, starting at the span's end.
    """

    def __init__(self, load: Callable[[str], ModuleType]) -> None:
        self.load = load  # It loads a fresh copy of the script under the given name.
        self.copies: dict[str, ModuleType] = {}
        self.cuts: set[int] = set()
        self.calls = 0

    def note_unseen_call(self) -> None:
        """Notes a call that the module got and its copies did not, so their states may differ."""
        self.cuts.add(0)

    def looks_ahead(self, rerun: Rerun, x: Array, decoded: Array, block: int) -> bool:
        """`rerun(label, module, edit)` repeats the call that made `decoded` of `x`."""
        if self.fails_fixed_cut(rerun, x, decoded, block):
            return True
        # The number of blocks before the moving cut is odd, so as to cut larger blocks.
        blocks = (x.shape[1] - 1) // block
        share = self.calls // 2 * CUT_STEP % 1
        # Every second cut is spread on a logarithmic scale, so that many fall near the start.
        count = (
            min(int(3 * (blocks / 3) ** share), blocks)
            if self.calls % 2
            else blocks - int(share * blocks)
        )
        cut = (count - 1 | 1) * block
        self.calls += 1
        if cut <= 0:
            return False
        # The state that earlier calls left in this copy may rightly differ from the module's.
        return not same(decoded[:, :cut], self.changed(rerun, "moving", cut)) and (
            self.fails_afresh(rerun, cut)
        )

    def run(self, rerun: Rerun, label: str, name: str, edit: Edit) -> Array:
        """Repeats the call in the copy `name`. The copy named "new" is loaded again each time."""
        if name == "new" or name not in self.copies:
            self.copies[name] = self.load(name)
        return rerun(f"in the look-ahead test's {label}", self.copies[name], edit)

    def changed(self, rerun: Rerun, name: str, cut: int) -> Array:
        """Returns the tokens before `cut`, as decoded when those after it have other values."""
        label = f"run with other values from token {cut} on"
        return self.run(rerun, label, name, lambda array: other_future(array, cut))[:, :cut].copy()

    def fails_afresh(self, rerun: Rerun, cut: int) -> bool:
        """Tests the cut in copies that have no state from earlier calls."""
        with contextlib.suppress(Exception):
            whole = self.run(rerun, "repeat", "new", np.copy)[:, :cut].copy()
            return not same(whole, self.changed(rerun, "new", cut))
        return False

    def fails_fixed_cut(self, rerun: Rerun, x: Array, decoded: Array, block: int) -> bool:
        tokens: int = x.shape[1]
        cut = min(prefix_length(tokens, block), tokens)
        self.cuts.add(cut)

        def prefix_differs() -> bool:
            hint = "a script that needs whole blocks declares keep.block"
            label = f"prefix run on {cut} tokens ({hint})"
            short = self.run(rerun, label, "prefix", lambda array: array[:, :cut].copy())
            with np.errstate(all="ignore"):
                return not (same(whole, short) or equally_accurate(x[:, :cut], whole, short))

        whole, other = decoded[:, :cut], self.changed(rerun, "changed", cut)
        if not same(whole[:, : min(self.cuts)], other[:, : min(self.cuts)]):
            return cut < tokens
        if len(self.cuts) == 1:
            return prefix_differs() and cut < tokens
        # Earlier calls with other block sizes were cut elsewhere. The state that they left in the
        # copies may rightly differ past the earliest cut, or not fit this length. So a difference
        # here is confirmed with fresh copies.
        with contextlib.suppress(Exception):
            if prefix_differs():
                return cut < tokens
        return not same(whole, other) and self.fails_afresh(rerun, cut)
