"""Runs users' Python quantizers and eviction scorers for the C++ host in script_host.cc.

Each message on the socket is a line of JSON. The host sends a call, which this driver ends with
`done` or `fault`. Before that, the driver may send `need`, to have the host fill an array, or
`run`, to say that it is running the script again to test whether it reads later tokens. Arrays are
passed in shared memory, at offsets given in the call. Scripts get only copies of them.
"""

from __future__ import annotations

import builtins
import faulthandler
import gc
import io
import json
import linecache
import math
import mmap
import os
import random
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
from look_ahead import Array, Edit, Tester

# These are the file descriptors that python_process.cc passes to this process.
SOCKET, MEMORY, LIFELINE, TRACE = 3, 4, 5, 6
DRIVER_FRAME = re.compile(r'^[ |]*File "<kvlab>".*\n', re.MULTILINE)
TORCH_IS_FULL = re.compile(r"OutOfMemoryError|can't allocate memory")
TABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")


class Fault(Exception):
    """An error in a script. `of_rig` means that this machine lacks the memory or a module."""

    def __init__(self, cause: str, detail: str = "", of_rig: bool = False) -> None:
        self.cause, self.detail, self.of_rig = cause, detail, of_rig


class Host:
    def __init__(self) -> None:
        self.stream = io.BufferedRWPair(io.FileIO(SOCKET), io.FileIO(SOCKET, "w", closefd=False))
        self.lock = threading.Lock()

    def send(self, **message: object) -> None:
        self.stream.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")
        self.stream.flush()

    def receive(self) -> Any:
        return json.loads(self.stream.readline() or "null")


class Seeds:
    """Seeds the global random generators, including torch's once a script has imported it."""

    current = 0

    def set(self, seed: int) -> None:
        self.current = seed
        random.seed(seed)
        np.random.seed(seed)
        self.set_torch()

    def set_torch(self) -> None:
        if hasattr(sys.modules.get("torch"), "manual_seed"):
            sys.modules["torch"].manual_seed(self.current)

    def importing(self, *arguments: Any, **keywords: Any) -> ModuleType:
        had_torch = "torch" in sys.modules
        module = builtins.__import__(*arguments, **keywords)
        if not had_torch:
            self.set_torch()
        return module


SEEDS = Seeds()


