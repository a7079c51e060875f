"""kvctl's commands as functions, and its tables as DataFrames."""

import pkgutil

from kvlab._commands import cancel, compare, dump, results, run, search, submit, wait
from kvlab._kvctl import Error
from kvlab._results import Comparison, Dump, Results

# Search other kvlab/ folders too, so that users can import the kvlab.v1 that protoc generates.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "Comparison",
    "Dump",
    "Error",
    "Results",
    "cancel",
    "compare",
    "dump",
    "results",
    "run",
    "search",
    "submit",
    "wait",
]
