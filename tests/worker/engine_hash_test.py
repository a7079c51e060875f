"""The engine's hash follows the sources that can change a figure, and nothing else."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class EngineHashTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="kvlab-")))
        self.copy = self.folder / "another [checkout]"
        for part in ("cmake", "common", "engine", "proto", "worker"):
            shutil.copytree(ROOT / part, self.copy / part)

    def hash(self, root):
        output = self.folder / "hash.cc"
        command = [os.environ.get("CMAKE", "cmake"), f"-DROOT={root}", f"-DOUTPUT={output}"]
        subprocess.run([*command, "-P", ROOT / "cmake/engine_hash.cmake"], check=True)
        return output.read_text()

    def hash_after_adding_to(self, name):
        with (self.copy / name).open("a") as file:
            file.write("\n")
        return self.hash(self.copy)

    def test_the_checkouts_path_and_the_plumbing_do_not_count(self):
        original = self.hash(ROOT)
        for name in ("worker/loop/job_loop.cc", "common/job/status.h", "engine/quant/.half.h.swp"):
            self.assertEqual(self.hash_after_adding_to(name), original, name)

    def test_each_part_of_the_engine_counts_and_so_does_a_new_file(self):
        seen = {self.hash(self.copy)}
        for name in (
            "engine/quant/grids/signed.h",
            "engine/quant/grids/new.h",
            "engine/backend/cuda/rope.cu",
            "engine/backend/cuda/CMakeLists.txt",
            "engine/model/decoder.cc",
            "engine/eval/scoring.cc",
            "engine/checkpoint/nf4.cc",
            "common/quantizer/window.h",
            "common/wire/convert.cc",
            "cmake/toolchain.cmake",
        ):
            changed = self.hash_after_adding_to(name)
            self.assertNotIn(changed, seen, name)
            seen.add(changed)


if __name__ == "__main__":
    unittest.main()
