"""With no coordinator named, kvctl starts one and a worker, which leave when idle."""

import unittest
from pathlib import Path

from lab import DATA, GRIDS, SMALL, LabTest, figures, wait_for


class LocalModeTest(LabTest):
    def test_plan_asks_the_local_worker_and_queues_nothing(self):
        self.assertRegex(self.kvctl("plan", SMALL), r"Jobs: 11 (?s:.*)full speed(?s:.*)Time: about")
        self.assertIn("| signed ", self.kvctl("plan", SMALL, "--format", "markdown"))
        data, notes = self.finish(self.start_kvctl("plan", SMALL, "--format", "csv"))
        self.assertEqual(len(data.splitlines()), 1 + 5)
        self.assertIn("Time: about", notes)
        self.assertEqual(self.table("list"), [])

    def test_golden_study_matches_the_oracle_and_outlives_the_daemons(self):
        run = self.start_kvctl("run", GRIDS, "--format", "tsv")
        wait_for("both daemons", lambda: len(self.daemons()) == 2 or run.poll())
        tsv, _ = self.finish(run)
        self.assert_matches_oracle(tsv, DATA / "golden/grids.expected.tsv")

        self.wait_until_daemons_leave()
        self.assertEqual(self.kvctl("results", "--format", "tsv"), tsv)

    def test_submitted_work_is_done_with_no_client_watching(self):
        self.assertEqual(self.kvctl("submit", SMALL), "1\n")
        self.wait_until_daemons_leave()
        tsv = self.kvctl("results", "--format", "tsv")
        self.assert_matches_oracle(tsv, SMALL.with_name("expected.tsv"))

    def test_simultaneous_first_commands_share_one_queue(self):
        runs = [self.start_kvctl("run", SMALL, "--fresh", "--format", "tsv") for _ in range(2)]
        first, second = (figures(self.finish(run)[0]) for run in runs)
        self.assertEqual(first, second)
        self.assertEqual([row["state"] for row in self.table("list")], ["done", "done"])

    def test_worker_is_replaced_when_its_settings_change_and_loses_no_job(self):
        self.environment["KVLAB_IDLE_SECONDS"] = "60"
        self.kvctl("submit", GRIDS)
        first = self.daemons()["worker"]
        self.environment["OLDPWD"] = "/of/no/concern"
        self.kvctl("submit", SMALL)
        self.assertEqual(self.daemons()["worker"], first)
        self.assertNotIn("draining", self.kvctl("workers"))

        self.environment["HF_TOKEN"] = "mistyped"
        self.kvctl("submit", SMALL)
        self.environment["HF_TOKEN"] = "corrected"
        self.run_tsv(SMALL)
        environment = Path(f"/proc/{self.daemons()['worker']}/environ").read_bytes()
        self.assertIn(b"HF_TOKEN=corrected\0", environment)
        self.kvctl("wait", 1)
        self.assertEqual({row["state"] for row in self.table("status", 1, "--attempts")}, {"done"})


if __name__ == "__main__":
    unittest.main()
