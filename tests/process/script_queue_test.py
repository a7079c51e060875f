"""What the queue and the results make of scripts and layer rules."""

import json
import tomllib
import unittest

from lab import LabTest, rows

CENTRED = "def quantize(x, info):\n    return x - x.mean(axis=1, keepdims=True), 3\n"
BROKEN = "def quantize(x, info):\n    raise ValueError('no such idea')\n"


class ScriptQueueTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()

    def study(self, arms, **scripts):
        """Two spans, the arm "plain", and an arm for each script."""
        text = self.small_experiment_text().split("[[arm]]")[0]
        text += '[[arm]]\nname = "plain"\nvalues = { grid = "signed", bits = 4 }\n' + arms
        for name, source in scripts.items():
            self.write(f"{name}.py", source)
            text += f'[[arm]]\nname = "{name}"\nvalues = {{ script = "{name}.py" }}\n'
        return self.write("study.toml", text)

    def test_a_traceback_is_shown_once_and_looking_ahead_is_marked(self):
        self.start_worker()
        run = self.start_kvctl("run", self.study("", broken=BROKEN, centred=CENTRED))
        table, errors = self.finish(run, status=2)
        self.assertIn("`kvctl status 1` shows the traceback", errors)
        self.assertIn("centred ^", table)
        self.assertEqual(self.kvctl("status").count("raise ValueError"), 1)
        jobs = json.loads(self.kvctl("status", "--format", "json"))
        self.assertEqual(sum("raise ValueError" in job["detail"] for job in jobs), 2)
        self.assertIn("Looks ahead", self.kvctl("compare", "centred", "plain"))
        shown = self.kvctl("show")
        self.assertIn("#     raise ValueError('no such idea')", shown)
        self.assertEqual(len(tomllib.loads(shown)["arm"]), 3)

    def test_a_worker_without_python_runs_the_other_arms(self):
        self.start_worker("bare", "--python", self.folder / "absent")
        study = self.study("", centred=CENTRED)
        tsv, errors = self.finish(self.start_kvctl("run", study, "--format", "tsv"), status=1)
        self.assertEqual([row["arm"] for row in rows(tsv)], ["plain", "plain"])
        self.assertIn("scripts need Python", errors)
        failed = [job["error"] for job in self.table("status") if job["state"] == "failed"]
        self.assertEqual(["scripts need Python" in error for error in failed], [True, True])

    def test_a_fit_that_no_worker_can_run_fails_its_arm_alone(self):
        self.start_worker("bare", "--python", self.folder / "absent")
        text = self.write("other.txt", " ".join(f"word {i}" for i in range(200)))
        calibration = f'[calibration]\nsource = "{text}"\ntokens = 64\n'
        study = self.study(calibration, fitted=CENTRED + "def fit(x, info):\n    return {}\n")
        tsv, errors = self.finish(self.start_kvctl("run", study, "--format", "tsv"), status=1)
        self.assertEqual([row["arm"] for row in rows(tsv)], ["plain", "plain"])
        self.assertIn("scripts need Python", errors)

    def test_an_arm_for_each_layer_is_queued_once_the_model_is_known(self):
        self.start_worker()
        rule = '[[arm.layers]]\nat = "each"\nvalues = { grid = "signed", bits = 2 }\n'
        arms = {row["arm"] for row in rows(self.run_tsv(self.study(rule)))}
        report = json.loads(self.kvctl("results", "--format", "json"))
        layers = [layer["layer"] for layer in report["spans"][0]["layers"]]
        self.assertGreater(len(layers), 1)
        self.assertEqual(arms, {f"plain-layer{layer}" for layer in layers})


if __name__ == "__main__":
    unittest.main()
