"""Presets and the settings that they need, held to numpy versions of the formats."""

import json
import os
import sys
import unittest

from lab import DATA, ROOT, TEXT, LabTest, figures, rows

try:
    import numpy as np
except ImportError:
    # Once popped, a Python that lacks numpy too cannot start itself for ever.
    if not (python := os.environ.pop("KVLAB_PYTHON", None)):
        raise
    os.execv(python, [python, "-B", *sys.argv])

import published

CALIBRATION = TEXT.with_name("calibration.txt")
TOKENS = 300
SIDES = ("keys", "values")


def script(more="", **options):
    table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items())
    return f"{{ script = '{published.__file__}', options = {{ {table} }}{more} }}"


class PresetsCase(LabTest):
    def experiment(self, arms, model="smollm", more=""):
        """`arms` has the lines of each arm by its name."""
        text = f"""
            name = "presets"
            model = {{ source = '{DATA / model / "model"}' }}
            text = {{ source = '{TEXT}' }}
            calibration = {{ source = '{CALIBRATION}', tokens = 270 }}
            spans = {{ context = {TOKENS - 100}, scored = 100, ends = [700] }}
            {more}
            """
        text += "".join(f'[[arm]]\nname = "{name}"\n{lines}\n' for name, lines in arms.items())
        return self.write("study.toml", text)


