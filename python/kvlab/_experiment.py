"""Converts an experiment, which may be a dict, to the form that kvctl takes."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kvlab._kvctl import Error, Word
from kvlab._script import Function, script_of, warn_of_shared_state

Experiment = Word | Mapping[str, Any]


def as_source(experiment: Experiment, scripts: Path) -> tuple[Word, str]:
    """Returns the argument and stdin for kvctl. Functions in a dict are saved under `scripts`."""
    import tomli_w

    if not isinstance(experiment, Mapping):
        return experiment, ""
    writer = DictWriter(scripts)
    text = tomli_w.dumps(writer.plain(experiment, ()))
    warn_of_shared_state(writer.functions)
    return "-", text


class DictWriter:
    def __init__(self, scripts: Path) -> None:
        self.scripts = scripts
        self.functions: list[Function] = []

    def plain(self, value: Any, keys: tuple[str, ...]) -> Any:
        """Converts `value` to TOML's types. `keys` is its lower-case path in the experiment."""
        if callable(value) and (
            keys[-1] in ("keys", "values", "as") or keys[:-1] == ("quantizer",)
        ):
            value = {"script": value}
        if isinstance(value, Mapping):
            table = self.with_script({str(key): item for key, item in value.items()}, keys)
            return {key: self.plain(item, (*keys, key.lower())) for key, item in table.items()}
        if hasattr(value, "tolist"):  # It is an array or a number from numpy, pandas or torch.
            value = value.tolist()
        if isinstance(value, list | tuple | range):
            return [self.plain(item, keys) for item in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if callable(value):
            raise Error(
                f"{'.'.join(keys)} is a function; a function can only be a quantizer, a "
                "`script`, or the `fit` beside a `script`"
            )
        if not isinstance(value, str | int | float):
            raise Error(f"{'.'.join(keys)} is a {type(value).__name__}, which TOML does not have")
        return value

    def with_script(self, table: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        key_of = {key.lower(): key for key, item in table.items() if callable(item)}
        if "script" not in key_of or keys == ("quantizer",):
            return table
        hooks = {"score" if keys[-1:] == ("evict",) else "quantize": table[key_of["script"]]}
        if "fit" in key_of and "quantize" in hooks:
            hooks["fit"] = table.pop(key_of["fit"])
        self.functions += hooks.values()
        source = script_of(hooks).encode()
        name = getattr(table[key_of["script"]], "__name__", "script").strip("<>")
        file = self.scripts / f"{name}-{hashlib.sha256(source).hexdigest()[:8]}.py"
        try:
            file.write_bytes(source)
        except OSError as error:
            raise Error(f"cannot write in {self.scripts}: {error.strerror}") from error
        return {**table, key_of["script"]: file}
