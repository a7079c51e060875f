"""Spans past a model's trained positions, and models larger than the memory that they may use."""

import json
import math
import shutil
import unittest

from lab import DATA, SMALL, TEXT, LabTest, figures, rows

MIB = 1 << 20


class LengthTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()

    def with_rope(self, line):
        text = self.small_experiment_text().replace("[model]\n", f"[model]\n{line}\n")
        return self.write("rope.toml", text)

    def test_scaled_rope_matches_the_oracle(self):
        # One worker and no --fresh, so that a stale model, reference or result would show.
        self.start_worker()
        for name in ("qwen35-odd", "smollm"):
            for kind in ("yarn", "linear"):
                with self.subTest(name=name, kind=kind):
                    tsv = self.kvctl("run", DATA / name / f"{kind}.toml", "--format", "tsv")
                    self.assert_matches_oracle(tsv, DATA / name / f"{kind}.expected.tsv")
        self.assertIn(
            "RoPE scaling (yarn:3.5:96 and linear:3.5:96)",
            self.refused("compare", "3:signed", "4:signed"),
        )

    def test_every_way_to_ask_for_yarn_gives_the_same_figures(self):
        self.start_worker()
        wanted = figures(self.run_tsv(DATA / "smollm/yarn.toml"))
        arms = ("--arms", "unquantized,signed")
        self.assertEqual(figures(self.run_tsv(SMALL, *arms, "--rope", "YaRN:3.5:96")), wanted)
        self.assertIn("weights, RoPE yarn:3.5:96", self.kvctl("show", 2))
        self.assertRegex(self.kvctl("results", "--format", "json"), '"rope": ?"yarn:3.5:96"')

        extension = self.write(
            "more.toml",
            '[[arm]]\nname = "more"\nkeys = { grid = "signed", bits = 3 }\n',
        )
        extended = rows(self.kvctl("run", extension, "--extend", 2, "--format", "tsv"))
        self.assertEqual({row["ref_ppl"] for row in extended}, {f[-1] for f in wanted.values()})

        pasted = self.with_rope(
            "rope_scaling = "
            '{ rope_type = "yarn", factor = 3.5, original_max_position_embeddings = 96 }'
        )
        self.assertEqual(figures(self.run_tsv(pasted, *arms)), wanted)
        unscaled = self.run_tsv(pasted, "--rope", "model")
        self.assert_matches_oracle(unscaled, DATA / "smollm/expected.tsv")

        model = shutil.copytree(DATA / "smollm/model", self.folder / "model")
        config = json.loads((model / "config.json").read_text())
        config["rope_scaling"] = dict(type="yarn", factor=3.5, original_max_position_embeddings=96)
        (model / "config.json").write_text(json.dumps(config))
        self.assertEqual(figures(self.run_tsv(SMALL, *arms, "--model", model)), wanted)

    def test_span_past_the_positions_is_refused_with_the_way_out(self):
        self.start_worker()
        text = self.write("long.txt", TEXT.read_bytes() * 3)
        self.assertRegex(
            self.refused("run", SMALL, "--text", text, "--context", 8100, "--ends", 8300),
            "8246 tokens is past the model's 8192 positions.*--rope yarn:4",
        )
        self.assertRegex(
            self.refused("run", SMALL, "--rope", "linear:2:151"),
            "303 tokens is past the model's 302 positions.*larger factor",
        )
        llama = DATA / "llama/experiment.toml"
        self.assertIn("llama3", self.refused("run", llama, "--rope", "yarn:2"))

    def test_bad_rope_is_refused_before_it_is_queued(self):
        for flag in ("", "yarn", "yarn:", "ntk:2", "yarn:4x", "yarn:4:0", "yarn:4:1.5", "none:2"):
            self.assertIn("such as yarn:4", self.refused("submit", SMALL, "--rope", flag), flag)
        for flag in ("yarn:0", "linear:0.5", "yarn:nan", "yarn:inf"):
            self.assertIn("allowed: 1 to", self.refused("submit", SMALL, "--rope", flag), flag)
        for table, message in (
            ('{ type = "yarn" }', "factor"),
            ("{ factor = 2 }", "type"),
            ('{ type = "dynamic", factor = 2 }', "linear"),
            ('{ type = "yarn", factor = 0.5 }', "allowed: 1 to"),
            ('{ type = "yarn", factor = 2, trained_positions = 0 }', "from 1"),
            ('{ type = "yarn", rope_type = "yarn", factor = 2 }', "give one"),
        ):
            errors = self.refused("submit", self.with_rope(f"rope = {table}"))
            self.assertRegex(errors, rf"rope\.toml:5: .*{message}")

    def write_large_model(self):
        """SMALL's model with 42 wide layers of zeros, in a sparse file of 540 MiB."""
        model = shutil.copytree(DATA / "smollm/model", self.folder / "large")
        config = json.loads((model / "config.json").read_text())
        hidden, wide, layers = 256, 4096, 42
        config.update(hidden_size=hidden, intermediate_size=wide, num_hidden_layers=layers)
        (model / "config.json").write_text(json.dumps(config))
        layer = {
            "input_layernorm": [hidden],
            "post_attention_layernorm": [hidden],
            "self_attn.q_proj": [384, hidden],
            "self_attn.k_proj": [128, hidden],
            "self_attn.v_proj": [128, hidden],
            "self_attn.o_proj": [hidden, 384],
            "mlp.gate_proj": [wide, hidden],
            "mlp.up_proj": [wide, hidden],
            "mlp.down_proj": [hidden, wide],
        }
        shapes = {f"layers.{i}.{name}": layer[name] for i in range(layers) for name in layer}
        header, end = {}, 0
        for name, shape in {"embed_tokens": [512, hidden], "norm": [hidden], **shapes}.items():
            offsets = [end, end := end + 4 * math.prod(shape)]
            header[f"model.{name}.weight"] = dict(dtype="F32", shape=shape, data_offsets=offsets)
        text = json.dumps(header).encode()
        with (model / "model.safetensors").open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(8 + len(text) + end)
        return model

    def test_large_model_streams_from_its_files_and_jobs_leave_nothing_behind(self):
        model = self.write_large_model()
        self.start_worker("rig", "--memory-limit", "64M")

        def peaks(*flags):
            spans = ("--context", 4, "--scored", 4, "--ends", "8,16")
            table = rows(self.run_tsv(SMALL, *spans, "--arms", "unquantized,signed", *flags))
            return [int(row["peak_host_bytes"]) for row in table]

        program = max(peaks())
        native = peaks("--model", model)
        self.assertLess(max(native) - program, 100 * MIB)
        self.assertLess(max(native) - native[0], 13 * MIB, "a job left a layer behind")
        # All the NF4 forms are 76 MiB.
        self.assertLess(max(peaks("--model", model, "--weights", "nf4")) - max(native), 38 * MIB)
        self.assertEqual(list((self.home / "cache").glob("nf4*")), [])


if __name__ == "__main__":
    unittest.main()
