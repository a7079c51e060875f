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

# A difference below this share of a vector's largest magnitude is put down to fp32 rounding.
ROUNDING = 1e-5
# equally_accurate() compares two sums of squared errors. Unless one is many times the other, they
# count as different only if the gap exceeds this many standard errors. The number is high because
# every call is tested, so a script that never looks ahead must pass hundreds of times.
STANDARD_ERRORS = 5
# A cut is the position from which a test changes or removes the tokens. Moving it by this share of
# the span each time (the golden ratio) spreads any number of cuts evenly.
CUT_STEP = 0.618034


def prefix_length(tokens: int, block: int) -> int:
    """Returns where the fixed cut falls: after about a third of the span's tokens.

    The number of blocks before it is 1 or an odd prime, so that it is unlikely to fall on the edge
    of a larger block that the script uses without declaring it.
    """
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

    `a` and `b` are two decodings of `x`. A tie that rounds the other way, or different random
    numbers, would change the individual errors but not their overall size.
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
    """Returns a copy in which the tokens from `cut` on are the first tokens times -3 or 2.

    That is meant to change any minimum or maximum that a script takes over the whole span.
    """
    other = np.empty_like(array)
    other[:, :cut] = array[:, :cut]
    for future, factor in ((other[:, cut::2], -3), (other[:, cut + 1 :: 2], 2)):
        np.multiply(array[:, : future.shape[1]], factor, out=future)
    return other


class Tester:
    """Tests one loaded script (a module) by repeating each of its calls in three copies of it.

    The copy "changed" gets other values after a fixed cut, and the copy "prefix" gets only the
    tokens before that cut. If the script does not look ahead, both agree with the module before
    the cut. The copies last for the whole job, so this also catches a script that saves something
    about later tokens in one call and uses it in another. The copy "moving" gets other values
    after a cut that moves from call to call, starting at the span's end.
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
        """`rerun(label, module, edit)` repeats the call that turned `x` into `decoded`."""
        if self.fails_fixed_cut(rerun, x, decoded, block):
            return True
        # The cut is an odd multiple of `block`. So if the script really works on blocks of 2, 4, 8,
        # ... times `block` tokens, the cut falls inside one of them.
        blocks = (x.shape[1] - 1) // block
        share = self.calls // 2 * CUT_STEP % 1
        # Calls alternate between spreading their cuts evenly and spreading them on a logarithmic
        # scale, which puts many near the start.
        count = (
            min(int(3 * (blocks / 3) ** share), blocks)
            if self.calls % 2
            else blocks - int(share * blocks)
        )
        cut = (count - 1 | 1) * block
        self.calls += 1
        if cut <= 0:
            return False
        # In earlier calls, the copy "moving" got different inputs from those that the tested module
        # got. Their results may thus differ even if the script never looks ahead, so a difference
        # is confirmed with fresh copies.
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
        # Earlier calls with other block sizes were cut elsewhere, and left state in the script's
        # copies. The copy "prefix" may raise an exception because its state is for another length,
        # so ignore that. The copy "changed" may rightly differ past the earliest cut, so confirm
        # its difference with fresh copies.
        with contextlib.suppress(Exception):
            if prefix_differs():
                return cut < tokens
        return not same(whole, other) and self.fails_afresh(rerun, cut)
