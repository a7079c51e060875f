"""Eviction gives kvpress's figures, and the oracle's where kvpress cannot go."""

import json
import subprocess
import unittest

import numpy as np
from lab import DATA, FIGURES, LabTest, rows

FOLDER = DATA / "answers"
SCORERS = """
import numpy as np

def score(keys, info):
    assert keys.shape == info.values.shape and keys.shape[1] == 200
    if info.options["method"] == "knorm":
        return -np.linalg.norm(keys, axis=-1)
    last = info.queries[:, -1].reshape(len(keys), -1, keys.shape[-1])
    weights = np.exp(last @ keys.transpose(0, 2, 1) / np.sqrt(keys.shape[-1]))
    received = (weights / weights.sum(-1, keepdims=True)).sum((0, 1))
    received[-1] = np.inf
    return np.tile(received, (len(keys), 1))
"""


def stored(experiment):
    """Each model's folder, with the file of its figures."""
    files = sorted(FOLDER.glob(f"{experiment}.*.tsv"))
    assert files
    return [(DATA.joinpath(*file.stem.split(".")[1:]), file) for file in files]


class EvictionTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def study(self, more="", **arms):
        text = (FOLDER / "mixed.toml").read_text().replace('"../', f'"{DATA}/').split("[[arm]]")[0]
        text += "".join(f'[[arm]]\nname = "{name}"\n{body}\n' for name, body in arms.items())
        return self.write("study.toml", text + more)

    def test_each_method_matches_kvpress(self):
        for model, expected in stored("kvpress"):
            with self.subTest(model):
                tsv = self.run_tsv(FOLDER / "kvpress.toml", "--model", model)
                self.assert_matches_oracle(tsv, expected)

    def test_hybrid_and_windowed_models_and_quantizers_match_the_oracle(self):
        for model, expected in stored("mixed"):
            with self.subTest(model):
                tsv = self.run_tsv(FOLDER / "mixed.toml", "--model", model)
                self.assert_matches_oracle(tsv, expected)
                planned = self.table("plan", FOLDER / "mixed.toml", "--model", model)
                for plan, row in zip(planned, rows(tsv), strict=True):
                    if row["arm"] != "quantized":  # Its bits depend on which tokens go.
                        self.assertAlmostEqual(float(plan["bits"]), float(row["bits"]))

    def test_cuda_on_the_shim_matches_kvpress(self):
        model, expected = stored("kvpress")[1]
        command = ("run", FOLDER / "kvpress.toml", "--model", model, "--precision", "fp32")
        shim = self.start("../tests/kvlab-standalone-on-shim", *command, stdout=subprocess.PIPE)
        self.assert_matches_oracle(self.finish(shim)[0], expected)

    def test_evicting_while_reading_matches_the_oracle_and_the_plan(self):
        for model, expected in stored("rolling"):
            with self.subTest(model):
                tsv = self.run_tsv(FOLDER / "rolling.toml", "--model", model)
                self.assert_matches_oracle(tsv, expected)
                planned = self.table("plan", FOLDER / "rolling.toml", "--model", model)
                for plan, row in zip(planned, rows(tsv), strict=True):
                    for column in ("bits", "reading_bits"):
                        self.assertAlmostEqual(float(plan[column]), float(row[column]))
                    # The arm "knorm" evicts in one of the two layers only.
                    self.assertLess(float(row["reading_bits"]), 12 if row["arm"] == "knorm" else 10)

    def test_cuda_on_the_shim_evicts_while_reading_as_the_oracle_does(self):
        model, expected = stored("rolling")[-1]
        command = ("run", FOLDER / "rolling.toml", "--model", model, "--precision", "fp32")
        shim = self.start("../tests/kvlab-standalone-on-shim", *command, stdout=subprocess.PIPE)
        self.assert_matches_oracle(self.finish(shim)[0], expected)

    def test_a_number_of_tokens_evicts_as_the_matching_ratio_does(self):
        arms = {
            f"{method}-{name}": f'evict = {{ method = "{method}", {amount} }}'
            for method in ("keydiff", "pyramidkv")
            for name, amount in (("tokens", "tokens = 100"), ("ratio", "ratio = 0.5"))
        }
        found = self.table("run", self.study(**arms), "--model", DATA / "smollm/model")
        for tokens, ratio in (found[:2], found[2:]):
            self.assertGreater(float(tokens["mean_kl"]), 1e-4)
            self.assertEqual([tokens[c] for c in FIGURES], [ratio[c] for c in FIGURES])

    def test_bits_count_what_stays_and_a_flag_for_each_context_token(self):
        study = self.study(half='evict = { method = "keydiff", ratio = 0.5 }')
        (row,) = self.table("run", study, "--model", DATA / "smollm/model")
        self.assertAlmostEqual(float(row["bits"]), (16 * (100 + 103) + 200 / (2 * 64)) / 303)

    def test_dropped_tokens_still_pay_for_the_scales_of_their_block(self):
        keys = 'keys = { grid = "zero_point", bits = 2, axis = "channel", group = 8 }\n'
        study = self.study(
            whole=keys,
            scattered=keys + 'evict = { method = "knorm", ratio = 0.5 }',
            run=keys + 'evict = { method = "streaming_llm", ratio = 0.5 }',
        )
        whole, scattered, run = self.table("run", study, "--model", DATA / "smollm/model")
        for row, saved in ((scattered, 100 * 2), (run, 100 * 2 + (100 - 16) * 4)):
            expected = float(whole["key_bits"]) + (200 / (2 * 64) - saved) / 303
            self.assertAlmostEqual(float(row["key_bits"]), expected)

    def test_a_layer_rule_evicts_in_its_layers_alone(self):
        evict = 'evict = { method = "snapkv", ratio = 0.75, window = 8 }\n'
        study = self.study(
            own=evict,
            both="[[arm.layers]]\nat = [0, 1]\n" + evict,
            last="[[arm.layers]]\nat = -1\n" + evict,
        )
        flags = (study, "--model", DATA / "smollm/model")
        own, both, last = self.table("run", *flags)
        self.assertEqual([own[c] for c in FIGURES], [both[c] for c in FIGURES])
        self.assertAlmostEqual(float(last["bits"]), (16 + float(own["bits"])) / 2)
        self.assertNotIn(last["mean_kl"], ("0", own["mean_kl"]))
        self.kvctl("dump", *flags, "--arm", "last", "-o", "dump")
        (dropped,) = (self.folder / "dump").glob("layer*/dropped.npy")
        self.assertEqual(dropped.parent.name, "layer1")
        self.assertEqual(np.load(dropped).sum(-1).tolist(), [150, 150])

    def test_a_pass_on_the_token_before_eviction_is_in_doubt(self):
        study = self.study(
            '[[bar]]\nname = "b"\nbits_at_most = 9\nkl_at_most = "five"\nspans = "most"\n',
            five='preset = "five"',
            gone='preset = { grid = "q8_0" }\nevict = { method = "knorm", ratio = 0.999 }',
        )
        self.assertIn("evicts only after the first", self.kvctl("run", study, "--scored", 1))

    def test_sweeps_share_a_pass_and_each_member_can_be_reused_alone(self):
        study = self.study(e='evict = { method = ["tova", "knorm"], ratio = [0.5, 0.9] }')
        together = self.table("run", study)
        self.assertEqual(len({row["seconds"] for row in together}), 1)
        last = together[-1]
        self.assertEqual(last["arm"], "e-method-knorm-ratio0.9")
        self.assertEqual(self.table("run", study, "--arms", last["arm"])[0]["reused"], "1")
        (alone,) = rows(self.run_tsv(study, "--arms", last["arm"]))
        self.assertEqual([alone[c] for c in FIGURES], [last[c] for c in FIGURES])

    def test_a_script_scores_as_the_built_in_methods_do(self):
        self.write("scorers.py", SCORERS)
        arms = {}
        for method in ("knorm", "tova"):
            keys = 'keys = { like = "five", keep = { recent = 20 } }\n'
            script = f'script = "scorers.py", options = {{ method = "{method}" }}'
            arms[method] = keys + f'evict = {{ method = "{method}", ratio = 0.8 }}'
            arms[f"own-{method}"] = keys + f"evict = {{ {script}, ratio = 0.8 }}"
        knorm, own_knorm, tova, own_tova = self.table("run", self.study(**arms))
        self.assertNotEqual(knorm["mean_kl"], tova["mean_kl"])
        for built_in, own in ((knorm, own_knorm), (tova, own_tova)):
            self.assertEqual([own[c] for c in FIGURES], [built_in[c] for c in FIGURES])
        arm = json.loads(self.kvctl("results", "--format", "json"))["experiment"]["arms"][1]
        self.assertEqual(arm["evict"]["script"]["name"], "scorers.py")

    def test_a_faulty_scorer_fails_its_arm_alone(self):
        for body, said in (("keys", "returned the shape"), ("keys[..., 0] * float('nan')", "NaN")):
            self.write("bad.py", f"def score(keys, info):\n    return {body}\n")
            study = self.study(
                good='evict = { method = "tova", ratio = 0.5 }',
                bad='evict = { script = "bad.py", ratio = 0.5 }',
            )
            tsv, errors = self.finish(self.start_kvctl("run", study, "--format", "tsv"), 2)
            self.assertEqual([row["arm"] for row in rows(tsv)], ["good"])
            self.assertIn(said, errors)

    def test_a_quantizer_that_reads_later_queries_looks_ahead(self):
        for name, size in (("own", "abs(info.queries[:1])"), ("all", "abs(info.queries).max()")):
            source = f"def quantize(x, info):\n    return x + 0.1 * {size}, 8\n"
            self.write(f"{name}.py", source)
        study = self.study(own='keys = { script = "own.py" }', all='keys = { script = "all.py" }')
        self.assertEqual([row["looks_ahead"] for row in self.table("run", study)], ["0", "1"])

    def test_settings_with_no_meaning_are_refused_by_name(self):
        for settings, said in (
            ('method = "snap", ratio = 0.5', "snapkv"),
            ('method = "tova", ratio = 1', "from 0 to below 1"),
            ('method = "tova"', "ratio"),
            ('method = "tova", ratio = 0.5, window = 8', "window"),
            ('method = "snapkv", ratio = 0.5, pool = 4', "odd"),
            ('method = "tova", ratio = 0.5, adaptive = "yes"', "true or false"),
        ):
            self.assertIn(said, self.refused("plan", self.study(a=f"evict = {{ {settings} }}")))
        study = self.study(a='evict = { method = "tova", ratio = 0.5 }')
        windowed = DATA / "families/mistral"
        self.assertIn("have a window", self.refused("run", study, "--model", windowed))

    def test_what_does_not_combine_with_every_or_tokens_is_refused(self):
        for settings, said in (
            ('method = "pyramidkv", tokens = 80, every = 64', "every .*pyramidkv"),
            ('method = "expected_attention", tokens = 80, every = 64', "every .*expected_att"),
            ('method = "knorm", tokens = 80, every = 64, adaptive = true', "every .*adaptive"),
            ('method = "snapkv", tokens = 80, every = 16, window = 17', "every is 16.*not 17"),
            ('method = "knorm", tokens = 80, ratio = 0.5', "ratio .*beside tokens"),
            ('method = "knorm", tokens = 80, every = 0', "every .*a count from 1"),
            ('method = "knorm", tokens = 0', "tokens .*a count from 1"),
        ):
            self.assertRegex(self.refused("plan", self.study(a=f"evict = {{ {settings} }}")), said)
        evict = 'evict = { method = "knorm", tokens = 80, every = 64 }\n'
        for settings in ('axis = "channel"', "balance = 32", "keep = { attended = 0.25 }"):
            study = self.study(a=evict + f'values = {{ like = "five", {settings} }}')
            self.assertIn("evicts with `every`", self.refused("plan", study))


if __name__ == "__main__":
    unittest.main()
