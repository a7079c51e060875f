"""A run that loses its worker or its coordinator ends with the figures of an undisturbed one."""

import signal
import time
import unittest

from lab import GRIDS, LabTest, figures, rows, wait_for

LEASE = ("--lease-seconds", 3)
STUDY = (GRIDS, "--arms", "plain4,plain3,v2,v2-outliers")


class RecoveryTest(LabTest):
    def freeze_in_mid_job(self, worker):
        """Runs it in slices until it has done an arm and holds another. Returns that job's id."""

        def running_arm():
            jobs = self.table("status")[1:]  # The first job prepares the others.
            states = [job["state"] for job in jobs]
            self.assertNotEqual(set(states), {"done"}, "the worker was never caught in a job")
            if "done" in states and "running" in states:
                return jobs[states.index("running")]["id"]
            return None

        def caught():
            worker.send_signal(signal.SIGCONT)
            time.sleep(0.02)
            worker.send_signal(signal.SIGSTOP)
            # A second look, since its result may have been on the way during the first.
            job = running_arm()
            return job if job and job == running_arm() else None

        return wait_for("the worker to be in mid-job", caught)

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
        wait_for("kvctl to miss the coordinator", lambda: "is away" in run.log.read_text())
        self.start_server(*LEASE, listen=address)
        disturbed, _ = self.finish(run)

        # The rows include each job's seconds, so these jobs were not run again.
        for row in done_before:
            self.assertIn(row, rows(disturbed))
        self.assertEqual(figures(disturbed), figures(self.run_tsv(*STUDY)))


if __name__ == "__main__":
    unittest.main()
