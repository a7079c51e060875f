#!/usr/bin/env python3
"""Times a six-span study on one one-thread worker, then on two. Run it on two idle cores.

The time runs from the submit to the results, with the workers already waiting.
"""

import argparse
import time

from programs import BIN, STUDY, Row, figures, temporary_lab, wait_for

SPANS = 6
SCORED = 600


def timed_study(workers: int, context: int) -> tuple[list[Row], float]:
    with temporary_lab() as lab:
        lab.start_server()
        for i in range(workers):
            lab.start("worker", BIN / "kvlab-worker", "--device=cpu", "--threads=1", f"--name=w{i}")
        wait_for("the workers", lambda: len(lab.table("workers")) == workers)

        # The spans overlap, but each is computed on its own.
        ends = ",".join(str(context + SCORED + 100 * i) for i in range(SPANS))
        text = lab.repeated_text(3 * (context + SCORED + 100 * SPANS))
        spans = (f"--context={context}", f"--scored={SCORED}", f"--ends={ends}")
        start = time.perf_counter()
        results = lab.table("run", STUDY, "--fresh", "--text", text, *spans)
        return results, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--context", type=int, default=4000, help="sets the length of the work")
    context = parser.parse_args().context
    alone, one = timed_study(1, context)
    print(f"one worker   {one:6.1f} s  {len(alone)} span-arms", flush=True)
    together, two = timed_study(2, context)
    print(f"two workers  {two:6.1f} s  {one / two:.2f} times as fast")
    if figures(alone) != figures(together):
        raise SystemExit("The figures differ.")


if __name__ == "__main__":
    main()
