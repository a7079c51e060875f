"""Turns Python functions, and all the values that they use, into a self-contained script.

The script is source code and not a pickle, so that reports can show it and any Python version can
run it. The same function also gives the same text, so its stored results can be reused.
"""

import ast
import builtins
import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from kvlab._definition import changed_names, find_definition, names_in, outer_names, rename
from kvlab._installed import home_of, is_installed
from kvlab._kvctl import Error

Function = Callable[..., Any]
# A variable is identified by the id() of its globals dict or closure cell, and by its name.
Variable = tuple[int, str]

HOOKS = ("quantize", "fit", "score")
HIDDEN_LOOKUPS = ("eval", "exec", "globals")
MOST_ARRAY_VALUES = 128 * 128
CACHED_FUNCTION = type(functools.cache(len))


def script_of(hooks: Mapping[str, Function]) -> str:
    """Returns a script that defines the functions in `hooks`, or raises Error if it cannot."""
    script = Script(hooks, shared=Script(hooks).met_twice)
    return "\n\n".join([*dict.fromkeys(script.imports), *script.statements]) + "\n"


def warn_of_shared_state(functions: Iterable[Function]) -> None:
    """Warns if one function changes a variable that another uses. Workers will not share it."""
    scripts = [Script({"quantize": function}) for function in dict.fromkeys(functions)]
    for writer, reader in itertools.permutations(scripts, 2):
        for state in writer.changed.keys() & {*reader.names, *reader.met}:
            warnings.warn(
                f"`{writer.trail[0]}` changes `{writer.changed[state]}`, but `{reader.trail[0]}` "
                "has a copy of its own on a worker",
                stacklevel=2,
            )


