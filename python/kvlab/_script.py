"""Writes functions as a script that stands alone, with all that they use.

It is source and not a pickle, so that a report can show it, any Python can run it, and the same
function finds its earlier results.
"""

import ast
import builtins
import contextlib
import functools
import math
import subprocess
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from kvlab._definition import find_definition, names_in, rename
from kvlab._kvctl import Error

HOOKS = ("quantize", "fit", "score")
MOST_ARRAY_VALUES = 128 * 128
IS_INSTALLED = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def script_of(hooks: Mapping[str, Callable[..., Any]]) -> str:
    """Raises Error, naming the first thing that cannot go into a script."""
    script = Script()
    for hook, function in hooks.items():
        script.trail = [getattr(function, "__name__", hook)]
        try:
            script.define(hook, function)
        except RecursionError:
            script.refuse("a value that holds itself", "make it inside the function")
    return "\n\n".join([*script.imports, *script.statements]) + "\n"


class Script:
    def __init__(self) -> None:
        self.imports: list[str] = []
        self.statements: list[str] = []
        self.trail: list[str] = []  # The names that led to what is being written.
        self.taken = {*HOOKS, *vars(builtins)}
        self.names: dict[tuple[str, int], str] = {}  # By the user's name and the value's id.
        self.containers: dict[int, str] = {}  # So that two names of one list stay so.
        self.alive: list[object] = []  # So that no id is used twice.
        self.installed = functools.cache(self.ask_if_installed)

    def refuse(self, what: str, advice: str) -> NoReturn:
        path = ", which uses ".join(f"`{name}`" for name in self.trail)
        raise Error(f"{path}, {what}, cannot travel to a worker; {advice}")

    @staticmethod
    def ask_if_installed(module: str) -> bool:
        """A worker's Python has neither this folder on its path nor what was added to it here."""
        command = [sys.executable, "-P", "-c", IS_INSTALLED, module.partition(".")[0]]
        return module != "__main__" and subprocess.run(command, capture_output=True).returncode == 0

    def bind(self, name: str, value: object) -> str:
        """Defines it once. Returns its name in the script, which is `name` unless that is taken."""
        if (name, id(value)) not in self.names:
            own = name if name not in self.taken else f"{name}__{len(self.names)}"
            self.taken.add(own)
            self.names[name, id(value)] = own
            self.alive.append(value)
            self.trail.append(name)
            self.define(own, value)
            self.trail.pop()
        return self.names[name, id(value)]

    def define(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            if not self.installed(value.__name__):
                self.refuse("a module that is not installed", "import its functions by name")
            self.imports.append(f"import {value.__name__} as {name}")
        elif home := self.home_of(value):
            self.imports.append(f"from {home} import {value.__name__} as {name}")
        elif isinstance(value, FunctionType):
            self.define_function(name, value)
        else:
            self.statements.append(
                f"{name} = {self.containers.get(id(value)) or self.spell(value)}"
            )
            if isinstance(value, list | dict | set) or hasattr(value, "dtype"):
                self.containers.setdefault(id(value), name)

    def home_of(self, value: Any) -> str | None:
        """The installed module that has it under its own name."""
        if not callable(value) or not hasattr(value, "__name__"):
            return None
        module: str = getattr(value, "__module__", None) or "numpy"  # Older ufuncs name none.
        found = getattr(sys.modules.get(module), value.__name__, None) is value
        return module if found and self.installed(module) else None

    def define_function(self, name: str, function: FunctionType) -> None:
        code = function.__code__
        definition = find_definition(code)
        if definition is None:
            self.refuse(
                "a function whose source is gone or has changed",
                "define it in a cell or a file, or load that again",
            )
        if attributes := sorted(vars(function).keys() - {"__wrapped__"}):
            self.refuse(f"a function with the attribute {attributes[0]}", "make that a variable")

        scope = dict(function.__globals__)
        for free, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            scope.pop(free, None)
            with contextlib.suppress(ValueError):  # It has no value yet.
                scope[free] = cell.cell_contents
        assigned = names_in(definition, "STORE_GLOBAL")
        attribute_names = names_in(definition, "LOAD_ATTR", "LOAD_METHOD")
        for used in names_in(definition, "LOAD_GLOBAL", "STORE_GLOBAL"):
            if used in scope:
                rename(definition, used, self.bind(used, scope[used]))
                self.import_submodules(scope[used], attribute_names)
            elif used not in assigned and used not in vars(builtins):
                self.trail.append(used)
                self.refuse("a name with no value", "run the cell that defines it")

        # Defaults have the values that they had when it was defined.
        arguments = definition.args
        names = [argument.arg for argument in arguments.posonlyargs + arguments.args]
        defaults = function.__defaults__ or ()
        pairs = zip(names[len(names) - len(defaults) :], defaults, strict=True)
        arguments.defaults = [self.default(*pair) for pair in pairs]
        given = function.__kwdefaults__ or {}
        arguments.kw_defaults = [
            self.default(argument.arg, given[argument.arg]) if argument.arg in given else None
            for argument in arguments.kwonlyargs
        ]
        if isinstance(definition, ast.Lambda):
            self.statements.append(f"{name} = {ast.unparse(definition)}")
        else:
            definition.name = name
            self.statements.append(ast.unparse(definition))

    def default(self, name: str, value: object) -> ast.expr:
        self.trail.append(name)
        text = self.spell(value)
        self.trail.pop()
        return ast.parse(text, mode="eval").body

    def import_submodules(self, module: object, attribute_names: list[str]) -> None:
        """`import scipy` need not bring scipy.linalg."""
        for attribute in attribute_names if isinstance(module, ModuleType) else ():
            name = f"{getattr(module, '__name__', '')}.{attribute}"
            if name in sys.modules:
                self.imports.append(f"__import__({name!r})")
                self.import_submodules(sys.modules[name], attribute_names)

    def spell(self, value: Any) -> str:
        """An expression that has this value."""
        import numpy

        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, complex, str, bytes, range):
            return repr(value)
        if kind is dict:
            pairs = (f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if kind in (list, tuple, set, frozenset):
            items = [self.spell(item) for item in value]
            text = f"[{', '.join(items if kind in (list, tuple) else sorted(items))}]"
            return text if kind is list else f"{kind.__name__}({text})"
        if kind is functools.partial:
            function, *rest = map(self.spell, (kind, value.func, value.args, value.keywords))
            return "{}({}, *{}, **{})".format(function, *rest)
        if isinstance(value, numpy.dtype) and value.kind in "biufc":
            return f"{self.bind('np', numpy)}.dtype('{value}')"
        is_array = kind in (numpy.ndarray, numpy.memmap)
        if (is_array or isinstance(value, numpy.generic)) and value.dtype.kind in "biufc":
            if value.size > MOST_ARRAY_VALUES:
                self.refuse(
                    f"an array of more than {MOST_ARRAY_VALUES} values",
                    "make it in the function or in `fit`, or give it as `tables`",
                )
            items, np = value.ravel().tolist(), self.bind("np", numpy)
            text = f"{np}.array({self.spell(items)}, '{value.dtype}').reshape({value.shape})"
            return text if is_array else text + "[()]"
        if isinstance(value, FunctionType | ModuleType) or self.home_of(value):
            return self.bind(value.__name__.rpartition(".")[2].strip("<>") + "_", value)
        what = "a class" if isinstance(value, type) else f"an object of type {kind.__name__}"
        self.refuse(what, "make it inside the function")
