from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kvlab._kvctl import Error, Flag, kvctl
from kvlab._progress import in_notebook

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from pandas import DataFrame

FAILED_RUN = re.compile(r"experiment \d+ \(.*\) failed in ")


def frame(rows: list[dict[str, Any]]) -> DataFrame:
    import pandas

    table = pandas.DataFrame(rows)
    return table.astype({name: float for name in table.columns[table.isna().all()]})


class Table:
    """A table attribute of Results. It is fetched on every access until the experiment is done."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, results: Results, owner: type) -> DataFrame:
        if results is None:  # help() reads the attribute from the class.
            return self
        is_final = results.done
        table = results.table(self.name)
        if is_final:
            vars(results)[self.name] = table
        return table


class Results:
    """An experiment's results as DataFrames, each fetched when used. Notebooks also show plots."""

    def __init__(self, id: int, server: Flag = None) -> None:
        self.id = id
        self._server = os.environ.get("KVLAB_SERVER", "") if server is None else server
        self._done = False

    arms = Table()
    spans = Table()
    bars = Table()
    probes = Table()
    stats = Table()
    layers = Table()
    tokens = Table()
    verdicts = Table()

    @property
    def done(self) -> bool:
        """Whether every job has finished without an error."""
        self._done = self._done or self._is("done")
        return self._done

    def table(self, name: str, arms: Iterable[str] | None = None) -> DataFrame:
        """Fetches a table. `arms` selects the arms of `stats` or `tokens`, which can be large."""
        import pandas

        if name == "verdicts":
            return frame(json.loads(self._print("results", format="json"))[name])
        # Use JSON, since kvctl's TSV escapes tokens that look like spreadsheet formulas.
        if rows := json.loads(self._print("results", table=name, arms=arms, format="json")):
            return frame(rows)
        header = self._print("results", table=name, arms=arms, format="tsv").partition("\n")[0]
        return pandas.DataFrame(columns=header.split())

    def compare(self, a: str, b: str) -> Comparison:
        """Compares the arms `a` and `b` of this experiment, span by span."""
        return Comparison.of(f"{self.id}:{a}", f"{self.id}:{b}", self._server)

    def __index__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return self._print("results").rstrip()

    def _ipython_display_(self) -> None:
        display_results(self)

    def _is(self, state: str) -> bool:
        flags: dict[str, Flag] = {"server": self._server, "format": "json", "rounds": True}
        listed = json.loads(kvctl("list", [], {**flags, "state": state}))
        return any(row["id"] == self.id for row in listed)

    def _print(self, command: str, **flags: Flag) -> str:
        try:
            return kvctl(command, [self.id], {**flags, "server": self._server})
        except Error as error:
            # If a job has failed, kvctl prints the other jobs' results before it reports that.
            if not error.output or not self._is("failed"):
                raise
            return error.output


class ModelResults:
    """Several experiments' results. Each table starts with the columns `model` and `experiment`."""

    def __init__(self, ids: Iterable[int], server: Flag = None) -> None:
        self.runs = [Results(int(id), server) for id in ids]
        if len(self.runs) < 2:
            raise Error("ModelResults takes the ids of two or more experiments")

    @property
    def arms(self) -> DataFrame:
        return self.table("arms")

    def table(self, name: str) -> DataFrame:
        """Fetches `arms`, `spans`, `bars`, `probes`, `stats` or `layers`."""
        return frame(json.loads(self._print("results", table=name, format="json")))

    def report(self, output: str | os.PathLike[str]) -> Path:
        """Writes the plot (.svg), the table (.md) or both (.html). Returns the file's path."""
        self._print("report", output=Path(output))
        return Path(output)

    def __repr__(self) -> str:
        return self._print("results").rstrip()

    def _ipython_display_(self) -> None:
        display_results(self)

    def _print(self, command: str, **flags: Flag) -> str:
        try:
            return kvctl(command, self.runs, {**flags, "server": self.runs[0]._server})
        except Error as error:
            # If a job has failed, kvctl still prints the other jobs' results, so return those.
            if not FAILED_RUN.match(str(error)):
                raise
            return error.output


def display_results(results: Results | ModelResults) -> None:
    from IPython.display import display

    if not in_notebook():
        return print(results)
    table = results._print("results", format="markdown")
    display({"text/markdown": table, "text/plain": table}, raw=True)
    display({"image/svg+xml": results._print("report", format="svg")}, raw=True)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    spans: DataFrame
    summary: DataFrame  # It has a row for each combination of context length and `recall` value.
    notes: list[str]
    text: str  # The whole comparison as Markdown.

    @staticmethod
    def of(a: str, b: str, server: Flag) -> Comparison:
        parts = json.loads(kvctl("compare", [a, b], {"server": server, "format": "json"}))
        text = kvctl("compare", [a, b], {"server": server, "format": "markdown"})
        return Comparison(frame(parts["spans"]), frame(parts["summary"]), parts["notes"], text)

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_markdown_(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Dump:
    """One span's arrays, such as `layers[3]["keys"]`. Changing one does not change its file."""

    tokens: NDArray[Any] = field(repr=False)
    layers: dict[int, dict[str, NDArray[Any]]] = field(repr=False)
    settings: dict[str, Any]

    @staticmethod
    def of(folder: Path) -> Dump:
        """Memory-maps a dump's files. The arrays stay valid even if the files are then deleted."""
        import numpy

        layers = {
            int(layer.name.removeprefix("layer")): {
                file.stem: numpy.load(file, mmap_mode="c") for file in sorted(layer.glob("*.npy"))
            }
            for layer in folder.glob("layer[0-9]*")
        }
        settings = json.loads((folder / "dump.json").read_bytes())
        return Dump(numpy.load(folder / "tokens.npy"), dict(sorted(layers.items())), settings)
