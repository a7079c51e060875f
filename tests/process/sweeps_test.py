"""`kvctl new`, sweeps, layer rules and --extend, from files to results."""

import os
import re
import unittest

from lab import SMALL, TEXT, LabTest, figures, rows

MODEL = SMALL.with_name("model")
HYBRID = TEXT.parent
SPANS = ("--context", 40, "--scored", 24, "--ends", 600)
STUDY = f"""name = "study"
model.source = '{MODEL}'
text.source = "text.txt"
calibration = {{ source = "text.txt", tokens = 128 }}
spans = {{ context = 40, scored = 24, ends = [600] }}
quantizer.fitted = {{ grid = "signed", bits = 3, gain = "variance" }}
[[arm]]
name = "v"
values = {{ like = "fitted", bits = [2, 4] }}
[[arm]]
name = "one"
layers = [{{ at = "each", values = "fitted" }}]
"""


class SweepsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.environment["KVLAB_PYTHON"] = os.environ.get("KVLAB_PYTHON", "python3")
        self.start_server()
        self.start_worker("rig", "--allow-scripts")

    def run_table(self, *arguments):
        return self.kvctl("run", *arguments, "--format", "tsv")

    def computed(self, tsv):
        return [row["arm"] for row in rows(tsv) if row["reused"] == "0"]

    def test_new_writes_files_that_run_and_replaces_none(self):
        self.kvctl("new", "my-idea")
        study = self.folder / "my-idea.toml"
        sweep = r'^# (\[\[arm\]\]|name = "sweep"|values = )'
        study.write_text(re.sub(sweep, r"\1", study.read_text(), flags=re.MULTILINE))
        self.kvctl("new", "my-idea", status=2)
        self.kvctl("new", "12", status=2)
        table = rows(self.run_table(study, "--model", HYBRID, "--text", TEXT, *SPANS))
        kl = {row["arm"]: float(row["mean_kl"]) for row in table}
        self.assertEqual(len(kl), 6)
        self.assertTrue(0 < kl["idea"] < kl["sweep-bits3-group32"] < kl["sweep-bits2-group32"], kl)

    def test_layers_runs_on_the_layers_that_have_a_cache(self):
        overrides = ("--model", HYBRID, "--weights", "native", "--text", TEXT, *SPANS)
        table = rows(self.run_table("layers", *overrides, "--arms", "values,all-values"))
        whole, *single = table
        self.assertEqual(whole["arm"], "all-values")
        saved = sum(16 - float(row["value_bits"]) for row in single)
        self.assertAlmostEqual(saved, 16 - float(whole["value_bits"]), places=3)
        for row in single:
            self.assertRegex(row["arm"], r"^values-layer\d+$")
            self.assertGreater(float(row["mean_kl"]), 0)

    def test_an_extension_computes_only_what_it_adds(self):
        text = self.write("text.txt", TEXT.read_bytes())
        first = self.run_table(self.write("study.toml", STUDY))
        text.unlink()
        more = self.write("more.toml", 'arm = [{ name = "k", keys = "fitted" }]')
        second = self.run_table("--extend", 1, more)
        self.assertEqual(self.computed(second), ["k"])
        self.assertLess(figures(first).items(), figures(second).items())
        wider = self.write("study.toml", STUDY.replace("[2, 4]", "[2, 4, 5]"))
        self.assertEqual(self.computed(self.run_table("--extend", "study", wider)), ["v-bits5"])
        self.kvctl("submit", "--extend", 1, more, "--smoke", status=2)


if __name__ == "__main__":
    unittest.main()
