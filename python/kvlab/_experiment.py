"""An experiment as kvctl takes it."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kvlab._kvctl import Error, Word
from kvlab._script import script_of

Experiment = str | int | os.PathLike[str] | Mapping[str, Any]


def as_source(experiment: Experiment, scripts: Path) -> tuple[Word, str]:
    """kvctl's argument and standard input. A dict's functions become files in `scripts`."""
    import tomli_w

    if not isinstance(experiment, Mapping):
        return experiment, ""
    return "-", tomli_w.dumps(plain(experiment, (), scripts))


def plain(value: Any, keys: tuple[str, ...], scripts: Path) -> Any:
    """`value`, which lies under `keys`, in the types of TOML."""
    if callable(value) and keys[-1] in ("keys", "values"):
        value = {"script": value}
    if isinstance(value, Mapping):
        table = dict(value)
        if callable(table.get("script")):
            hooks = {"score" if keys[-1:] == ("evict",) else "quantize": table["script"]}
            if "fit" in table and "quantize" in hooks:
                hooks["fit"] = table.pop("fit")
            table["script"] = write_script(hooks, scripts)
        return {str(key): plain(item, (*keys, str(key)), scripts) for key, item in table.items()}
    if hasattr(value, "tolist"):  # Of numpy, pandas or torch.
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item, keys, scripts) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | int | float):
        raise Error(f"{'.'.join(keys)} is a {type(value).__name__}, which it cannot be in a file")
    return value


def write_script(hooks: Mapping[str, Callable[..., Any]], folder: Path) -> Path:
    source = script_of(hooks).encode()
    name = getattr(next(iter(hooks.values())), "__name__", "script").strip("<>")
    file = folder / f"{name}-{hashlib.sha256(source).hexdigest()[:8]}.py"
    file.write_bytes(source)
    return file
