"""`reading_bits` is the most that a cache ever holds, and a plan never promises less than a run."""

import json
import random
import shutil
import unittest

from lab import DATA, TEXT, LabTest

SMOLLM = DATA / "smollm/model"
HALF = 'evict = { method = "knorm", ratio = 0.5 }\n'


def drawn_arm(draw):
    """Its TOML, and whether a plan can know which tokens it holds."""
    attended = draw.choice([0, 0, 0.25])
    text = ""
    for side in ("keys", "values"):
        keep = f"recent = {draw.choice([0, 9, 70])}, sinks = {draw.choice([0, 6])}"
        keep += f", block = {draw.choice([8, 16, 48])}" * (draw.random() < 0.6)
        keep += ', as = { grid = "signed", bits = 3 }' * (draw.random() < 0.4)
        keep += f", attended = {attended}" * (side == "values" and attended > 0)
        grid = f'grid = "signed", bits = {draw.choice([2, 4])}'
        grid += ', axis = "channel", group = 8' * (draw.random() < 0.3)
        text += f"{side} = {{ {grid}, keep = {{ {keep} }} }}\n"
    method = draw.choice([None, "streaming_llm", "streaming_llm", "knorm", "pyramidkv"])
    if method:
        text += "[[arm.layers]]\nat = -1\n" * (draw.random() < 0.3)
        ratio = draw.choice([0.05, 0.5, 0.9, 0.99])
        adaptive = draw.choice(["true", "false"])
        text += f'evict = {{ method = "{method}", ratio = {ratio}, adaptive = {adaptive} }}\n'
    return text, not attended and method in (None, "streaming_llm")


class ReadingBitsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def study(self, arms, more="", context=200, scored=50, model=SMOLLM):
        text = f"name = 'bits'\nmodel.source = '{model}'\ntext.source = '{TEXT}'\n"
        text += f"spans = {{ context = {context}, scored = {scored}, ends = [2100] }}\n"
        text += "".join(f'[[arm]]\nname = "{name}"\n{body}\n' for name, body in arms.items())
        return self.write("study.toml", text + more)

    def test_a_plan_equals_the_run_or_is_its_worst_case(self):
        draw = random.Random(1)
        for model in (SMOLLM, DATA / "families/gemma3"):
            arms, known = zip(*(drawn_arm(draw) for _ in range(40)), strict=True)
            study = self.study({f"a{i}": arm for i, arm in enumerate(arms)}, model=model)
            rows = zip(
                arms, known, self.table("plan", study), self.table("run", study), strict=True
            )
            for arm, exact, plan, run in rows:
                for column in ("key_bits", "value_bits", "reading_bits"):
                    excess = float(plan[column]) - float(run[column])
                    self.assertGreater(excess, -1e-6, f"{column} of\n{arm}")
                    self.assertTrue(excess < 1e-6 or not exact, f"{column} of\n{arm}")

    def test_the_window_that_streaming_llm_keeps_is_paid_for(self):
        arm = 'preset = { grid = "signed", bits = 2, keep = { recent = 128 } }\n'
        arm += 'evict = { method = "streaming_llm", ratio = 0.9 }'
        study = self.study({"a": arm}, context=2048, scored=32)
        (plan,) = self.table("plan", study)
        for row in (plan, *self.table("run", study)):
            kept = 128 * 16 + (204 + 32 - 128) * 2.5 + 2048 / 128
            self.assertAlmostEqual(float(row["bits"]), kept / 2080)
            self.assertAlmostEqual(float(row["reading_bits"]), (128 * 16 + 1920 * 2.5) / 2080)
        values = 2 * 2 * 2 * 64 * 2080
        self.assertAlmostEqual(
            float(plan["cache_gib"]), float(plan["reading_bits"]) * values / 2**33
        )

    def test_layers_count_together_at_one_query(self):
        spared = HALF + '[[arm.layers]]\nat = 0\nevict = "none"'
        study = self.study(
            {"all": HALF, "spared": spared, "last": "[[arm.layers]]\nat = 1\n" + HALF}
        )
        every, spared, last = self.table("run", study)
        self.assertAlmostEqual(float(every["reading_bits"]), 16 * 200 / 250)
        # The first layer peaks at the last query, and the second before it evicts.
        self.assertAlmostEqual(float(last["reading_bits"]), (16 * 400 + 200 / 128) / 500)
        for column in ("bits", "reading_bits", "mean_kl"):
            self.assertEqual(spared[column], last[column])

    def test_budgets_fronts_and_tables_go_by_it(self):
        arms = {
            "two": 'preset = { grid = "signed", bits = 2 }',
            "five": 'preset = { grid = "signed", bits = 5 }',
            "late": 'evict = { method = "streaming_llm", ratio = 0.99 }',
        }
        bars = "".join(
            f'[[bar]]\nname = "{key}"\narms = ["late"]\nkl_at_most = "two"\nspans = 1\n{key} = 5\n'
            for key in ("bits_at_most", "value_bits_at_most")
        )
        said = self.kvctl("run", self.study(arms, bars))
        self.assertRegex(said, r"Mean bits +Reading bits")
        self.assertLess(float(self.table("results")[2]["bits"]), 5)
        verdicts = [bar["verdict"] for bar in self.table("results", "--table", "bars")]
        self.assertEqual(verdicts, ["SKIPPED", "SKIPPED"])
        self.assertIn("late: 12.8 bits", self.kvctl("report", "--format", "svg"))
        for table in ("arms", "stats"):
            self.assertAlmostEqual(
                float(self.table("results", "--table", table)[2]["reading_bits"]), 12.8
            )
        self.assertNotIn("Reading", self.kvctl("run", "study.toml", "--arms", "two"))

    def test_samples_of_unequal_length_count_by_the_largest(self):
        words = TEXT.read_text().split()
        lines = (
            json.dumps({"prompt": " ".join(words[:n]), "answer": " and so on"}) for n in (20, 200)
        )
        samples = ("--samples", self.write("samples.jsonl", "\n".join(lines)))
        study = self.study({"a": 'preset = { grid = "signed", bits = 2, keep.recent = 32 }'})
        short, long = (float(row["reading_bits"]) for row in self.table("run", study, *samples))
        self.assertGreater(short, long + 1)
        (run,), (plan,) = (
            self.table("results", "--table", "arms"),
            self.table("plan", study, *samples),
        )
        self.assertAlmostEqual(float(run["reading_bits"]), short)
        for column in ("bits", "reading_bits"):
            self.assertAlmostEqual(float(plan[column]), float(run[column]))

    def test_a_budget_counts_debts_and_the_copy_that_a_window_is_demoted_from(self):
        two = 'grid = "signed", bits = 2'
        keep = 'recent = 50, as = { grid = "signed", bits = 4 }'
        arms = {
            "exact": "",
            "stored": f'values = {{ {two}, keep = {{ {keep}, demote = "stored" }} }}',
            "original": f"values = {{ {two}, keep = {{ {keep} }} }}",
            "ledger": f'values = {{ {two}, ledger = "random" }}',
        }
        # Codes, the high copy's two more bits, and a second copy or 64 debts.
        for arm, bits in (("stored", 2.9), ("original", 2.9 + 0.5), ("ledger", 2.5 + 4.1)):
            bars = "".join(
                f'[[bar]]\nname = "{name}"\narms = ["{arm}"]\nkl_at_most = "exact"\nspans = 1\n'
                f"value_bits_at_most = {bits + slack:.3f}\n"
                for name, slack in (("under", -0.01), ("enough", 0.001))
            )
            table = self.table("run", self.study(arms, bars), "--table", "bars")
            self.assertEqual([bar["verdict"] for bar in table], ["SKIPPED", "FAIL"], arm)

    def test_a_window_that_the_span_never_reaches_does_not_stop_eviction(self):
        arms = {
            method: f'evict = {{ method = "{method}", ratio = 0.5{more} }}'
            for method, more in (("tova", ""), ("pyramidkv", ", window = 4"))
        }
        figures = []
        for window in (250, None):
            model = shutil.copytree(DATA / "families/mistral", self.folder / f"window-{window}")
            config = json.loads((model / "config.json").read_text())
            (model / "config.json").write_text(json.dumps(config | {"sliding_window": window}))
            figures.append(self.table("run", self.study(arms, model=model)))
        for windowed, plain in zip(*figures, strict=True):
            self.assertEqual(windowed["bits"], plain["bits"])
            self.assertAlmostEqual(
                float(windowed["mean_kl"]) / float(plain["mean_kl"]), 1, places=3
            )
        study = self.study(arms, scored=51, model=self.folder / "window-250")
        self.assertIn("window of 250", self.refused("run", study))
        sample = json.dumps({"prompt": TEXT.read_text()[:3000], "answer": " and so on"})
        samples = ("--samples", self.write("long.jsonl", sample))
        self.assertIn("window of 250", self.refused("run", study, *samples))


if __name__ == "__main__":
    unittest.main()
