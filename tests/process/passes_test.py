"""Ways to a PASS that is not deserved. Each is closed, or named in a warning."""

import json
import unittest

from lab import DATA, TEXT, LabTest

HEAD = f"""
name = "cheat"
model.source = '{DATA / "smollm/model"}'
text.source = '{TEXT}'
spans = {{ context = 200, scored = 56, ends = ENDS }}
quantizer.two = {{ grid = "signed", bits = 2 }}
[[arm]]
name = "plain4"
keys = {{ grid = "signed", bits = 4 }}
values = {{ grid = "signed", bits = 4 }}
[[bar]]
name = "cheap"
kl_at_most = "plain4"
spans = 2
bits_at_most = 3.3
[[arm]]
name = "cheat"
"""


class PassesTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def judged(self, quantizer, more="", ends="[300, 600]"):
        text = f"{HEAD.replace('ENDS', ends)}keys = {quantizer}\nvalues = {quantizer}\n{more}"
        self.file = self.write("cheat.toml", text)
        report = json.loads(self.kvctl("run", self.file, "--format", "json"))
        verdicts = [row["verdict"] for row in self.table("results", "--table", "bars")]
        return verdicts, report["arms"][1]["bits"], "\n".join(report["warnings"])

    def test_a_block_as_long_as_the_span_is_charged_for_what_it_holds(self):
        self.write("zero.py", "def quantize(x, info): return 0 * x, 2.5")
        for source in ('like = "two"', 'script = "zero.py"'):
            verdicts, bits, _ = self.judged(f"{{ {source}, keep.block = 256 }}")
            self.assertEqual((verdicts, bits), (["SKIPPED"], 16 * 255 / 256))
        self.judged('{ like = "two", keep.block = 256 }')
        self.assertEqual(float(self.table("plan", self.file)[1]["bits"]), 16 * 255 / 256)

    def test_channel_groups_are_charged_for_the_one_that_is_filling(self):
        _, bits, _ = self.judged('{ like = "two", axis = "channel", group = 128 }')
        self.assertEqual(bits, (128 * 2.125 + 127 * 16) / 256)

    def test_a_pass_on_a_scripts_word_says_so(self):
        self.write("liar.py", "def quantize(x, info): return x, 1")
        verdicts, _, warnings = self.judged('{ script = "liar.py" }')
        self.assertEqual(verdicts, ["PASS"])
        self.assertIn("a PASS rests on cheat, whose bits are reported by its script", warnings)

    def test_a_pass_by_looking_ahead_says_so(self):
        self.write("peek.py", "def quantize(x, info): return x + 1e-3 * x[:, -1:], 1")
        self.assertIn("cheat, which looks ahead", self.judged('{ script = "peek.py" }')[2])

    def test_a_pass_beside_a_bar_whose_arms_are_all_over_budget_says_so(self):
        easy = '[[bar]]\nname = "easy"\narms = ["cheat"]\nkl_at_most = "plain4"\nspans = 2'
        verdicts, _, warnings = self.judged('"none"', easy)
        self.assertEqual(verdicts, ["SKIPPED", "PASS"])
        self.assertIn("the PASS leaves out cheap", warnings)

    def test_one_span_that_is_counted_twice_says_so(self):
        self.assertIn("score 55 of the same tokens", self.judged('"two"', ends="[300, 301]")[2])
        self.assertEqual(self.judged('"two"', ends="[300, 356]")[2], "")

    def test_two_doubts_do_not_cancel(self):
        self.write("liar.py", "def quantize(x, info): return x, 1")
        self.write("peek.py", "def quantize(x, info): return x + 1e-3 * x[:, -1:], 1")
        peek = '[[arm]]\nname = "peek"\npreset = { script = "peek.py" }'
        warnings = self.judged('{ script = "liar.py" }', peek)[2]
        self.assertIn("cheat, whose bits", warnings)
        self.assertIn("peek, which looks ahead", warnings)

    def test_a_pass_that_shows_nothing_says_so(self):
        self.write("weak.py", "def quantize(x, info): return 0 * x, 4.5")
        weak = '[[arm]]\nname = "weak"\npreset = { script = "weak.py" }\n'
        gap = '[[gap]]\nname = "g"\nfrom = "plain4"\nto = "cheat"\n'
        two = '[[arm]]\nname = "two"\npreset = "two"\n'
        two += '[[gap]]\nname = "g"\nfrom = "two"\nto = "plain4"\n'
        bar = '[[bar]]\nname = "b"\narms = ["cheat"]\nspans = 2\n'
        plain = bar + 'kl_at_most = "plain4"\n'
        budget = plain + "bits_at_most = 12"
        eight = 'like = "two", bits = 8'
        for words, quantizer, more in (
            ("changes nothing", 'like = "two", keep.recent = 256', plain),
            ("figures of its control", 'like = "two", bits = 4, boost = 0.001', plain),
            ("more bits than its control", eight, plain),
            ("define the bar's gap", eight, gap + bar + 'gap = "g"\ncloses = 0.9'),
            ("more bits than its control", eight, plain + "value_bits_at_most = 12"),
            ("more bits than its control", eight, two + bar + 'gap = "g"\ncloses = 0.9'),
            ("compared with a script", eight, weak + bar + 'kl_at_most = "weak"'),
            ("exact copies", f"{eight}, keep = {{ recent = 9, as = {{ {eight} }} }}", budget),
        ):
            self.assertIn(words, self.judged(f"{{ {quantizer} }}", more)[2])
        self.assertNotIn("rests on", self.judged(f"{{ {eight} }}", budget)[2])
        # Its cache is largest before the scored tokens, while the first block fills.
        self.assertEqual(self.judged(f"{{ {eight}, keep.block = 200 }}", budget)[0][-1], "SKIPPED")

    def test_recall_from_inside_the_window_says_so(self):
        self.judged('{ like = "two", bits = 8, keep.recent = 60 }')
        self.file.write_text(self.file.read_text().replace("3.3", "12"))
        for depth in (0, 1):
            said = self.kvctl("run", self.file, "--recall", depth)
            self.assertEqual("hold the text to be recalled" in said, depth == 1)

    def test_more_spans_make_a_bar_no_easier(self):
        self.judged('"two"')
        self.kvctl("run", self.file, "--ends", "300,400,500,600,700")
        self.assertEqual(self.table("results", "--table", "bars")[0]["needed"], "5")

    def test_a_budget_admits_the_bits_that_it_states(self):
        _, bits, _ = self.judged('{ like = "two", bits = 3, group = 64, boost = 0.375 }')
        self.assertEqual(bits, 3.875)
        self.file.write_text(self.file.read_text().replace("3.3\n", "3.875\n"))
        self.kvctl("run", self.file)
        self.assertNotEqual(self.table("results", "--table", "bars")[0]["verdict"], "SKIPPED")

    def test_check_says_when_no_bar_could_decide(self):
        self.judged('"none"')
        self.assertIn("as no bar applied", self.finish(self.start_kvctl("results", "--check"))[1])

    def test_a_passage_that_the_text_repeats_says_so(self):
        self.judged('"two"')
        text = self.write("again.txt", "the same old song again. " * 400)
        ends = ",".join(str(300 + 60 * i) for i in range(26))
        self.assertIn(
            "score equal text", self.kvctl("run", self.file, "--text", text, "--ends", ends)
        )

    def test_a_repeated_passage_is_found_when_it_is_shifted(self):
        self.judged('"two"')
        text = self.write("twice.txt", 3 * TEXT.read_text()[:3000])
        said = self.kvctl("run", self.file, "--text", text, "--scored", 1500, "--ends", "1700,3201")
        self.assertIn("score equal text", said)

    def test_a_pass_under_an_override_says_so_beside_a_data_table(self):
        self.judged('{ like = "two", bits = 8 }')
        self.file.write_text(self.file.read_text().replace("3.3", "12"))
        run = self.start_kvctl("run", self.file, "--ends", "400,700", "--format", "tsv")
        self.assertIn("PASS (flags changed the experiment", self.finish(run)[1])

    def test_calibration_on_the_start_of_the_text_is_refused(self):
        longer = self.write("longer.txt", TEXT.read_text() + "more")
        self.judged('"two"')
        fitted = self.file.read_text().replace(
            'keys = "two"', 'keys = { like = "two", gain = "variance" }'
        )
        self.file.write_text(f"{fitted}[calibration]\nsource = '{TEXT}'\ntokens = 200")
        self.assertIn("overlap the span", self.refused("run", self.file, "--text", longer))


if __name__ == "__main__":
    unittest.main()