class Script:
    """Builds a script's source. `shared` has the id() of each container that is used repeatedly."""

    def __init__(self, hooks: Mapping[str, Function], shared: Collection[int] = ()) -> None:
        self.imports: list[str] = []
        self.statements: list[str] = []
        self.taken = {*HOOKS, *vars(builtins)}
        self.names: dict[Variable, str] = {}
        self.changed: dict[Variable | int, str] = {}  # The names of what the functions mutate.
        self.met: dict[int, object] = {}  # Holding each container keeps its id() from being reused.
        self.met_twice: set[int] = set()
        self.shared = dict.fromkeys(shared, "")  # Maps each id to its name in the script, or "".
        for hook, function in hooks.items():
            # For error messages, this lists the name of the user's function, and then the chain of
            # names through which it uses the value that is being added to the script.
            self.trail = [getattr(function, "__name__", hook)]
            try:
                self.define(hook, function)
            except RecursionError:
                self.refuse("a value that holds itself", "make it inside the function")

    def refuse(self, what: str, advice: str) -> NoReturn:
        path = ", which uses ".join(f"`{name}`" for name in self.trail)
        raise Error(f"{path}, {what}, cannot travel to a worker; {advice}")

    def take_name(self, wish: str) -> str:
        choices = itertools.chain([wish], (f"{wish}__{n}" for n in itertools.count(2)))
        name = next(choice for choice in choices if choice not in self.taken)
        self.taken.add(name)
        return name

    def bind(self, name: str, value: object, holder: object = None) -> str:
        variable = id(value if holder is None or isinstance(value, ModuleType) else holder), name
        if variable not in self.names:
            self.names[variable] = self.take_name(name)
            self.trail.append(name)
            self.define(self.names[variable], value)
            self.trail.pop()
        return self.names[variable]

    def define(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            if not is_installed(value.__name__):
                self.refuse("a module that is not installed", "import its functions by name")
            self.imports.append(f"import {value.__name__} as {name}")
        elif callable(value) and (home := self.import_of(value)):
            self.imports.append(f"{home} as {name}")
        elif isinstance(value, FunctionType):
            self.define_function(name, value)
        else:
            self.statements.append(f"{name} = {self.spell(value)}")

    def import_of(self, value: object) -> str | None:
        name = getattr(value, "__name__", self.trail[-1])
        home = home_of(value, name)
        return home and f"from {home} import {name}"

    def define_function(self, name: str, function: FunctionType) -> None:
        definition = find_definition(function.__code__)
        if definition is None:
            self.refuse(
                "a function whose source is gone or has changed",
                "run the cell that defines it, or reload its file and import it again",
            )
        if attributes := sorted(vars(function).keys() - {"__wrapped__"}):
            self.refuse(f"a function with the attribute {attributes[0]}", "make that a variable")

        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        scope = {k: v for k, v in function.__globals__.items() if k not in cells}
        for free, cell in cells.items():
            with contextlib.suppress(ValueError):  # The closure variable is not assigned yet.
                scope[free] = cell.cell_contents
        changed, assigned = changed_names(definition), names_in(definition, "STORE_GLOBAL")
        attribute_names = names_in(definition, "LOAD_ATTR", "LOAD_METHOD")
        for used in outer_names(definition):
            holder = cells.get(used, function.__globals__)
            if used in scope:
                rename(definition, used, self.bind(used, scope[used], holder))
                self.import_submodules(scope[used], attribute_names)
                if used in changed:
                    self.changed[(id(holder), used) if used in assigned else id(scope[used])] = used
            elif used in HIDDEN_LOOKUPS:
                self.trail.append(used)
                self.refuse("a dynamic lookup of names", "use the names directly")
            elif used not in assigned and used not in vars(builtins):
                self.trail.append(used)
                self.refuse("a name with no value", "run the cell that defines it")

        self.set_defaults(definition.args, function)
        if isinstance(definition, ast.Lambda):
            self.statements.append(f"{name} = {ast.unparse(definition)}")
        else:
            definition.name = name
            self.statements.append(ast.unparse(definition))

    def set_defaults(self, arguments: ast.arguments, function: FunctionType) -> None:
        """Sets the default arguments to the values that they had when the function was defined."""

        def default(argument: ast.arg, value: object) -> ast.expr:
            self.trail.append(argument.arg)
            text = self.spell(value)
            self.trail.pop()
            return ast.parse(text, mode="eval").body

        positional, values = arguments.posonlyargs + arguments.args, function.__defaults__ or ()
        arguments.defaults = list(map(default, positional[len(positional) - len(values) :], values))
        named = function.__kwdefaults__ or {}
        arguments.kw_defaults = [
            default(a, named[a.arg]) if a.arg in named else None for a in arguments.kwonlyargs
        ]

    def import_submodules(self, module: object, attribute_names: list[str]) -> None:
        """Imports the submodules in use, since `import xml`, say, does not load xml.dom."""
        for attribute in attribute_names if isinstance(module, ModuleType) else ():
            inner = vars(module).get(attribute)
            name = f"{vars(module)['__name__']}.{attribute}"
            if isinstance(inner, ModuleType) and inner.__name__ == name:
                self.imports.append(f"__import__({name!r})")
                self.import_submodules(inner, attribute_names)

    def spell(self, value: object) -> str:
        """Returns source code for `value`. A mutable value that is used twice stays one object."""
        if not isinstance(value, list | dict | set) and not getattr(value, "shape", ()):
            return self.expression(value)
        if id(value) in self.met:
            self.met_twice.add(id(value))
        self.met[id(value)] = value
        if id(value) not in self.shared:
            return self.expression(value)
        if not self.shared[id(value)]:
            text = self.expression(value)
            self.shared[id(value)] = self.take_name("shared_")
            self.statements.append(f"{self.shared[id(value)]} = {text}")
        return self.shared[id(value)]

    def expression(self, value: Any) -> str:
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
        if kind is slice:
            return f"slice(*{self.expression([value.start, value.stop, value.step])})"
        if kind is functools.partial:
            parts = map(self.expression, (kind, value.func, value.args, value.keywords))
            return "{}({}, *{}, **{})".format(*parts)
        if kind is CACHED_FUNCTION:
            parts = map(self.expression, (functools.lru_cache, value.cache_parameters()))
            return "{}(**{})({})".format(*parts, self.expression(value.__wrapped__))
        if isinstance(value, numpy.dtype) and value.kind in "biufc":
            return f"{self.bind('np', numpy)}.dtype('{value}')"
        is_array = kind in (numpy.ndarray, numpy.memmap)
        if (is_array or isinstance(value, numpy.generic)) and value.dtype.kind in "biufc":
            if value.size > MOST_ARRAY_VALUES:
                self.refuse(
                    f"an array of more than {MOST_ARRAY_VALUES} values",
                    "make it in the function or in `fit`, or give it as `tables`",
                )
            text, np = self.expression(value.ravel().tolist()), self.bind("np", numpy)
            text = f"{np}.array({text}, '{value.dtype}').reshape({value.shape})"
            return text if is_array else text + "[()]"
        if isinstance(value, FunctionType | ModuleType) or (
            callable(value) and hasattr(value, "__name__") and self.import_of(value)
        ):
            return self.bind(value.__name__.rpartition(".")[2].strip("<>") + "_", value)
        what = "a class" if isinstance(value, type) else f"an object of type {kind.__name__}"
        self.refuse(what, "make it inside the function")
