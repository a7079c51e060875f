"""A script quantizer that does nothing, so that its arm costs only the calls."""

from typing import Any


def quantize(x: Any, info: Any) -> tuple[Any, float]:
    return x, 16
