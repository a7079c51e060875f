"""A base class for tests that run kvctl, kvlab-server and kvlab-worker in a folder of their own."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
from programs import BIN, FIGURES, ROOT, rows, wait_for

DATA = ROOT / "tests/data"
GRIDS = DATA / "golden/grids.toml"
TEXT = DATA / "golden/tiny-qwen35/text.txt"
SMALL = DATA / "smollm/experiment.toml"
# Only a test that is already failing waits this long.
PATIENCE_SECONDS = 120


def figures(tsv):
    """What must not depend on how the work was done, as printed, by arm and span."""
    table = rows(tsv)
    by_job = {(row["arm"], row["span_end"]): [row[c] for c in FIGURES] for row in table}
    assert len(by_job) == len(table) > 0, f"rows are missing or repeated:\n{tsv}"
    return by_job


class LabTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="kvlab-")))
        self.home = self.folder / "home"
        self.environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("KVLAB_", "HF_"))},
            "KVLAB_HOME": str(self.home),
            "KVLAB_IDLE_SECONDS": "1",
            "KVLAB_PYTHON": os.environ.get("KVLAB_PYTHON", sys.executable),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_CACHE": str(self.folder / "hub"),
            # The bounds are for fp32, and tests that run side by side share the cores.
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "2",
            "OMP_WAIT_POLICY": "passive",
        }
        self.addCleanup(self.end_daemons)

    def daemons(self):
        """The ids of the live processes that kvctl started for this test, by role."""
        ours = f"KVLAB_HOME={self.home}\0".encode()
        alive = {}
        for file in self.home.glob("run/*.pid"):
            with contextlib.suppress(OSError, ValueError):
                pid = int(file.read_text())
                if ours in Path(f"/proc/{pid}/environ").read_bytes():
                    alive[file.stem] = pid
        return alive

    def end_daemons(self):
        for pid in self.daemons().values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.wait_until_daemons_leave()

    def wait_until_daemons_leave(self):
        wait_for("the daemons to leave", lambda: not self.daemons())

    def start(self, program, *arguments, stdout=None):
        """Starts a program that ends with the test. Its `log` is the file of its standard error."""
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            process = subprocess.Popen(
                [BIN / program, *map(str, arguments)],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
                text=True,
            )
        process.log = Path(log.name)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def start_server(self, *options, listen="127.0.0.1:0"):
        """Starts a coordinator, and points later commands at it."""
        database = self.folder / "queue.db"
        server = self.start("kvlab-server", "--listen", listen, "--db", database, *options)

        def listening():
            self.assertIsNone(server.poll(), server.log.read_text())
            return re.search(r"listening on (\S+)\n", server.log.read_text())

        self.environment["KVLAB_SERVER"] = wait_for("the coordinator", listening)[1]
        return server

    def start_worker(self, name="rig", *options):
        server = self.environment["KVLAB_SERVER"]
        return self.start(
            "kvlab-worker", "--server", server, "--name", name, "--threads", 2, *options
        )

    def start_kvctl(self, *arguments):
        return self.start("kvctl", *arguments, stdout=subprocess.PIPE)

    def finish(self, process, status=0):
        """Waits for it to exit with `status`. Returns its standard output and standard error."""
        try:
            output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.fail(f"{process.args} did not end:\n{process.log.read_text()}")
        errors = process.log.read_text()
        self.assertEqual(process.returncode, status, f"{process.args}\n{errors}")
        return output, errors

    def kvctl(self, *arguments, status=0):
        return self.finish(self.start_kvctl(*arguments), status)[0]

    def refused(self, *arguments):
        """What kvctl says as it exits with 2."""
        return self.finish(self.start_kvctl(*arguments), 2)[1]

    def table(self, *arguments, status=0):
        return rows(self.kvctl(*arguments, "--format", "tsv", status=status))

    def run_tsv(self, experiment, *overrides):
        """Computes every figure anew, so that no test is satisfied by an earlier result."""
        return self.kvctl("run", experiment, *overrides, "--fresh", "--format", "tsv")

    def freeze_in_mid_job(self, worker):
        """Runs it in slices until it has done an arm and holds another. Returns that job's id."""

        def running_arm():
            jobs = self.table("status")[1:]  # The first job prepares the others.
            states = [job["state"] for job in jobs]
            self.assertNotEqual(set(states), {"done"}, "the worker was never caught in a job")
            # A job on its second attempt is spared, so that none is set aside as poison.
            running = [j["id"] for j in jobs if (j["state"], j["attempts"]) == ("running", "1")]
            return running[0] if running and "done" in states else None

        def caught():
            worker.send_signal(signal.SIGCONT)
            time.sleep(0.02)
            worker.send_signal(signal.SIGSTOP)
            # A second look, since its result may have been on the way during the first.
            job = running_arm()
            return job if job and job == running_arm() else None

        wait_for("the worker to start", lambda: "] worker " in worker.log.read_text())
        return wait_for("the worker to be in mid-job", caught)

    def assert_matches_oracle(self, tsv, expected):
        command = [sys.executable, DATA / "golden/check.py", expected]
        check = subprocess.run(command, input=tsv, capture_output=True, text=True)
        self.assertEqual(check.returncode, 0, check.stdout + check.stderr)

    def write(self, name, data):
        path = self.folder / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    def small_experiment_text(self):
        """SMALL with absolute paths, for writing a variant of it elsewhere."""
        return re.sub(
            r'^source = "(.*)"$',
            lambda match: f"source = '{(SMALL.parent / match[1]).resolve()}'",
            SMALL.read_text(),
            flags=re.MULTILINE,
        )