class FormatsTest(PresetsCase):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def dump(self, lines, model="smollm"):
        """The arrays of the last layer that has a cache."""
        out = self.folder / f"dump{len(list(self.folder.glob('dump*')))}"
        experiment = self.experiment({"a": lines}, model)
        self.kvctl("dump", experiment, "--arm", "a", "--layers", -1, "-o", out)
        return {file.stem: np.load(file) for file in out.glob("layer*/*.npy")}

    def fitted(self, arm, side, name, layer=1):
        return np.load(self.folder / f"fitted/{arm}/layer{layer}/{side}/low/{name}.npy")

    def assert_same_vectors(self, got, wanted):
        """A value next to an edge may take the other code, since numpy rounds in other places."""
        same = (np.abs(got - wanted) < 1e-4 * np.abs(wanted).max(-1, keepdims=True)).all(-1)
        self.assertGreater(same.mean(), 0.97)

    def assert_same_kl(self, found, first, second, share):
        kl = [float(found[arm, "700"][2]) for arm in (first, second)]
        self.assertGreater(kl[0], 1e-5)
        self.assertAlmostEqual(kl[0], kl[1], delta=share * kl[0])

    def test_llama_cpp_rotates_keys_at_the_full_width_and_values_at_64(self):
        arrays = self.dump('preset = "llama.cpp-q4_0"', "qwen3")
        for side, width in zip(SIDES, (128, 64), strict=True):
            wanted = published.rotated(
                lambda y: published.by_token(published.q4_0, y, 32), arrays[side], width
            )
            self.assert_same_vectors(arrays[f"decoded_{side}"], wanted)

    def test_turboquant_and_a_narrower_rotation_with_other_signs(self):
        narrow = '{ like = "turboquant-2", hadamard_width = 16, sign_seed = 7 }'
        lines = f'preset = "turboquant-3"\nvalues = {narrow}'
        arrays = self.dump(lines)
        for side, settings in zip(SIDES, ((3, 64, 1), (2, 16, 7)), strict=True):
            wanted = published.turboquant(arrays[side], *settings)
            self.assert_same_vectors(arrays[f"decoded_{side}"], wanted)

        keys = script(format="turboquant", bits=3, width=64, seed=1)
        values = script(format="turboquant", bits=2, width=16, seed=7)
        arms = {"built-in": lines, "script": f"keys = {keys}\nvalues = {values}"}
        found = figures(self.run_tsv(self.experiment(arms)))
        self.assertEqual(found["built-in", "700"][:2], found["script", "700"][:2])
        self.assert_same_kl(found, "built-in", "script", 0.02)

    def test_copies_that_differ_in_width_or_signs_share_no_basis(self):
        def low(high, demote):
            keep = f'as = {{ like = "turboquant-3", {high} }}, recent = 50, demote = "{demote}"'
            return f'{{ like = "turboquant-2", keep = {{ {keep} }} }}'

        # A stored copy of half the width would cancel to exact ties, which rounding decides.
        keys, values = low("sign_seed = 2", "stored"), low("hadamard_width = 32", "original")
        arrays = self.dump(f"keys = {keys}\nvalues = {values}")
        for side, settings in zip(SIDES, ((64, 2), (32, 1)), strict=True):
            wanted = published.turboquant(arrays[side], 3, *settings)
            source = wanted if side == "keys" else arrays[side]
            wanted[:, :-50] = published.turboquant(source[:, :-50], 2, 64, 1)
            self.assert_same_vectors(arrays[f"decoded_{side}"], wanted)

    def test_kivi_keeps_its_two_residuals(self):
        arrays = self.dump('preset = "kivi-2"')
        # The last step attends to the residual that the steps before it left, and to its own token.
        for side, exact in zip(SIDES, ((TOKENS - 1) % 128 + 1, 128 + 1), strict=True):
            wanted = published.kivi(arrays[side], 2, side)
            wanted[:, -exact:] = arrays[side][:, -exact:]
            np.testing.assert_array_equal(arrays[f"decoded_{side}"], wanted)

        keys = script(", keep = { recent = 1, block = 128 }", format="kivi", bits=4)
        values = script(", keep = { recent = 129 }", format="kivi", bits=4)
        arms = {"built-in": 'preset = "kivi-4"', "script": f"keys = {keys}\nvalues = {values}"}
        found = figures(self.run_tsv(self.experiment(arms)))
        self.assertEqual(found["built-in", "700"], found["script", "700"])

    def test_keys_before_a_partial_rope_with_a_window_and_sinks(self):
        high = '{ grid = "zero_point", bits = 5 }'
        keep = f"{{ as = {high}, recent = 40, sinks = 3 }}"
        keys = f'{{ grid = "zero_point", bits = 3, rope = "before", keep = {keep} }}'
        arrays = self.dump(f"keys = {keys}", "qwen35-odd")

        def turn(x, direction, pairs=24):
            angles = direction * np.outer(range(TOKENS), 20000 ** -(np.arange(pairs) / pairs))
            z = (x[..., :pairs] + 1j * x[..., pairs : 2 * pairs]) * np.exp(1j * angles)
            return np.concatenate([z.real, z.imag, x[..., 2 * pairs :]], -1).astype(np.float32)

        x = turn(arrays["keys"], -1)
        decoded = turn(arrays["decoded_keys"], -1)
        for tokens, bits in ((np.r_[3 : TOKENS - 40], 3), (np.r_[:3, TOKENS - 40 : TOKENS], 5)):
            wanted = published.kivi(x[:, tokens], bits, "values")
            # Turning back rounds, which can move a group's fp16 step by one place.
            same = np.abs(decoded[:, tokens] - wanted) < 2e-3 * np.abs(wanted).max()
            self.assertGreater(same.all(-1).mean(), 0.97)

    def test_keys_before_rope_change_nothing_that_is_not_coded(self):
        keys = '{ grid = "signed", bits = 2, rope = "before", keep = { recent = 300 } }'
        ledger = 'values = { grid = "signed", bits = 2, ledger = "sign", ledger_groups = 4 }'
        arms = {"keys": f"keys = {keys}", "both": f"keys = {keys}\n{ledger}", "values": ledger}
        arms["after"] = arms["both"].replace("before", "after")
        experiment = self.experiment(arms, "qwen35-odd")
        found = figures(self.run_tsv(experiment, "--rope", "yarn:3.5:96"))
        self.assertLess(float(found["keys", "700"][2]), 1e-9)
        self.assertEqual(found["both", "700"], found["after", "700"])
        self.assert_same_kl(found, "both", "values", 1e-3)

    def test_kvquant_is_fitted_and_coded_as_defined(self):
        def spy(rope):
            return script(f', rope = "{rope}"', format="kivi", bits=4)

        rotated = 'basis = "hadamard", hadamard_width = 8, sign_seed = 3'
        arms = {
            "kvquant": 'preset = "kvquant-3"',
            "after": 'keys = { like = "kvquant-3", rope = "after" }',
            "spy-before": f"keys = {spy('before')}",
            "spy-after": f"preset = {spy('after')}",
            "rotated": f'values = {{ like = "kvquant-3", {rotated} }}',
            "dictionary": f'values = {{ grid = "dictionary", bits = 3, dictionary_bits = 2, '
            f"{rotated} }}",
        }
        built_in = figures(self.run_tsv(self.experiment(arms)))
        self.kvctl("tables", "-o", "fitted")

        before, after = (self.fitted(arm, "keys", "x") for arm in ("spy-before", "spy-after"))
        np.testing.assert_array_equal(before[:, 0], after[:, 0])
        self.assertFalse(np.allclose(before[:, 1], after[:, 1]))
        values = self.fitted("spy-after", "values", "x")
        in_basis = (values @ published.rotation(64, 8, 3)).astype(np.float32)
        for arm, side, groups in (
            ("kvquant", "keys", before[:, :256].swapaxes(1, 2).reshape(-1, 128)),
            ("after", "keys", after[:, :256].swapaxes(1, 2).reshape(-1, 128)),
            ("kvquant", "values", values.reshape(-1, 64)),
            ("rotated", "values", in_basis.reshape(-1, 64)),
        ):
            wanted = published.kmeans_levels(groups, 3)
            np.testing.assert_allclose(self.fitted(arm, side, "levels"), wanted, atol=5e-4)
        np.testing.assert_allclose(
            self.fitted("dictionary", "values", "dictionary"),
            published.dictionary(in_basis.reshape(-1, 32), 3, 4),
            rtol=2e-3,
        )

        def twin(more):
            return script(f', tables = "fitted/kvquant"{more}', format="kvquant", bits=3)

        keys = twin(', rope = "before", keep = { recent = 1, sinks = 1, block = 128 }')
        arms = {
            "script": f"keys = {keys}\nvalues = {twin(', keep = { sinks = 1 }')}",
            "given": 'preset = { like = "kvquant-3", tables = "fitted/kvquant" }',
        }
        found = built_in | figures(self.run_tsv(self.experiment(arms)))
        self.assertEqual(found["given", "700"], found["kvquant", "700"])
        self.assert_same_kl(found, "kvquant", "script", 1e-3)

        file = self.folder / "fitted/kvquant/layer1/keys/low/levels.npy"
        np.save(file, np.load(file)[::-1].copy())
        said = self.refused("run", self.experiment(arms), "--arms", "given")
        self.assertIn("layer1/keys/low/levels.npy is not in ascending order", said)

    def test_baselines_runs_at_a_head_size_of_64_with_the_listed_bits(self):
        texts = ("--text", ROOT / "examples/valley.txt", "--calibration", CALIBRATION)
        spans = ("--smoke", "--context", TOKENS - 50, "--scored", 50, "--ends", 1000)
        model = ("--model", DATA / "smollm/model", "--weights", "native")
        ran = {row["arm"]: row for row in rows(self.run_tsv("baselines", *texts, *spans, *model))}
        listed = self.table("quantizers", "--head-dim", 64, "--tokens", TOKENS)
        self.assertEqual(len(ran), len(listed) + 3)
        for row in listed:
            for column in ("key_bits", "value_bits", "bits"):
                self.assertAlmostEqual(float(ran[row["name"]][column]), float(row[column]))
        for family in (
            ("llama.cpp-q8_0", "llama.cpp-q5_0", "llama.cpp-q4_0"),
            ("kivi-4", "kivi-2"),
            ("kvquant-4", "kvquant-3", "kvquant-2"),
            ("turboquant-4", "turboquant-3", "turboquant-2"),
            ("vllm-fp8", "vllm-nvfp4"),
        ):
            kl = [0, *(float(ran[arm]["mean_kl"]) for arm in family)]
            self.assertEqual(kl, sorted(set(kl)), family)


