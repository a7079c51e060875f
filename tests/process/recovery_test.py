"""A run that loses its worker or its coordinator ends with the figures of an undisturbed one."""

import signal
import unittest

from lab import GRIDS, LabTest, figures, rows, wait_for

LEASE = ("--lease-seconds", 3)
STUDY = (GRIDS, "--arms", "plain4,plain3,v2,v2-outliers")


class RecoveryTest(LabTest):
    def test_job_of_a_killed_worker_runs_again(self):
        self.start_server(*LEASE)
        self.kvctl("submit", *STUDY)
        doomed = self.start_worker("doomed")
        lost = self.freeze_in_mid_job(doomed)
        doomed.kill()
        self.start_worker("heir")
        self.kvctl("wait")

        job = next(job for job in self.table("status") if job["id"] == lost)
        self.assertEqual((job["state"], job["worker"]), ("done", "heir"))
        self.assertGreaterEqual(int(job["attempts"]), 2)
        disturbed = self.kvctl("results", "--format", "tsv")
        self.assertEqual({row["worker"] for row in rows(disturbed)}, {"doomed", "heir"})
        self.assertEqual(figures(disturbed), figures(self.run_tsv(*STUDY)))

    def test_worker_and_client_ride_out_a_killed_coordinator(self):
        address = f"unix:{self.folder}/queue.sock"
        server = self.start_server(*LEASE, listen=address)
        run = self.start_kvctl("run", *STUDY, "--format", "tsv")
        wait_for("the submission", lambda: self.table("list"))
        worker = self.start_worker()
        self.freeze_in_mid_job(worker)
        done_before = self.table("results")

        server.kill()
        server.wait()
        worker.send_signal(signal.SIGCONT)
        wait_for("kvctl to miss the coordinator", lambda: "unreachable" in run.log.read_text())
        self.start_server(*LEASE, listen=address)
        disturbed, _ = self.finish(run)

        # The rows include each job's seconds, so these jobs were not run again.
        for row in done_before:
            self.assertIn(row, rows(disturbed))
        self.assertEqual(figures(disturbed), figures(self.run_tsv(*STUDY)))

    def test_kills_pauses_and_restarts_lose_and_double_nothing(self):
        address = f"unix:{self.folder}/queue.sock"
        server = self.start_server(*LEASE, listen=address)
        study = (GRIDS, "--context", 300, "--scored", 200, "--ends", "600,1200,1800")
        self.kvctl("submit", *study)
        worker = None
        for fault in ("restart", "pause", "kill", "restart", "kill"):
            worker = worker or self.start_worker()
            job = self.freeze_in_mid_job(worker)
            if fault == "kill":
                worker.kill()
                worker = None
                self.wait_until_lost(job)
                continue
            if fault == "pause":
                self.wait_until_lost(job)
            else:
                server.kill()
                server.wait()
                server = self.start_server(*LEASE, listen=address)
            worker.send_signal(signal.SIGCONT)
        self.start_worker("second")
        self.start_worker("third")
        self.kvctl("wait")

        attempts = self.table("status", "--attempts")
        done = [attempt["id"] for attempt in attempts if attempt["state"] == "done"]
        self.assertEqual(done, [job["id"] for job in self.table("status")])
        self.assertGreaterEqual([attempt["state"] for attempt in attempts].count("lost"), 3)
        disturbed = self.kvctl("results", "--format", "tsv")
        self.assertEqual(figures(disturbed), figures(self.run_tsv(*study)))

    def wait_until_lost(self, job):
        def state():
            return next(row["state"] for row in self.table("status") if row["id"] == job)

        wait_for("the lease to end", lambda: state() != "running")


if __name__ == "__main__":
    unittest.main()