def guarded(what: str, work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Fault:
        raise
    except BaseException as error:
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        text = traceback.format_exception_only(type(error), error)
        summary = next(line for line in text if not line.startswith(" ")).strip().split("\n")[0]
        cause = f"{what} raised {summary[:300]}"
        if isinstance(error, ImportError):
            cause += f" (the worker runs {sys.executable}; --python or KVLAB_PYTHON names another)"
        of_rig = isinstance(error, (ImportError, MemoryError)) or TORCH_IS_FULL.search(summary)
        raise Fault(cause, DRIVER_FRAME.sub("", "".join(lines)), bool(of_rig)) from None


def load(module_name: str, file: str, source: str) -> ModuleType:
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = file
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": SEEDS.importing}

    def execute() -> None:
        try:
            code = compile(source, file, "exec", dont_inherit=True)
        except SyntaxError as error:
            # Quote the line from `source`, which is in linecache. Python would read the line from
            # `file` on disk, which may have been edited since the experiment was submitted.
            error.text = linecache.getline(file, error.lineno or 0)
            raise
        exec(code, vars(module))

    SEEDS.set(0)
    guarded("loading it", execute)
    return module


def require(module: ModuleType, function: str) -> None:
    if not callable(getattr(module, function, None)):
        raise Fault(f"it defines no function {function}(x, info)")


def as_array(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    return np.asarray(value)


def checked_result(result: Any, shape: tuple[int, ...]) -> tuple[Array, float]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise Fault(f"quantize returned {type(result).__name__}, not the pair (decoded, bits)")
    decoded, bits = as_array(result[0]), as_array(result[1])
    if decoded.dtype.kind not in "fiu":
        raise Fault(f"quantize returned values of type {decoded.dtype}, not real numbers")
    if decoded.shape != shape:
        raise Fault(f"quantize returned the shape {decoded.shape}, not {shape}")
    with np.errstate(all="ignore"):
        decoded = decoded.astype(np.float32, copy=False)
    finite = np.isfinite(decoded)
    if not finite.all():
        head, token, channel = np.unravel_index(finite.argmin(), shape)
        raise Fault(
            f"quantize returned {finite.size - finite.sum()} values that are NaN or infinite as "
            f"float32, the first at [{head}, {token}, {channel}]"
        )
    if bits.ndim != 0 or bits.dtype.kind not in "fiu" or not 0 <= float(bits) <= 64:
        given = f"an array of shape {bits.shape}" if bits.ndim else f"{bits.item()!r:.40}"
        raise Fault(f"quantize returned {given} as its bits per value, not a number from 0 to 64")
    return decoded, float(bits)


def checked_scores(result: Any, shape: tuple[int, ...]) -> Array:
    scores = as_array(result)
    if scores.dtype.kind not in "fiub":
        raise Fault(f"score returned values of type {scores.dtype}, not real numbers")
    if scores.shape != shape:
        raise Fault(f"score returned the shape {scores.shape}, not {shape}")
    if np.isnan(scores).any():
        raise Fault(f"score returned {np.isnan(scores).sum()} values that are NaN")
    return scores.astype(np.float64)


class Info:
    """The `info` argument of a script's functions. Its arrays are fetched when first read."""

    def __init__(self, call: Call, edit: Edit) -> None:
        self.layer: int = call.request["layer"]
        self.window: int | None = call.request["window"] or None
        self.side: str = call.request["side"]
        self.options: dict[str, Any] = json.loads(call.request["options"] or "{}")
        self.tables = guarded("reading its tables", call.tables)
        self._call, self._edit = call, edit

    @cached_property
    def keys(self) -> Array:
        return self._edit(self._call.shared("keys"))

    @cached_property
    def queries(self) -> Array:
        return self._edit(self._call.shared("queries"))

    @cached_property
    def values(self) -> Array:
        return self._edit(self._call.shared("values"))

    @cached_property
    def w_o(self) -> Array:
        return self._call.shared("w_o").copy()


class Call:
    def __init__(self, host: Host, memory: mmap.mmap, request: Any) -> None:
        self.host, self.memory, self.request = host, memory, request
        self.filled = {"x"}
        self.over = False
        self.seed = 1 + 2 * request["layer"] + (request["side"] == "values")

    def shared(self, name: str) -> Array:
        if self.over:
            raise RuntimeError(f"info.{name} must first be read in the call that was given it")
        if name not in self.request["arrays"]:
            raise RuntimeError(f"info.{name} is only given to score")
        with self.host.lock:
            if name not in self.filled:
                self.host.send(need=name)
                self.host.receive()
                self.filled.add(name)
        offset, shape = self.request["arrays"][name]
        return np.frombuffer(self.memory, np.float32, math.prod(shape), offset).reshape(shape)

    def tables(self) -> dict[str, Array]:
        return {
            name: np.load(io.BytesIO(self.memory[offset : offset + size]), allow_pickle=False)
            for name, offset, size in self.request["tables"]
        }

    def load(self, number: int) -> tuple[ModuleType, Tester]:
        name, file, source = f"kvlab_script_{number}", self.request["name"], self.request["source"]
        return load(name, file, source), Tester(lambda copy: load(f"{name}_{copy}", file, source))

    def invoke(self, module: ModuleType, function: str, x: Array, edit: Edit) -> Any:
        info = Info(self, edit)
        SEEDS.set(self.seed)
        return guarded(function, lambda: getattr(module, function)(x, info))

    def run(self, module: ModuleType, edit: Edit) -> tuple[Array, float]:
        x = edit(self.shared("x"))
        shape = x.shape
        try:
            result = self.invoke(module, "quantize", x, edit)
        except Fault as fault:
            if hasattr(module, "fit") and not self.request["tables"]:
                fault.cause += " (info.tables is empty: fit runs only with a [calibration])"
            raise
        checked: tuple[Array, float] = guarded(
            "reading its result", lambda: checked_result(result, shape)
        )
        return checked

    def quantize(self, module: ModuleType, tester: Tester) -> dict[str, object]:
        def rerun(label: str, copy: ModuleType, edit: Edit) -> Array:
            self.host.send(run=label)
            return self.run(copy, edit)[0]

        if hasattr(module, "fit") and not self.request["fit_expected"]:
            raise Fault("its fit is defined indirectly; write `def fit` or `fit = ...`")
        decoded, bits = self.run(module, np.copy)
        x = self.shared("x")
        looks_ahead = False
        if block := self.request["check_block"]:
            decoded = decoded.copy()  # The script may reuse this buffer in the reruns.
            looks_ahead = tester.looks_ahead(rerun, x, decoded, block)
        x[...] = decoded
        return {"bits": bits, "looks_ahead": looks_ahead}

    def score(self, module: ModuleType) -> dict[str, object]:
        x = self.shared("x")
        result = self.invoke(module, "score", x.copy(), np.copy)
        scores = guarded("reading its result", lambda: checked_scores(result, x.shape[:2]))
        self.memory[: scores.nbytes] = scores.tobytes()
        return {}

    def answer(self, module: ModuleType, tester: Tester) -> dict[str, object]:
        require(module, "score" if "score" in self.request else "quantize")
        if "score" in self.request:
            tester.note_unseen_call()
            return self.score(module)
        return self.fit(module) if "fitted" in self.request else self.quantize(module, tester)

    def fit(self, module: ModuleType) -> dict[str, object]:
        if not hasattr(module, "fit"):
            return {"tables": []}
        tables = self.invoke(module, "fit", self.shared("x").copy(), np.copy)
        return {"tables": guarded("reading its result", lambda: self.store(tables))}

    def store(self, tables: Any) -> list[tuple[str, int]]:
        """Writes the tables to shared memory as .npy files, and returns their names and sizes."""
        if not isinstance(tables, dict):
            raise Fault(f"fit returned {type(tables).__name__}, not a dict of arrays")
        offset, room = self.request["fitted"]
        files = io.BytesIO()
        stored = []
        for name, value in tables.items():
            if not isinstance(name, str) or not TABLE_NAME.fullmatch(name):
                raise Fault(f"fit's key {name!r:.120} is not 1 to 100 letters, digits, _ and -")
            array = as_array(value)
            if array.dtype.hasobject:
                raise Fault(f"fit's table {name} holds Python objects, not numbers")
            start = files.tell()
            if array.nbytes <= room:
                np.save(files, array, allow_pickle=False)
            if max(array.nbytes, files.tell()) > room:
                raise Fault(f"fit returned more than {room >> 20} MiB of tables")
            stored.append((name, files.tell() - start))
        self.memory[offset : offset + files.tell()] = files.getvalue()
        return stored


def main() -> None:
    for descriptor in (SOCKET, MEMORY, LIFELINE, TRACE):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(TRACE)
    faulthandler.register(signal.SIGTERM, TRACE, chain=True)
    gc.freeze()  # The command that started Python disabled collection to speed up the imports.
    gc.enable()
    host = Host()
    host.send(ready=True)
    modules: dict[tuple[str, str, int], tuple[ModuleType, Tester]] = {}
    memory = None
    while request := host.receive():
        if memory is None or len(memory) != request["size"]:
            memory = mmap.mmap(MEMORY, request["size"])
        name, source = request["name"], request["source"]
        key = request["sha256"], request["options"], request["scope"]
        # Let tracebacks quote this source. The mtime of None stops linecache from reading a file.
        linecache.cache[name] = len(source), None, io.StringIO(source).readlines(), name
        call = Call(host, memory, request)
        try:
            if key not in modules:
                modules[key] = call.load(len(modules))
            host.send(done=call.answer(*modules[key]))
        except Fault as fault:
            host.send(fault=fault.cause, detail=fault.detail, of_rig=fault.of_rig)
        except MemoryError:
            host.send(fault="no memory is left for its arrays", detail="", of_rig=True)
        call.over = True


if __name__ == "__main__":
    main()
