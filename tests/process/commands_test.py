"""The commands that manage the queue, and the exit statuses that scripts rely on."""

import shutil
import tomllib
import unittest

from lab import DATA, SMALL, LabTest, figures, wait_for

EXPECTED = SMALL.with_name("expected.tsv")
BAR = '\n[[bar]]\nname = "as-good"\narms = ["{}"]\nkl_at_most = "{}"\nspans = 2\n'


class CommandsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()

    def states(self):
        return {row["id"]: row["state"] for row in self.table("list")}

    def test_each_command_has_its_own_options_and_the_shared_ones_go_on_either_side(self):
        listed = self.kvctl("--help").partition("\nCommands")[2].splitlines()[1:]
        names = [line.split()[0] for line in listed if line]
        self.assertLessEqual({"new", "run", "search", "backup"}, set(names))
        for name in names:
            self.assertIn(f"Usage: kvctl {name} ", self.kvctl(name, "--help"))
        self.assertIn("--attempts", self.refused("list", "--attempts"))
        self.assertIn("list", self.refused("lsit").partition(";")[2])
        server = ("--server", self.environment["KVLAB_SERVER"])
        self.kvctl("submit", SMALL)
        del self.environment["KVLAB_SERVER"]
        self.assertEqual(self.kvctl(*server, "id"), "1\n")
        self.assertEqual(self.kvctl("id", *server), "1\n")

    def test_cancel_stops_one_experiment_and_retry_resumes_it(self):
        first, second = (self.kvctl("submit", SMALL, "--fresh").strip() for _ in range(2))
        self.kvctl("cancel", status=2)  # It never guesses which one.
        self.kvctl("cancel", first)
        self.start_worker()
        self.kvctl("wait", second)
        self.assertEqual(self.states(), {first: "cancelled", second: "done"})
        self.kvctl("wait", first, status=1)
        self.assertEqual(self.table("results", first), [])

        self.kvctl("retry", first)
        self.assertEqual(self.kvctl("watch", first), "")
        self.assert_matches_oracle(self.kvctl("results", first, "--format", "tsv"), EXPECTED)

    def test_retry_succeeds_once_the_cause_is_mended(self):
        model = shutil.copytree(SMALL.with_name("model"), self.folder / "model")
        weights = (model / "model.safetensors").rename(self.folder / "elsewhere")
        self.start_worker()
        self.kvctl("run", SMALL, "--model", model, status=2)
        self.assertIn("model.safetensors", self.table("status")[0]["error"])

        weights.rename(model / "model.safetensors")
        self.kvctl("retry")
        self.kvctl("wait")
        self.assert_matches_oracle(self.kvctl("results", "--format", "tsv"), EXPECTED)

    def test_no_id_means_the_latest_and_a_name_its_latest_run(self):
        self.start_worker()
        old = self.run_tsv(SMALL, "--arms", "signed")
        new = self.run_tsv(SMALL, "--arms", "outliers")
        other = self.run_tsv(DATA / "qwen2/experiment.toml", "--arms", "signed")
        names = {row["id"]: row["name"] for row in self.table("list")}
        self.assertEqual(names, {"1": "smollm", "2": "smollm", "3": "qwen2"})
        for which, tsv in ((["1"], old), (["smollm"], new), ([], other)):
            self.assertEqual(self.kvctl("results", *which, "--format", "tsv"), tsv)
        self.kvctl("results", "4", status=2)

    def test_compare_pairs_arms_within_and_across_experiments(self):
        self.start_worker()
        self.kvctl("run", SMALL, "--arms", "signed,outliers")
        kl = {(row["arm"], row["span_end"]): row["mean_kl"] for row in self.table("results")}
        # In expected.tsv, "signed" has the lower KL in both spans.
        self.assertIn("beats outliers in 2 of 2", self.kvctl("compare", "signed", "outliers"))

        self.kvctl("run", SMALL, "--arms", "signed", "--fresh")
        self.assertEqual(
            [(row["kl_a"], row["kl_b"]) for row in self.table("compare", "1:outliers", "signed")],
            [(kl["outliers", end], kl[arm, end]) for arm, end in kl if arm == "signed"],
        )
        self.kvctl("compare", "outliers", "signed", status=2)
        self.kvctl("run", DATA / "qwen2/experiment.toml", "--arms", "signed")
        self.kvctl("compare", "smollm:signed", "qwen2:signed", status=2)

    def test_experiment_and_text_are_frozen_at_submit(self):
        text = shutil.copy(DATA / "golden/tiny-qwen35/text.txt", self.folder)
        contents = self.small_experiment_text()
        self.kvctl("submit", self.write("study.toml", contents), "--text", text)
        self.write("study.toml", "name = 'changed'")
        self.write("text.txt", "changed")

        self.assertEqual(tomllib.loads(self.kvctl("show")), tomllib.loads(contents))
        self.start_worker()
        self.kvctl("wait")
        self.assert_matches_oracle(self.kvctl("results", "--format", "tsv"), EXPECTED)

    def test_workers_are_listed_with_the_jobs_that_they_did(self):
        self.assertEqual(self.table("workers"), [])
        self.start_worker("left")
        self.start_worker("right")
        wait_for("both workers", lambda: len(self.table("workers")) == 2)
        tsv = self.run_tsv(SMALL)
        self.assert_matches_oracle(tsv, EXPECTED)

        workers = self.table("workers")
        self.assertEqual(
            {w["name"]: w["state"] for w in workers}, {"left": "idle", "right": "idle"}
        )
        # One more job prepared the experiment.
        self.assertEqual(sum(int(w["jobs_done"]) for w in workers), len(figures(tsv)) + 1)

    def test_only_check_turns_a_verdict_into_an_exit_status(self):
        self.start_worker()
        # In expected.tsv, "signed" has the lower KL in both spans.
        for arms, verdict, status in (
            (("signed", "outliers"), "PASS", 0),
            (("outliers", "signed"), "FAIL", 3),
        ):
            with self.subTest(verdict):
                study = self.write("bar.toml", self.small_experiment_text() + BAR.format(*arms))
                self.assertIn(verdict, self.kvctl("run", study, "--check", status=status))
                self.kvctl("results", "--check", status=status)
                bars = self.table("results", "--table", "bars")
                self.assertEqual([(b["bar"], b["verdict"]) for b in bars], [("as-good", verdict)])


if __name__ == "__main__":
    unittest.main()
