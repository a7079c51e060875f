"""A function that travels as a script computes what it did, or the name that stops it is given."""

import functools
import importlib
import math
import os
import subprocess
import sys
import tempfile
import textwrap
import threading
import unittest
import warnings
import xml.dom.minidom
from pathlib import Path
from unittest import mock

import numpy as np
from numpy import sqrt

import kvlab
from kvlab._script import script_of, warn_of_shared_state

LEVELS = np.array([[-1.5, 0.1], [np.inf, 2]], np.float16)
SETTINGS = {"steps": (1, 2.5, -math.inf), "names": {"b", "a"}, "type": np.float32, 3: None}
LOG = SAME_LOG = []
CALLS = 0
LOCK = threading.Lock()
LARGE = np.zeros(200 * 200)


class Grid:
    pass


def quantize(x):  # These two have the names of a script's own functions.
    return x + 1


def fit(x):
    return x * 2


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return 2 * function(*arguments)

    return wrapper


@doubled
def annotated(x: Grid, info: "Missing") -> Grid:  # noqa: F821
    return x


def times(factor):
    return lambda x: factor * x


def counter():
    count = 10

    def step(x, info):
        global CALLS
        nonlocal count
        count, CALLS = count + 1, CALLS + x
        return count, CALLS

    return step


def aliased(x, info):
    LOG.append(x)
    return len(SAME_LOG)


def with_default(step):
    def stepped(x, info, step=step, *, levels=LEVELS, helper=fit):
        return (
            helper(x) * step,
            levels.dtype,
            """a
        b""",
        )

    step = None
    return stepped


def with_class(x, info, more=lambda v: v + 1):
    class Local:
        calls = CALLS
        twice = 2 * calls

    return more(Local.twice)


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def passing_on(factor):
    def outer(x):
        def inner(y, factor):
            return y * factor

        return inner(x, factor=factor)

    return outer


def with_one_dict():
    state = {}
    settings = {"state": state}

    def put(x, into=state):
        into[len(into)] = x

    return lambda x, info: (put(x), len(state), len(settings["state"]))


def locked(x):
    with LOCK:
        return x


def run_elsewhere(source):
    """What it returns twice over in a Python that has none of this module."""
    program = f"{source}\nassert 'fit' not in dir()\nprint([quantize(3, None) for _ in 'ab'])"
    done = subprocess.run(
        [sys.executable, "-I", "-"], input=program, capture_output=True, text=True
    )
    return done.stdout.strip() or done.stderr + source


class ScriptTest(unittest.TestCase):
    def test_a_function_gives_the_same_elsewhere(self):
        twice, thrice = times(2), times(3)
        one, other = (lambda x, info: x + 1), (lambda x, info: x - 1)
        first, second, double, triple = counter(), counter(), passing_on(2), passing_on(3)
        alike = (lambda x, i: x if CALLS else 0), (lambda x, i: x if not CALLS else 0)
        alike += (lambda x, i: x and 7), (lambda x, i: x or 7)
        middle = slice(1, None)
        for number, function in enumerate(
            [
                lambda x, info: (sqrt(x), LEVELS, LEVELS[0, 1], np.linalg.norm([x, 4])),
                lambda x, info: (
                    [SETTINGS[k] for k in ("steps", "type", 3)] + sorted(SETTINGS["names"])
                ),
                lambda x, info: quantize(fit(x)),
                lambda x, info: (is_even(x), is_odd(x)),
                lambda x, info: (twice(x), thrice(x)),
                lambda x, info: xml.dom.minidom.parseString("<a/>").firstChild.tagName,
                functools.partial(lambda x, info, scale: x * scale, scale=np.float32(0.1)),
                annotated,
                counter(),
                aliased,
                with_default(0.5),
                one,
                other,
                *alike,
                lambda x, info: (first(x, info), second(x, info), double(x), triple(x)),
                lambda x, info: (fibonacci(30 + x), [1, 2, 3][middle]),
                with_class,
                with_one_dict(),
            ]
        ):
            with self.subTest(number):
                source = script_of({"quantize": function})
                self.assertEqual(source, script_of({"quantize": function}))
                self.assertEqual(run_elsewhere(source), repr([function(3, None) for _ in "ab"]))

    def test_what_cannot_travel_is_named(self):
        generator = np.random.default_rng(0)
        cycle = []
        cycle.append(cycle)

        def made_later(x, info):
            return later

        scope = {}
        exec("def typed(x, info): return x", scope)
        for function, cause in [
            (lambda x, info: locked(x), "uses `locked`, which uses `LOCK`, an object of type lock"),
            (lambda x, info: generator.random(), "`generator`, an object of type Generator"),
            (lambda x, info: Grid(), "`Grid`, a class"),
            (lambda x, info: LARGE, "`LARGE`, an array of more than 16384 values"),
            (lambda x, info: undefined, "`undefined`, a name with no value"),  # noqa: F821
            (lambda x, info, held=LOCK: x, "`held`, an object"),
            (lambda x, info: cycle, "`cycle`, a value that holds itself"),
            (lambda x, info: globals().get("CALLS"), "`globals`"),
            (made_later, "`later`, a name with no value"),
            (scope["typed"], "`typed`, a function whose source is gone"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(kvlab.Error, cause):
                script_of({"quantize": function})
        later = 1

    def test_state_that_two_functions_would_share_draws_a_warning(self):
        for functions, cause in [
            ((aliased, lambda x, info: SAME_LOG), "`aliased` changes `LOG`, but `<lambda>`"),
            ((with_class, counter()), "`step` changes `CALLS`, but `with_class`"),
        ]:
            with self.subTest(cause), self.assertWarnsRegex(UserWarning, cause):
                warn_of_shared_state(functions)
        with warnings.catch_warnings(action="error"):
            warn_of_shared_state(
                [aliased, aliased, lambda x, i: SETTINGS, lambda x, i: SETTINGS[3]]
            )

    def test_a_file_beside_the_notebook_gives_its_functions_as_they_were_loaded(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        file = Path(folder, "colorsys.py")  # An installed module has that name too.
        source = """
            from __future__ import annotations
            def shift(x):
                def inner(y: Unknown) -> Unknown:
                    return y + 1
                return inner(x)
        """
        file.write_text(textwrap.dedent(source))
        sys.path.insert(0, folder)
        self.enterContext(mock.patch.dict(sys.modules))
        sys.modules.pop("colorsys", None)
        self.addCleanup(sys.path.remove, folder)
        helpers = importlib.import_module("colorsys")
        shift = helpers.shift
        self.assertEqual(run_elsewhere(script_of({"quantize": lambda x, _: shift(x)})), "[4, 4]")
        with self.assertRaisesRegex(kvlab.Error, "`helpers`, a module that is not installed"):
            script_of({"quantize": lambda x, info: helpers.shift(x)})

        file.write_text("# Only its lines have moved.\n" * 3 + textwrap.dedent(source))
        self.assertEqual(run_elsewhere(script_of({"quantize": lambda x, _: shift(x)})), "[4, 4]")
        file.write_text(textwrap.dedent(source).replace("y + 1", "y - 1"))
        os.utime(file, (0, 0))
        with self.assertRaisesRegex(kvlab.Error, "`shift`, a function whose source .* has changed"):
            script_of({"quantize": lambda x, info: shift(x)})


if __name__ == "__main__":
    unittest.main()
