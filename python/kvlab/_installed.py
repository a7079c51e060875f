"""Tells which modules a fresh Python can import, without the working folder or sys.path edits."""

import functools
import subprocess
import sys

PRINT_ORIGIN = "import importlib.util as u, sys; print(u.find_spec(sys.argv[1]).origin, end='')"


@functools.cache
def is_found_at(package: str, origin: str) -> bool:
    command = [sys.executable, "-P", "-c", PRINT_ORIGIN, package]
    return subprocess.run(command, capture_output=True, text=True).stdout == origin


def is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    spec = getattr(sys.modules.get(package), "__spec__", None)
    return package != "__main__" and spec is not None and is_found_at(package, str(spec.origin))


def home_of(value: object, name: str) -> str | None:
    """Names an installed module whose attribute `name` is `value`, preferring the defining one."""
    modules = list(sys.modules.items())
    homes = [home for home, module in modules if getattr(module, "__dict__", {}).get(name) is value]
    homes.sort(key=lambda home: (home != getattr(value, "__module__", None), len(home), home))
    return next(filter(is_installed, homes), None)
