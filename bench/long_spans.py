#!/usr/bin/env python3
"""Prints the time and memory of a reference and one 4-bit arm on long spans and a large model.

  full    the full-size replica with NF4 weights, on 256 + 64 tokens, in under 3 GiB
  study   the eighth-size replica on 65,536 + 4,096 tokens, in under 1 GiB, and on a tenth of that
  tiny    the tests' four-layer model on 262,144 tokens, and on a tenth of that

Each span gets a new CPU worker. At 150 GFLOP/s, study takes ten minutes and tiny over thirty.
The exit code is 1 if a limit is passed. KVLAB_BIN_DIR names other programs than build/bin's.
"""

import argparse
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

from arithmetic import span_flops
from programs import BIN, ROOT, TINY, Process, temporary_lab

MIB = 1 << 20
TOOL_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kvlab-dev")
# The text is as long as wiki.test.raw, so that tokenizing it takes as much memory.
TEXT_CHARACTERS = 1_290_000
COLUMNS = (
    "Case",
    "Tokens",
    "Reference s",
    "Arm s",
    "TFLOP",
    "GFLOP/s",
    "Engine MiB",
    "Resident MiB",
    "Limit MiB",
)


class Case(NamedTuple):
    model: Path
    weights: str
    spans: list[tuple[int, int]]  # Context and scored tokens, the shortest first.
    limit_mib: int | None


class Cost(NamedTuple):
    tokens: int
    flops: float
    reference_seconds: float
    arm_seconds: float
    engine_bytes: int
    resident_bytes: int

    @property
    def seconds(self) -> float:
        return self.reference_seconds + self.arm_seconds


def resident_peak(worker: Process) -> int:
    status = Path(f"/proc/{worker.pid}/status").read_text()
    peak = re.search(r"VmHWM:\s*(\d+) kB", status)
    return int(peak[1]) * 1024 if peak else 0


def measure(case: Case, context: int, scored: int, text: Path | None) -> Cost:
    with temporary_lab() as lab:
        lab.start_server()
        worker = lab.start("worker", BIN / "kvlab-worker", "--device=cpu")
        flags = (
            *(f"--model={case.model}", f"--weights={case.weights}", "--arms=plain4"),
            *(f"--context={context}", f"--scored={scored}", f"--ends={context + scored}"),
            f"--text={text or lab.repeated_text(TEXT_CHARACTERS)}",
        )
        run = lab.start("run", BIN / "kvctl", "run", ROOT / "bench/replica.toml", *flags)
        # The worker resets the kernel's peak resident size for each job, which also resets wait4's
        # maxrss. So the peak is polled throughout, to include start-up and the prepare job.
        resident = 0
        while run.poll() is None:
            resident = max(resident, resident_peak(worker))
            if worker.poll() is not None:
                sys.exit(f"the worker ended with {worker.returncode}:\n{lab.log('worker')}")
            time.sleep(0.01)
        if run.returncode != 0:
            sys.exit(f"kvctl run failed:\n{lab.log('run')}")
        (span,) = json.loads(lab.kvctl("results", "--format=json"))["spans"]
        return Cost(
            tokens=context + scored,
            flops=sum(span_flops(case.model, context, scored)),
            reference_seconds=span["reference_seconds"],
            arm_seconds=span["seconds"],
            engine_bytes=span["peak_device_bytes"],
            resident_bytes=max(resident, resident_peak(worker), span["peak_host_bytes"]),
        )


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_cost(name: str, span: str, cost: Cost, limit_mib: int | None) -> None:
    print_row(
        name,
        span,
        f"{cost.reference_seconds:.1f}",
        f"{cost.arm_seconds:.1f}",
        f"{cost.flops / 1e12:.3g}",
        f"{cost.flops / cost.seconds / 1e9:.0f}",
        f"{cost.engine_bytes / MIB:,.0f}",
        f"{cost.resident_bytes / MIB:,.0f}",
        f"{limit_mib:,}" if limit_mib else "",
    )


def growth(name: str, short: Cost, long: Cost) -> str:
    return (
        f"`{name}`: {long.tokens / short.tokens:.1f} times the tokens are "
        f"{long.flops / short.flops:.1f} times the arithmetic, and take "
        f"{long.seconds / short.seconds:.1f} times the time, "
        f"{long.engine_bytes / short.engine_bytes:.1f} times the engine's memory and "
        f"{long.resident_bytes / short.resident_bytes:.1f} times the resident memory."
    )


def parse_arguments() -> tuple[dict[str, Case], argparse.Namespace]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all three")
    for flag, scale in (("replica", 8), ("full", 1)):
        meaning = f"the folder of make_replica.py --scale {scale} (default: %(default)s)"
        parser.add_argument(f"--{flag}", type=Path, default=TOOL_CACHE / flag, help=meaning)
    parser.add_argument("--text", type=Path, help="default: a passage of the tests, repeated")
    parser.add_argument("--shrink", type=int, default=1, help="divide the spans, for a quick try")
    options = parser.parse_args()
    cases = {
        "full": Case(options.full, "nf4", [(256, 64)], 3072),
        "study": Case(options.replica, "native", [(6_554, 410), (65_536, 4_096)], 1024),
        "tiny": Case(TINY, "native", [(25_804, 410), (258_048, 4_096)], None),
    }
    if options.shrink < 1:
        parser.error("--shrink must be at least 1")
    names = options.cases or list(cases)
    for name in names:
        if name not in cases:
            parser.error(f"there is no case {name}; choose from {', '.join(cases)}")
        if not (cases[name].model / "tokenizer.json").exists():
            parser.error(f"{name} needs a model in {cases[name].model}: see bench/make_replica.py")
    return {name: cases[name] for name in names}, options


def main() -> None:
    cases, options = parse_arguments()
    print_row(*COLUMNS)
    print("|---" * len(COLUMNS) + "|")
    growths, too_large = [], []
    for name, case in cases.items():
        costs = []
        for span in case.spans:
            context, scored = (max(1, tokens // options.shrink) for tokens in span)
            costs.append(measure(case, context, scored, options.text))
            print_cost(name, f"{context:,} + {scored:,}", costs[-1], case.limit_mib)
        if len(costs) > 1:
            growths.append(growth(name, costs[0], costs[-1]))
        if case.limit_mib and max(cost.resident_bytes for cost in costs) >= case.limit_mib * MIB:
            too_large.append(name)
    for line in growths:
        print(f"\n{line}")
    if too_large:
        sys.exit(f"Over the limit on resident memory: {', '.join(too_large)}")


if __name__ == "__main__":
    main()
