"""A result is computed once, unless something that decides it differs or --fresh asks."""

import json
import shutil
import unittest

from lab import SMALL, LabTest, figures, rows


class ReuseTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.worker = self.start_worker()

    def run_reusing(self, *arguments):
        return self.kvctl("run", *arguments, "--format", "tsv")

    def reused(self, tsv):
        return {(row["arm"], row["reused"]) for row in rows(tsv)}

    def test_another_experiment_reuses_an_arm_under_any_name_and_fresh_does_not(self):
        first = self.run_reusing(SMALL, "--arms", "signed")
        self.assertEqual(self.reused(first), {("signed", "0")})

        text = self.small_experiment_text().replace('name = "signed"', 'name = "renamed"')
        study = (self.write("other.toml", text), "--arms", "renamed,outliers")
        second = self.run_reusing(*study)
        self.assertEqual(self.reused(second), {("renamed", "1"), ("outliers", "0")})
        self.assertEqual(figures(second)["renamed", "303"], figures(first)["signed", "303"])
        self.assertNotIn("arm renamed", self.worker.log.read_text())
        spans = json.loads(self.kvctl("results", "--format", "json"))["spans"]
        self.assertEqual(sum(span["reused"] for span in spans), 2)

        fresh = self.run_reusing(*study, "--fresh")
        self.assertEqual(self.reused(fresh), {("renamed", "0"), ("outliers", "0")})
        self.assertIn("arm renamed", self.worker.log.read_text())
        self.assertEqual(figures(fresh), figures(second))

    def test_a_copy_of_the_model_hits_and_one_changed_weight_misses(self):
        first = self.run_reusing(SMALL, "--arms", "signed")
        model = shutil.copytree(SMALL.with_name("model"), self.folder / "model")
        study = (SMALL, "--arms", "signed", "--model", model)
        self.assertEqual(self.reused(self.run_reusing(*study)), {("signed", "1")})

        file = model / "model.safetensors"
        data = bytearray(file.read_bytes())
        data[-1] ^= 0x80  # The sign of the last weight.
        file.write_bytes(data)
        changed = self.run_reusing(*study)
        self.assertEqual(self.reused(changed), {("signed", "0")})
        self.assertNotEqual(figures(changed), figures(first))

    def test_a_run_on_changed_model_files_is_not_called_a_repeat(self):
        model = shutil.copytree(SMALL.with_name("model"), self.folder / "model")
        self.kvctl("run", SMALL, "--arms", "signed", "--model", model)
        self.assertIn("Repeats: experiment 1", self.kvctl("run", 1))
        self.assertIn(
            "Repeats: experiment 1", self.kvctl("run", 1, "--model", SMALL.parent / "model")
        )

        file = model / "model.safetensors"
        data = bytearray(file.read_bytes())
        data[-1] ^= 0x80
        file.write_bytes(data)
        self.assertNotIn("Repeats", self.kvctl("plan", 1))
        for flags in ((), ("--ends", 303)):
            output = self.kvctl("run", 1, *flags)
            self.assertIn("not a repeat of experiment 1: the model's files differ", output)
            for text in (output, self.kvctl("show"), self.kvctl("report")):
                self.assertNotIn("Repeats", text)
        self.assertIsNone(json.loads(self.kvctl("results", "--format", "json"))["repeats"])
        self.assertIn("a repeat of", self.finish(self.start_kvctl("results", "--format", "tsv"))[1])
        self.assertIn("Repeats: experiment 4", self.kvctl("run", 4))

        more = self.write("more.toml", '[[arm]]\nname = "exact"\n')
        self.assertIn("files differ", self.kvctl("run", "--extend", 1, more))
        self.assertNotIn("files differ", self.kvctl("run", "--extend", 4, more))

    def test_a_bar_that_only_an_added_arm_meets_says_so_once_the_base_is_deleted(self):
        arm = '[[arm]]\nname = "v{0}"\nvalues = {{ grid = "signed", bits = {0} }}\n'
        bar = '[[bar]]\nname = "b"\nkl_at_most = "v4"\nvalue_bits_at_most = 9\nspans = 1\n'
        text = self.small_experiment_text().split("[[arm]]")[0] + arm.format(2) + arm.format(4)
        self.kvctl("run", self.write("base.toml", text + bar))
        self.kvctl("run", "--extend", 1, self.write("more.toml", arm.format(8)))
        before = self.kvctl("run", "--extend", 2, self.write("most.toml", arm.format(1)))
        self.assertIn("met only by arms added after the bar was set", before)
        self.kvctl("delete", 1, 2)
        self.assertEqual(self.kvctl("results"), before)


if __name__ == "__main__":
    unittest.main()
