"""The kit for a card, as far as it goes without one."""

import subprocess
import sys
import unittest

from lab import BIN, DATA, LabTest

GOLDEN = DATA / "golden"
# Answers as a card would. The figures are staged.
STAND_IN = r"""#!/bin/bash
case "$*" in
  self-check*) printf 'operation\terror\tresult\tdevice\ncudnn\t0\tok\tcard\n' ;;
  run*grids*bf16*) sed '$d' "$(dirname "$2")/grids.expected.tsv" ;;
  run*probes) cat "${2%.toml}.probes.tsv" ;;
  run*) cat "${2%.toml}.expected.tsv" ;;
  *--profile) kill -SEGV $$ ;;
  bench*) printf 'arm\tseconds\tshare_of_cublas\tpeak_device_bytes\tlibrary_bytes\tdevice\n'
    printf '%s\t%s\t0.8\t2147483648\t268435456\tcard + cuDNN\n' plain4 1 v2 2 ;;
esac
"""


class KitTest(LabTest):
    def setUp(self):
        super().setUp()
        self.kit = self.folder / "the kit"
        install = ["cmake", "--install", BIN.parent, "--component", "kit", "--prefix", self.kit]
        subprocess.run(install, check=True, capture_output=True)

    def page(self):
        environment = {**self.environment, "KVLAB_PYTHON": "no-python"}
        done = subprocess.run(self.kit / "run", cwd=self.folder, env=environment)
        self.assertEqual(done.returncode, 1)
        return (self.folder / "card.md").read_text()

    def test_with_no_card_the_page_says_so_and_ends(self):
        page = self.page()
        self.assertIn("no CUDA device", page)
        self.assertNotIn("Benchmark", page)

    def test_a_step_that_fails_stops_no_other(self):
        (self.kit / "kvlab-standalone").write_text(STAND_IN)
        page = self.page()
        for text in (
            "| result | device |\n|---|---|---|---|\n| cudnn | 0 | ok | card |",
            "17 rows, expected 18",
            "grids, spans: 0 faults in 18 rows",
            "takes 1.50 s, at 0.80 of cuBLAS's rate (target 0.70), in 2.25 GiB",
            "## Benchmark with --kernels no-cudnn",
            "Not timed: no-python",
        ):
            self.assertIn(text, page)
        self.assertEqual(page.count("**Failed**"), 2)

    def test_its_check_has_the_bounds_of_check_py(self):
        for expected in (GOLDEN / "headroom.expected.tsv", GOLDEN / "headroom.probes.tsv"):
            header, *lines = expected.read_text().splitlines()
            keys = ("arm", "probe", "context", "span_end", "layer", "figure")
            for factor in (1, 1.0002, 1.003, 1.01, 1.03, 1.06, 1.1, 1.3, float("nan")):
                bent = [
                    "\t".join(
                        cell if name in keys else repr(float(cell) * factor)
                        for name, cell in zip(header.split("\t"), line.split("\t"), strict=True)
                    )
                    for line in lines
                ]
                got = self.write("got.tsv", "\n".join([header, *bent, ""]))
                for flag, variable in (([], "bf16="), (["--bf16"], "bf16=1")):
                    python, awk = (
                        subprocess.run([*command, expected, got], capture_output=True, text=True)
                        for command in (
                            [sys.executable, GOLDEN / "check.py", *flag],
                            ["awk", "-v", variable, "-f", self.kit / "check.awk"],
                        )
                    )
                    self.assertEqual(awk.stdout.splitlines()[-1], python.stdout.splitlines()[-1])
                    self.assertEqual(awk.returncode, python.returncode)


if __name__ == "__main__":
    unittest.main()
