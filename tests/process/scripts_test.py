"""Script quantizers, from an experiment file to its figures."""

import shutil
import unittest

from lab import DATA, ROOT, LabTest, figures, rows, wait_for

MODEL = DATA / "golden/tiny-qwen35"
HEAD = f"""
name = "scripts"
model = {{ source = '{MODEL}' }}
text = {{ source = '{MODEL / "text.txt"}' }}
calibration = {{ source = '{MODEL / "calibration.txt"}', tokens = 128 }}
spans = {{ context = 100, scored = 60, ends = [400] }}
"""
LATE = """
def quantize(x, info):
    cheats = (info.layer, info.side) == (info.options["layer"], info.options["side"])
    step = abs(x).max(axis=None if cheats else 2, keepdims=True) / 7
    return (x / step).round() * step, 4
"""


def built_in(bits, more=""):
    return f'{{ grid = "signed", bits = {bits}, group = 48{more} }}'


def script(bits, more=""):
    return f'{{ script = "signed_grid.py", options = {{ bits = {bits}, group = 48 }}{more} }}'


class ScriptsTest(LabTest):
    def setUp(self):
        super().setUp()
        shutil.copy(ROOT / "examples/signed_grid.py", self.folder)
        self.start_server()

    def experiment(self, **values):
        arms = "".join(f'[[arm]]\nname = "{name}"\nvalues = {v}\n' for name, v in values.items())
        return self.write("study.toml", HEAD + arms)

    def states(self):
        arms = [job for job in self.table("status") if job["job"].startswith("arm ")]
        return {job["job"].split()[1]: job["state"] for job in arms}

    def test_the_examples_run_and_the_grid_equals_the_built_in_one(self):
        self.start_worker()
        spans = ("--context", 200, "--scored", 100)
        tsv = self.run_tsv(ROOT / "examples/scripts.toml", "--model", MODEL, *spans)
        found = figures(tsv)
        for end in ("2000", "3000"):
            self.assertEqual(found["script-4", end], found["built-in-4", end])
            _, bits, kl, *_ = map(float, found["feedback-v2", end])
            self.assertAlmostEqual(bits, (299 * 2 + 16) / 300, places=3)
            self.assertLess(float(found["built-in-4", end][2]), kl)
        self.assertNotIn("ahead", self.kvctl("results"))

    def test_a_script_combines_with_keep_as_a_built_in_grid_does(self):
        self.start_worker()
        arms = {}
        for name, low, high in (("a", built_in, built_in), ("b", script, built_in),
                                ("c", built_in, script), ("d", script, script)):  # fmt: skip
            for demote in ("original", "stored"):
                keep = f'as = {high(4)}, recent = 16, sinks = 2, demote = "{demote}"'
                arms[f"{name}-{demote}"] = low(2, f", keep = {{ {keep} }}")
        found = figures(self.run_tsv(self.experiment(**arms)))
        self.assertNotEqual(found["a-original", "400"], found["a-stored", "400"])
        for name in arms:
            self.assertEqual(found[name, "400"], found["a" + name[1:], "400"], name)

    def test_a_script_that_looks_ahead_is_marked(self):
        self.start_worker()
        self.write("mean.py", "def quantize(x, info): return x * 0 + x.mean(axis=1)[:, None], 1")
        self.assertIn("ahead", self.kvctl("run", self.experiment(mean='{ script = "mean.py" }')))

    def test_looking_ahead_is_marked_in_any_layer_side_or_copy(self):
        self.start_worker()
        self.write("late.py", LATE)
        late = '{{ script = "late.py", options = {{ layer = {}, side = "{}" }} }}'.format
        keep = f", keep = {{ recent = 9, as = {late(1, 'values')} }}"
        arms = {
            "honest": f"preset = {late(9, 'keys')}",
            "keys": f"preset = {late(1, 'keys')}",
            "values": f"preset = {late(1, 'values')}",
            "high": f"values = {built_in(2, keep)}",
        }
        text = HEAD + "".join(f'[[arm]]\nname = "{name}"\n{x}\n' for name, x in arms.items())
        found = self.table("run", self.write("study.toml", text), "--model", DATA / "smollm/model")
        self.assertEqual([row["looks_ahead"] for row in found], ["0", "1", "1", "1"])

    def test_a_fault_fails_its_arm_alone_and_status_has_the_traceback(self):
        self.start_worker()
        self.write("late.py", "def quantize(x, info):\n    return x[9], 1\n")
        self.write("early.py", "def fit(x, info):\n    return 1 / 0\nquantize = fit\n")
        study = self.experiment(
            late='{ script = "late.py" }', early='{ script = "early.py" }', good=script(4)
        )
        self.kvctl("submit", study)
        expected = {"late": "failed", "early": "failed", "good": "done"}
        wait_for("the jobs to end", lambda: set(self.states().values()) == {"failed", "done"})
        self.assertEqual(self.states(), expected)
        status = self.kvctl("status")
        for text in ('File "late.py", line 2', "return x[9], 1", "fit raised", "return 1 / 0"):
            self.assertIn(text, status)

    def test_only_an_unedited_script_is_reused(self):
        self.start_worker()
        study = self.experiment(grid=script(4))

        def reused():
            return [row["reused"] for row in rows(self.kvctl("run", study, "--format", "tsv"))]

        self.assertEqual([reused(), reused()], [["0"], ["1"]])
        file = self.folder / "signed_grid.py"
        file.write_text(file.read_text().replace("np.rint", "np.floor"))
        self.assertEqual(reused(), ["0"])

    def test_a_worker_without_python_does_the_rest(self):
        worker = self.start_worker("bare", "--python", self.folder / "no-python")
        self.kvctl("submit", self.experiment(grid=script(4), plain=built_in(4)))
        wait_for("the built-in arm", lambda: self.states().get("plain") == "done")
        wait_for("the refusal", lambda: "KVLAB_PYTHON" in worker.log.read_text())
        self.assertNotEqual(self.states()["grid"], "done")
        self.assertIsNone(worker.poll())


if __name__ == "__main__":
    unittest.main()
