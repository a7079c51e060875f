"""Lets a kvlab.Cache take over each call of a model in which it is `past_key_values`.

transformers shows a cache only keys and values. A packed cache also needs the padding mask, and
must replace the attention function. PyTorch's hooks cannot undo such a change after Ctrl-C, so the
model's `forward` is wrapped instead, for as long as the model has a cache.
"""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Forward = Callable[..., Any]

# A forward call that uses a kvlab cache modifies the model until it returns, so calls from several
# threads must take turns. This maps each model's decoder module to the model's lock.
LOCKS: weakref.WeakKeyDictionary[torch.nn.Module, threading.RLock] = weakref.WeakKeyDictionary()


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets the attribute `name` of `owner` to `value`, and restores it when the block ends."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    try:
        own[name] = value
        yield
    finally:
        if before:
            own.update(before)
        else:
            own.pop(name, None)


class Routed:
    """A cache whose `_call` runs in place of a module's `forward` when the module is given it."""

    def _call(self, module: torch.nn.Module, forward: Forward, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _route_from(self, modules: list[torch.nn.Module]) -> None:
        """Wraps the `forward` of `modules`, which go from the outer model down to its decoder."""
        lock = LOCKS.setdefault(modules[-1], threading.RLock())
        with lock:
            for module in modules:
                router = module.forward
                if not isinstance(router, Router):
                    router = module.forward = Router(module, lock)
                router.caches += 1
                weakref.finalize(self, router.release).atexit = False


class Router:
    """Stands in for a module's `forward`."""

    def __init__(self, module: torch.nn.Module, lock: threading.RLock) -> None:
        functools.update_wrapper(self, module.forward, updated=())  # generate() reads signatures.
        self.module = module
        self.lock = lock
        self.forward: Forward = module.forward
        self.was_wrapped = "forward" in vars(module)  # accelerate wraps `forward` too.
        self.parameters = list(inspect.signature(self.forward).parameters)
        self.caches = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(self.parameters, args, strict=False), **kwargs)
        cache = arguments.get("past_key_values")
        with self.lock:
            if isinstance(cache, Routed):
                return cache._call(self.module, self.forward, arguments)
            return self.forward(*args, **kwargs)

    def release(self) -> None:
        self.caches -= 1
        if self.caches == 0 and self.module.forward is self:
            del self.module.forward
            if self.was_wrapped:
                self.module.forward = self.forward

    def __reduce__(self) -> Any:
        """A copied or pickled model gets its own plain `forward`."""
        return self.forward.__reduce__()
