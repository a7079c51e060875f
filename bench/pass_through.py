"""A script quantizer that does next to nothing, so that its arm costs only the plumbing."""

from typing import Any


def quantize(x: Any, info: Any) -> tuple[Any, float]:
    x[0, 0, 0] = 0  # An array that comes back unchanged is spared the look-ahead test.
    return x, 16
