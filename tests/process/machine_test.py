"""Trouble that belongs to one machine: its limits, its Python, its disk."""

import resource
import shutil
import subprocess
import sys
import unittest

from lab import BIN, DATA, ROOT, SMALL, LabTest, rows, wait_for

DATABASE = DATA / "releases/0.1.0/kvlab.db"
SCRIPT_ARMS = """
[[arm]]
name = "needy"
values = { script = "needy.py" }
[[arm]]
name = "modest"
values = { script = "modest.py" }
"""


class MachineTest(LabTest):
    def script_study(self, first_line):
        self.write("modest.py", "def quantize(x, info): return x, 16")
        self.write("needy.py", f"import os\n{first_line}\ndef quantize(x, info): return x, 16")
        study = self.write("study.toml", self.small_experiment_text() + SCRIPT_ARMS)
        return study, "--arms", "needy,modest", "--ends", 303

    def test_a_script_that_one_rig_cannot_run_goes_to_another(self):
        self.start_server()
        self.start_worker("poor")
        self.environment["RICH"] = "1"
        self.start_worker("rich")
        wait_for("both workers", lambda: len(self.table("workers")) == 2)
        for trouble in ("import absent", "bytearray(1 << 50)", "os.kill(os.getpid(), 9)"):
            study = self.script_study(f"if 'RICH' not in os.environ: {trouble}")
            table = rows(self.run_tsv(*study[:-1], "303,500,700,900"))
            self.assertEqual({row["worker"] for row in table if row["arm"] == "needy"}, {"rich"})

    def test_a_module_that_no_rig_has_fails_only_its_arm(self):
        self.start_server()
        self.start_worker()
        command = self.start_kvctl("run", *self.script_study("import absent"), "--format", "tsv")
        table, log = self.finish(command, 2)
        self.assertEqual([row["arm"] for row in rows(table)], ["modest"])
        self.assertIn("No module named 'absent'", log)
        self.assertIn("Traceback", self.kvctl("status"))

    def test_a_file_size_limit_is_a_full_disk(self):
        server = self.start_server()
        _, most = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4096, most))
        _, log = self.finish(self.start_kvctl("submit", SMALL), 1)
        self.assertIn("cannot write to the database", log)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (most, most))
        self.kvctl("submit", SMALL)
        limited = ["prlimit", "--fsize=1000", BIN / "kvctl", "backup", self.folder / "copy.db"]
        backup = subprocess.run(limited, env=self.environment, capture_output=True, text=True)
        self.assertEqual(backup.returncode, 1)
        self.assertIn("File too large", backup.stderr)

    def test_a_cut_off_database_is_refused_and_left_as_it_is(self):
        whole = DATABASE.read_bytes()
        for size in (1, 60, 4096, len(whole) - 4096, len(whole) - 1):
            file = self.write("cut.db", whole[:size])
            flags = ("--db", file, "--listen", "127.0.0.1:0", "--exit-when-idle", 1)
            _, log = self.finish(self.start("kvlab-server", *flags), 2)
            self.assertIn(f"cut.db is cut off after {size} bytes", log)
            self.assertEqual(file.read_bytes(), whole[:size])

    def test_a_cut_off_database_is_refused_beside_its_log_too(self):
        file = self.folder / "queue.db"
        shutil.copy(DATABASE, file)
        server = self.start_server()
        server.kill()
        server.wait()
        cut = self.write(file.name, file.read_bytes()[: 20 * 4096]).read_bytes()
        flags = ("--db", file, "--listen", "127.0.0.1:0", "--exit-when-idle", 1)
        self.assertIn("is cut off", self.finish(self.start("kvlab-server", *flags), 2)[1])
        self.assertEqual(file.read_bytes(), cut)

    def test_idle_threads_spin_only_briefly_unless_the_user_says_otherwise(self):
        self.environment["OMP_DISPLAY_ENV"] = "verbose"
        for policy, spins in (("passive", 0), (None, 1000)):
            if policy is None:
                del self.environment["OMP_WAIT_POLICY"]
            _, log = self.finish(self.start("kvlab-worker", "--version", stdout=subprocess.PIPE))
            self.assertEqual(log.count("GOMP_SPINCOUNT"), 1)
            self.assertIn(f"GOMP_SPINCOUNT = '{spins}'", log)

    def test_tests_are_skipped_with_a_reason_if_python_lacks_a_module(self):
        for modules, status, said in (
            ("numpy", 0, "ran"),
            ("numpy,absent", 77, "lacks numpy,absent"),
        ):
            done = subprocess.run(
                [ROOT / "tests/with-python", modules, "-c", "print('ran')"],
                env=self.environment | {"KVLAB_PYTHON": sys.executable},
                capture_output=True,
                text=True,
            )
            self.assertEqual(done.returncode, status)
            self.assertIn(said, done.stdout)


if __name__ == "__main__":
    unittest.main()