class NamesTest(PresetsCase):
    def bits(self, arms, more=""):
        plan = self.table("plan", self.experiment(arms, more=more))
        return {row["arm"]: (float(row["key_bits"]), float(row["value_bits"])) for row in plan}

    def refusal(self, lines, model="smollm"):
        return self.refused("plan", self.experiment({"a": lines}, model))

    def test_the_list_needs_no_coordinator_and_has_the_published_bits(self):
        bits = {row["name"]: float(row["bits"]) for row in self.table("quantizers")}
        self.assertFalse(self.home.exists())
        wanted = {"q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
        wanted = {f"llama.cpp-{grid}": cost for grid, cost in wanted.items()}
        wanted |= {"turboquant-3": 3.125, "vllm-fp8": 8, "vllm-nvfp4": 4.5, "mxfp4": 4.25}
        self.assertEqual({name: bits[name] for name in wanted}, wanted)
        self.assertAlmostEqual(bits["kivi-2"], 3 + 13 * 128.5 / 65536)
        low = 2 + (32 + 23) / 128  # Exact: 128 keys, and a sink on each side.
        unshared = (low - 2) / 2  # The keys' sink does not make its block's scales any smaller.
        self.assertAlmostEqual(bits["kvquant-2"], low + ((16 - low) * 65 + unshared) / 65536)
        self.assertRegex(self.kvctl("quantizers"), r"\nmxfp4 +4\.25 +4\.25 +4\.25 +E2M1")
        for flag in ("--head-dim", "--tokens"):
            self.kvctl("quantizers", flag, 0, status=2)

    def test_llama_cpp_values_are_refused_where_it_would_not_rotate(self):
        said = self.refusal('preset = "llama.cpp-q4_0"', "qwen2")
        self.assertIn("hadamard_width is 64, which does not divide", said)
        own = 'keys = "llama.cpp-q4_0"\nvalues = { grid = "q4_0", basis = "hadamard" }'
        self.kvctl("plan", self.experiment({"a": own}, "qwen2"))
        listed = {row["name"]: row["bits"] for row in self.table("quantizers", "--head-dim", 96)}
        self.assertEqual((listed["llama.cpp-q4_0"], listed["mxfp4"]), ("", "4.25"))

    def test_a_preset_stands_wherever_a_name_does(self):
        own = '[quantizer.mxfp4]\ngrid = "signed"\nbits = 3\n[quantizer.fine]\nlike = "vllm-fp8"'
        arms = {
            "own": 'keys = "mxfp4"\nvalues = "fine"',
            "one-side": 'preset = "TurboQuant-2"\nkeys = "none"',
            "all": 'preset = ["vllm-fp8", "llama.cpp-q4_0"]',
            "like": 'preset = { like = "turboquant-2", bits = [5, 6] }',
            "as": 'keys = { like = "vllm-nvfp4", keep = { as = "vllm-fp8", recent = 150 } }',
            "rule": 'preset = "vllm-fp8"\nlayers = [{ at = 0, preset = "vllm-nvfp4" }]',
        }
        self.assertEqual(
            self.bits(arms, own),
            {
                "own": (3.5, 8),
                "one-side": (16, 2.25),
                "all-preset-vllm-fp8": (8, 8),
                "all-preset-llama.cpp-q4_0": (4.5, 4.5),
                "like-bits5": (5.25, 5.25),
                "like-bits6": (6.25, 6.25),
                "as": (6.25, 16),
                "rule": (6.25, 6.25),
            },
        )

    def test_a_fault_names_the_line_that_names_the_preset(self):
        for lines, message in (
            ('preset = "kivi2"', r'did you mean "kivi-2"\? .*`kvctl quantizers`'),
            ('keys = { like = "kivi-2", group = 48 }', "block is 128; .* multiple of the group"),
            ('preset = "mxfp4"\nkeys = "none"\nvalues = "none"', "preset has no meaning"),
            ('keys = { like = "mxfp4", keep = { as = "kivi-4" } }', "with a keep rule"),
        ):
            self.assertRegex(self.refusal(lines), rf"study\.toml:10: .*{message}")


if __name__ == "__main__":
    unittest.main()
