"""Runs replica.toml through kvctl, then through peer.py, and prints their KLs and times.

bench/compare prepares what this needs. The ratio favours the peer: kvlab is charged its whole wall
time from an empty KVLAB_HOME, and the peer only its passes.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KVCTL = ROOT / "build/bin/kvctl"
# The oracle's bound on mean_kl, as in tests/data/golden/check.py.
KL_TOLERANCE = 0.02

Rows = dict[str, dict[str, str]]


def timed_rows(home: Path, *command: str | Path) -> tuple[Rows, float]:
    """The TSV that a command prints, by arm, and its wall time."""
    environment = {name: value for name, value in os.environ.items() if name != "KVLAB_SERVER"}
    environment |= {"KVLAB_HOME": str(home), "KVLAB_IDLE_SECONDS": "2", "CUDA_VISIBLE_DEVICES": ""}
    start = time.perf_counter()
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        sys.exit(result.returncode)
    rows = csv.DictReader(result.stdout.splitlines(), delimiter="\t")
    return {row["arm"]: row for row in rows}, seconds


def cached_wikitext(home: Path) -> Path:
    """kvlab's copy of wiki.test.raw. If it has none, a tiny run in `home` makes it fetch one."""
    if kvlab_home := os.environ.get("KVLAB_HOME"):
        cache = Path(kvlab_home, "cache").absolute()
    else:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kvlab").absolute()
    if not any(cache.rglob("wiki.test.raw")):
        cache.mkdir(parents=True, exist_ok=True)
        home.mkdir()
        (home / "cache").symlink_to(cache)
        experiment = ROOT / "tests/data/smollm/experiment.toml"
        timed_rows(home, KVCTL, "run", experiment, "--text=wikitext-2:test", "--format=tsv")
    return next(cache.rglob("wiki.test.raw"))


def report_agreement(ours: Rows, theirs: Rows) -> bool:
    agree = ours.keys() == theirs.keys() - {"reference"}
    print(f"{'arm':12}{'kvlab KL':>14}{'peer KL':>14}{'difference':>12}")
    for arm in ours:
        our_kl, their_kl = (float(rows[arm]["mean_kl"]) for rows in (ours, theirs))
        difference = our_kl / their_kl - 1
        agree &= abs(difference) <= KL_TOLERANCE
        print(f"{arm:12}{our_kl:14.6g}{their_kl:14.6g}{difference:+12.2%}")
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--context", type=int, required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kvlab-", ignore_cleanup_errors=True) as folder:
        text = options.text or cached_wikitext(Path(folder, "fetch"))
        inputs = [f"--model={options.model}", f"--text={text}", f"--context={options.context}"]
        home, bench = Path(folder, "timed"), ROOT / "bench"
        ours, our_seconds = timed_rows(
            home, KVCTL, "run", bench / "replica.toml", "--fresh", "--format=tsv", *inputs
        )
        theirs, their_wall = timed_rows(home, sys.executable, bench / "peer.py", *inputs)
    if not report_agreement(ours, theirs):
        sys.exit(f"The KLs do not agree within {KL_TOLERANCE:.0%}, so the times mean nothing.")
    their_seconds = sum(float(row["seconds"]) for row in theirs.values())
    print(f"\nkvlab         {our_seconds:7.1f} s  the whole command")
    print(f"transformers  {their_seconds:7.1f} s  its passes ({their_wall:.1f} s with start-up)")
    print(f"kvlab is {their_seconds / our_seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
