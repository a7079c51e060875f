"""kvctl's commands as functions, and its tables as DataFrames."""

import pkgutil

from kvlab._commands import cancel, compare, dump, results, run, search, submit, wait
from kvlab._kvctl import Error
from kvlab._results import Comparison, Dump, Results

# What protoc generates from kvlab's protos is the package kvlab.v1, in a folder of the user's.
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
