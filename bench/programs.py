"""Starts kvlab's programs in a temporary folder, for the benchmarks and the process tests."""

import contextlib
import csv
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(os.environ.get("KVLAB_BIN_DIR", ROOT / "build/bin"))
STUDY = ROOT / "tests/data/golden/grids.toml"
TINY = ROOT / "tests/data/golden/tiny-qwen35"
FIGURES = ("key_bits", "value_bits", "mean_kl", "p99_kl", "top1", "ppl", "ref_ppl")

T = TypeVar("T")
Row = dict[str, str]
Process = subprocess.Popen[bytes]


def figures(results: list[Row]) -> list[list[str]]:
    """Returns the figures that must be the same however the work was scheduled."""
    return sorted([row[column] for column in ("arm", "span_end", *FIGURES)] for row in results)


def rows(tsv: str) -> list[Row]:
    return list(csv.DictReader(tsv.splitlines(), delimiter="\t"))


def wait_for(what: str, condition: Callable[[], T], seconds: float = 300) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return value


class Lab:
    """`prefix` comes before each command of kvctl; `environment` is every program's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.prefix: Sequence[str] = ()
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("KVLAB_")}
        self.environment |= {"KVLAB_HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        self.processes: list[Process] = []

    def start(self, log: str, *command: str | Path, **environment: str) -> Process:
        with (self.folder / f"{log}.log").open("a") as file:
            process = subprocess.Popen(
                command, env=self.environment | environment, stdout=file, stderr=file
            )
        self.processes.append(process)
        return process

    def start_server(self) -> None:
        """Starts a coordinator on a private socket, and points later commands at it."""
        address = self.environment["KVLAB_SERVER"] = f"unix:{self.folder}/queue.sock"
        self.start("server", BIN / "kvlab-server", "--listen", address)
        wait_for("the coordinator", lambda: "listening on" in self.log("server"))

    def repeated_text(self, characters: int) -> Path:
        """Writes a text of at least this length, for timing only."""
        passage = (TINY / "text.txt").read_text("utf-8")
        text = self.folder / "text.txt"
        text.write_text(passage * (1 + characters // len(passage)), "utf-8")
        return text

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def run(self, *command: str | Path) -> str:
        result = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
        return result.stdout

    def kvctl(self, *arguments: str | Path) -> str:
        return self.run(*self.prefix, BIN / "kvctl", *arguments)

    def table(self, *arguments: str | Path) -> list[Row]:
        return rows(self.kvctl(*arguments, "--format=tsv"))


@contextlib.contextmanager
def temporary_lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="kvlab-") as folder:
        lab = Lab(Path(folder))
        try:
            yield lab
        finally:
            for process in lab.processes:
                process.kill()
                process.wait()
