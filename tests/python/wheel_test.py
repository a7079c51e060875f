"""The wheel is small, and needs nothing of the machine but glibc."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

from lab import BIN, LabTest

import kvlab

PACKAGE = Path(kvlab.__file__).parent
GLIBC = re.compile(r"lib(anl|c|dl|m|pthread|resolv|rt|util)\.so\.\d")


class WheelTest(LabTest):
    def python(self, program, *folders):
        path = os.pathsep.join([os.environ["PYTHONPATH"], *map(str, folders)])
        environment = {**self.environment, "PYTHONPATH": path, "LD_LIBRARY_PATH": "/mine"}
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)

    def test_it_is_under_60_mb(self):
        (wheel,) = BIN.parents[1].glob("kvlab-*.whl")
        self.assertLess(wheel.stat().st_size, 60e6)

    def test_each_library_but_glibc_comes_from_it_whatever_the_loaders_path(self):
        decoy = self.write("libstdc++.so.6", "a cluster's module")
        for program in ("kvctl", "kvlab-server", "kvlab-worker"):
            listing = subprocess.check_output(
                ["ldd", PACKAGE / "bin" / program],
                env={**os.environ, "LD_LIBRARY_PATH": str(decoy.parent)},
                text=True,
            )
            found = dict(re.findall(r"(\S+) => (\S+)", listing))
            self.assertIn("libstdc++.so.6", found)
            for name, file in found.items():
                if not GLIBC.fullmatch(name):
                    self.assertEqual(Path(file).resolve(), PACKAGE / "lib" / name)

    def test_its_commands_start_without_numpy_or_pandas(self):
        self.assertRegex(self.kvctl("--version"), r"kvctl \d")
        loaded = self.python("import kvlab._programs, sys; print(*sys.modules)").split()
        self.assertFalse({"numpy", "pandas"} & set(loaded))

    def test_its_programs_are_shown_nvidias_wheels(self):
        folders = [self.folder / "nvidia" / name / "lib" for name in ("cu13", "cudnn")]
        for folder in folders:
            folder.mkdir(parents=True)
        program = "import kvlab._programs as p; print(p.environment()['LD_LIBRARY_PATH'], end='')"
        self.assertEqual(self.python(program), "/mine")
        self.assertEqual(self.python(program, self.folder), f"{folders[0]}:{folders[1]}:/mine")

    def test_it_does_not_hide_the_package_that_protoc_generates(self):
        (self.folder / "kvlab/v1").mkdir(parents=True)
        self.write("kvlab/v1/service_pb2.py", "print('generated')")
        self.assertEqual(self.python("import kvlab.v1.service_pb2", self.folder), "generated\n")


if __name__ == "__main__":
    unittest.main()
