"""Stopping and draining workers, backups, and which rig may run which job."""

import os
import shutil
import signal
import stat
import subprocess
import unittest

from lab import GRIDS, SMALL, TEXT, LabTest, rows, wait_for

EXPECTED = SMALL.with_name("expected.tsv")
MODEL = SMALL.with_name("model")
# Enough short jobs that a worker can be caught in one.
MANY_SPANS = ("--ends", ",".join(str(end) for end in range(400, 3400, 150)))


class RigsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.server = self.start_server()

    def submit_long_job(self):
        """One arm that takes far longer than the test that uses it."""
        text = self.write("long.txt", TEXT.read_text("utf-8") * 20)
        spans = ("--context", 59000, "--scored", 1000, "--ends", 60000)
        self.kvctl("submit", GRIDS, "--arms", "plain4", "--text", text, *spans)

    def wait_for_job(self, index, state):
        wait_for(f"a {state} job", lambda: self.table("status")[index]["state"] == state)

    def wait_for_workers(self, count):
        wait_for("the workers", lambda: len(self.table("workers")) == count)

    def test_a_profile_follows_each_job_and_changes_no_figure(self):
        server = ("--server", self.environment["KVLAB_SERVER"])
        worker = self.start("kvlab-worker", *server, "--profile", stdout=subprocess.PIPE)
        self.assert_matches_oracle(self.run_tsv(SMALL), EXPECTED)
        worker.terminate()
        output, _ = self.finish(worker)
        self.assertEqual(output.count("\nall "), len(self.table("status")))
        self.assertRegex(output, r"\nAttend +\d+ +[\d.]+ +[\d.]+% +[\d.]+ +[\d.]+\n")

    def test_a_signal_hands_the_job_back_with_no_strike(self):
        self.submit_long_job()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGTERM):
            worker = self.start_worker()
            self.wait_for_job(1, "running")
            worker.send_signal(number)
            self.finish(worker)
            self.assertEqual(self.table("status")[1]["state"], "queued")
        self.assertEqual(self.table("status")[1]["attempts"], "3")

    def test_a_signal_ends_a_worker_that_is_stuck_in_a_step(self):
        model = shutil.copytree(MODEL, self.folder / "model")
        (model / "config.json").unlink()
        os.mkfifo(model / "config.json")
        self.kvctl("submit", SMALL, "--model", model)
        worker = self.start_worker()
        self.wait_for_job(0, "running")
        worker.terminate()
        self.finish(worker)
        self.assertEqual(self.table("status")[0]["state"], "queued")

    def test_a_signal_ends_an_idle_worker_with_or_without_a_coordinator(self):
        first, second = self.start_worker("first"), self.start_worker("second")
        self.wait_for_workers(2)
        first.terminate()
        self.assertNotIn("without waiting", self.finish(first)[1])
        self.server.kill()
        second.terminate()
        self.assertNotIn("without waiting", self.finish(second)[1])

    def test_cancel_frees_the_worker(self):
        self.submit_long_job()
        worker = self.start_worker()
        self.wait_for_job(1, "running")
        self.kvctl("cancel", "1")
        self.assert_matches_oracle(self.run_tsv(SMALL), EXPECTED)
        self.assertIn("no longer this worker's", worker.log.read_text())

    def test_a_drained_rig_finishes_its_job_and_leaves(self):
        self.kvctl("submit", SMALL, *MANY_SPANS)
        worker = self.start_worker()
        job = self.freeze_in_mid_job(worker)
        self.kvctl("drain", "no-such-rig", status=2)
        self.kvctl("drain", "rig")
        self.assertEqual(self.table("workers")[0]["state"], "draining")
        worker.send_signal(signal.SIGCONT)
        self.finish(worker)
        states = {row["id"]: row["state"] for row in self.table("status")}
        self.assertEqual(states[job], "done")
        self.assertEqual(set(states.values()), {"done", "queued"})

    def test_a_backup_serves_the_same_results_and_replaces_nothing(self):
        self.start_worker()
        tsv = self.run_tsv(SMALL)
        copy = self.folder / "copy.db"
        self.kvctl("backup", copy)
        self.assertEqual(stat.S_IMODE(copy.stat().st_mode), 0o600)
        taken = self.write("taken.db", "mine")
        self.kvctl("backup", taken, status=2)
        self.assertEqual(taken.read_text(), "mine")

        self.server.kill()
        self.server.wait()
        self.kvctl("backup", "failed.db", status=1)
        self.assertEqual(list(self.folder.glob("failed.db*")), [])

        for file in self.folder.glob("queue.db*"):
            if file.is_file():
                file.unlink()
        copy.rename(self.folder / "queue.db")
        self.start_server()
        self.assertEqual(self.kvctl("results", "--format", "tsv"), tsv)

    def test_priority_and_device_decide_what_runs(self):
        self.kvctl("submit", SMALL, "--device", "H100", "--priority", 9)
        self.kvctl("submit", SMALL, "--fresh", "--priority", -1)
        self.kvctl("submit", SMALL, "--fresh", "--device", "CPU")
        worker = self.start_worker()
        self.kvctl("wait", 2)
        log = worker.log.read_text()
        self.assertLess(log.rindex("experiment 3,"), log.index("experiment 2,"))
        self.assertNotIn("experiment 1,", log)
        self.assertIn("h100", self.table("status", 1)[0]["waiting_for"].lower())

    def start_worker_with_cache(self, name, model):
        """An offline worker whose Hub cache holds `model`, if any, as org/tiny."""
        self.environment["HF_HUB_CACHE"] = str(self.folder / name)
        if model:
            repo, commit = self.folder / name / "models--org--tiny", "1" * 40
            shutil.copytree(model, repo / "snapshots" / commit)
            (repo / "refs").mkdir()
            (repo / "refs/main").write_text(commit)
        return self.start_worker(name)

    def test_rigs_without_the_models_files_pass_its_jobs_on(self):
        study = (SMALL, "--model", "org/tiny")
        holder = self.start_worker_with_cache("holder", MODEL)
        self.wait_for_workers(1)
        other = shutil.copytree(MODEL, self.folder / "other")
        with (other / "config.json").open("a") as config:
            config.write("\n")
        self.kvctl("submit", *study, *MANY_SPANS)
        self.freeze_in_mid_job(holder)
        self.start_worker_with_cache("lacks", None)
        self.start_worker_with_cache("differs\x1b", other)

        def errors():
            found = {
                a["worker"]: a["error"] for a in self.table("status", "--attempts") if a["error"]
            }
            return found if len(found) == 2 else None

        declined = wait_for("both rigs to decline", errors)
        self.assertIn("HF_HUB_OFFLINE", declined["lacks"])
        self.assertIn("not those that", declined[r"differs\x1b"])
        holder.send_signal(signal.SIGCONT)
        self.kvctl("wait")
        self.assertEqual({row["worker"] for row in self.table("results")}, {"holder"})
        self.assertNotIn("\x1b", self.kvctl("status") + self.kvctl("workers"))

    def test_a_folder_that_no_rig_has_is_bad_input(self):
        self.start_worker()
        errors = self.refused("run", SMALL, "--model", "./absent")
        self.assertIn("is not a folder", errors)

    def test_a_worker_of_a_distant_coordinator_reads_only_under_its_roots(self):
        root, spare = self.folder / "models", self.folder / "spare"
        spare.mkdir()
        inside = shutil.copytree(MODEL, root / "inside")
        beside = shutil.copytree(MODEL, self.folder / "models-private")
        self.kvctl("submit", SMALL, "--model", root / "link")
        (root / "link").symlink_to(beside)  # Only now, since kvctl would resolve it.
        self.kvctl("submit", SMALL, "--model", beside)
        # The same coordinator, under an address that is not loopback.
        distant = self.environment["KVLAB_SERVER"].replace("127.0.0.1", "0.0.0.0")
        self.start("kvlab-worker", "--server", distant, "--model-root", spare, "--model-root", root)
        for experiment in (1, 2):
            errors = self.refused("wait", experiment)
            self.assertIn("--model-root", errors)
        self.assertEqual(len(rows(self.run_tsv(SMALL, "--model", inside))), 10)
        self.finish(self.start("kvlab-worker", "--model-root", "absent"), status=2)


if __name__ == "__main__":
    unittest.main()
