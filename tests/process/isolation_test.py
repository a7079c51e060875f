"""What an arm measures depends on no other arm, and an extension changes nothing that was there."""

import unittest

from lab import SMALL, TEXT, LabTest, figures, rows

HEAD = f"""name = "study"
model.source = '{SMALL.with_name("model")}'
text.source = '{TEXT}'
spans = {{ context = 40, scored = 24, ends = [600] }}
"""
CALIBRATION = f"calibration = {{ source = '{TEXT}', tokens = 128 }}\n"
# Its bits tell what the module had seen when each table was fitted.
COUNTER = """
import numpy as np
seen = []
def fit(x, info):
    seen.append(info.options["n"])
    return {"sum": np.array(sum(seen))} if info.layer else {}
def quantize(x, info):
    return x, info.tables.get("sum", 0)
"""
CHEAT = """
def quantize(x, info):
    return (x - x.mean(axis=1, keepdims=True), 2) if info.layer else (x, 16)
"""


def arm(name, **keys):
    return f'[[arm]]\nname = "{name}"\n' + "".join(f"{k} = {v}\n" for k, v in keys.items())


def signed(bits, more=""):
    return f'{{ grid = "signed", bits = {bits}{more} }}'


def counter(n, more=""):
    return f'{{ script = "counter.py", options.n = {n}{more} }}'


def claiming(bits):
    return f"def quantize(x, info): return x, {bits}\n"


class IsolationTest(LabTest):
    def setUp(self):
        super().setUp()
        self.write("counter.py", COUNTER)
        self.start_server()
        self.start_worker()

    def run_file(self, text, *flags, status=0):
        file = self.write("study.toml", text)
        return self.kvctl("run", file, *flags, "--format", "tsv", status=status)

    def refusal(self, base, text):
        return self.refused("submit", "--extend", base, self.write("more.toml", text))

    def test_a_fit_sees_nothing_of_other_arms(self):
        self.write("bad.py", "def fit(x, info): return 1 / 0\nquantize = fit\n")
        alone = figures(self.run_file(HEAD + CALIBRATION + arm("v-n1", values=counter(1))))
        arms = arm("k", keys=counter(1)) + arm("v", values=counter([2, 1]))
        arms += arm("both", keys=counter(1), values=counter(1))
        arms += arm("bad", values='{ script = "bad.py" }')
        found = figures(self.run_file(HEAD + CALIBRATION + arms, "--fresh", status=2))
        self.assertEqual(found["v-n1", "600"], alone["v-n1", "600"])
        bits = float(alone["v-n1", "600"][1])
        self.assertAlmostEqual(float(found["k", "600"][0]), bits)
        self.assertAlmostEqual(float(found["v-n2", "600"][1]), 2 * bits, places=3)

    def test_written_tables_load_back_and_bad_ones_fail_their_arm_alone(self):
        fitted = figures(self.run_file(HEAD + CALIBRATION + arm("v", values=counter(1))))
        self.kvctl("tables", 1, "-o", "out")
        given = ', tables = "out/v"'
        arms = arm("v", values=counter(1, given)) + arm("k", keys=counter(1, given))
        arms += arm("gain", values=signed(3, ', gain = "variance"' + given))
        self.assertEqual(figures(self.run_file(HEAD + arms, status=2)), fitted)
        errors = " ".join(job["error"] for job in self.table("status"))
        self.assertIn("no table for keys in any layer", errors)
        self.assertIn("gain.npy is missing", errors)

    def test_a_layer_left_alone_does_not_hide_looking_ahead(self):
        self.write("cheat.py", CHEAT)
        [row] = rows(self.run_file(HEAD + arm("v", values='{ script = "cheat.py" }')))
        self.assertEqual(row["looks_ahead"], "1")

    def test_a_new_calibration_may_not_change_an_old_arm(self):
        self.run_file(HEAD + arm("old", values=counter(1)))
        more = CALIBRATION + arm("new", values=signed(3, ', gain = "variance"'))
        self.assertIn('calibration would change arm "old"', self.refusal(1, more))
        self.write("plain.py", "# Nothing to fit.\n" + claiming(3))
        self.run_file(HEAD + arm("old", values='{ script = "plain.py" }'))
        self.run_file(more, "--extend", 2)

    def test_a_quantizer_keeps_the_script_that_its_file_saw(self):
        self.write("i.py", claiming(1))
        self.write("j.py", claiming(2))
        self.run_file(HEAD + 'quantizer.j.script = "j.py"\n' + arm("a", values='{script="i.py"}'))
        self.write("i.py", claiming(3))
        self.write("j.py", claiming(4))
        second = 'quantizer.i.script = "i.py"\n' + arm("b", values='{ script = "j.py" }')
        self.run_file(second, "--extend", 1)
        self.write("i.py", claiming(5))
        third = rows(self.run_file(arm("c", values='"i"'), "--extend", 2))
        self.assertEqual([float(row["value_bits"]) for row in third], [1, 4, 3])
        self.assertIn("was not stored", self.refusal(2, arm("d", values='"j"')))

    def test_an_old_name_keeps_its_meaning(self):
        def windows(*sizes):
            keeps = ", ".join(f"{{ recent = {size} }}" for size in sizes)
            return arm("placed", values=signed(2, f", keep = [{keeps}]"))

        arms = arm("v", values=signed([2, 3])) + arm("one", values=signed([2])) + windows(8, 16)
        self.run_file(HEAD + arms + arm("out", values=signed(5)), "--arms", "v,one,placed")
        for text, reason in (
            (arm("v", values=signed(8)), 'arm "v" differs'),
            (arm("v", values=signed([4, 5])), 'arm "v" differs'),
            (arm("out", values=signed(8)), 'arm "out" differs'),
            (arm("one", values=signed([2, 3])), "cannot become a sweep"),
            (windows(4, 8, 16), '"placed-keep1" would become "placed-keep2"'),
        ):
            self.assertIn(reason, self.refusal(1, text))
        self.assertIn("placed-keep3", self.run_file(windows(8, 16, 4), "--extend", 1))

    def test_a_bar_that_only_an_added_arm_meets_says_so(self):
        arms = "".join(arm(f"v{bits}", values=signed(bits)) for bits in (1, 3, 5))
        bar = '[[bar]]\nname = "{0}"\nkl_at_most = "{0}"\nvalue_bits_at_most = 9\nspans = 1\n'
        self.run_file(HEAD + arms + bar.format("v3") + bar.format("v5"))
        self.run_file(arm("v8", values=signed(8)), "--extend", 1)
        self.run_file(arm("v2", values=signed(2)), "--extend", 2)
        note = "met only by arms added after the bar was set"
        results = self.kvctl("results")
        self.assertIn(f"(v5 is {note})", results)
        self.assertNotIn("(v3 is", results)


if __name__ == "__main__":
    unittest.main()
