"""Bad input gets one clear line and the right exit status, and the same worker goes on."""

import json
import math
import re
import shutil
import struct
import unittest

from lab import DATA, SMALL, TEXT, LabTest, rows

COMBINATIONS = DATA / "llama/combinations.toml"


class BadInputTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def assert_refused(self, arguments, cause, status=2):
        output, errors = self.finish(self.start_kvctl("run", *arguments), status)
        self.assertEqual(output, "")
        lines = errors.splitlines()
        self.assertEqual([line for line in lines if line.startswith("kvctl: ")], lines[-1:], errors)
        self.assertRegex(lines[-1], cause)
        self.assertEqual(len(re.findall(cause, errors)), 1, errors)
        if queued := self.table("list"):
            self.assertEqual([row["state"] for row in queued], ["failed"])
        # Nothing here starts another worker.
        self.assert_matches_oracle(self.run_tsv(SMALL), SMALL.with_name("expected.tsv"))

    def assert_refused_before_queueing(self, arguments, cause):
        self.assert_refused(arguments, cause)
        self.assertEqual([row["state"] for row in self.table("list")], ["done"])

    def test_calibration_that_is_the_scored_text(self):
        self.assert_refused(
            [COMBINATIONS, "--calibration", TEXT], "overlap the span that ends at 431"
        )

    def test_calibration_that_quotes_a_span(self):
        quoting = self.write("quoting.txt", "So it says:" + TEXT.read_text("utf-8")[1700:])
        self.assert_refused(
            [COMBINATIONS, "--calibration", quoting], "overlap the span that ends at 1111"
        )

    def test_calibration_before_the_spans_of_its_own_text_is_no_overlap(self):
        flags = ["--calibration", TEXT, "--arms", "fitted-high-copy", "--ends"]
        self.assertEqual(len(rows(self.run_tsv(COMBINATIONS, *flags, 720))), 1)
        self.refused("run", COMBINATIONS, *flags, 719)

    def test_calibration_text_that_is_too_short(self):
        short = self.write("short.txt", "Too short.")
        self.assert_refused(
            [COMBINATIONS, "--calibration", short], r"has \d tokens, but 300 are needed"
        )

    def copy_model(self, **settings):
        model = shutil.copytree(SMALL.with_name("model"), self.folder / "model")
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | settings))
        return model

    def model_with_weight(self, tensor, value):
        """A copy of the f32 model in which the tensor starts with `value`."""
        file = self.copy_model() / "model.safetensors"
        data = bytearray(file.read_bytes())
        (length,) = struct.unpack_from("<Q", data)
        begin, _ = json.loads(data[8 : 8 + length])[tensor]["data_offsets"]
        struct.pack_into("<f", data, 8 + length + begin, value)
        file.write_bytes(data)
        return file.parent

    def test_short_text(self):
        text = self.write("short.txt", "0123456789" * 4)  # Each digit is a token.
        self.assert_refused([SMALL, "--text", text], r"has 40 tokens.* need 1,?111")

    def test_text_that_is_not_utf8(self):
        text = self.write("latin1.txt", "The café was shut.".encode("latin-1"))
        self.assert_refused_before_queueing([SMALL, "--text", text], r"not UTF-8.*offset 7\b")

    def test_misspelt_key(self):
        text = self.small_experiment_text().replace("scored =", "scoerd =")
        line = text[: text.index("scoerd")].count("\n") + 1
        self.assert_refused_before_queueing(
            [self.write("typo.toml", text)], rf"typo\.toml:{line}\b.*scoerd.*scored"
        )

    def test_unsupported_architecture(self):
        model = self.copy_model(model_type="mamba", architectures=["MambaForCausalLM"])
        self.assert_refused([SMALL, "--model", model], "mamba")

    def test_cut_off_weights(self):
        file = self.copy_model() / "model.safetensors"
        file.write_bytes(file.read_bytes()[:-100])
        self.assert_refused([SMALL, "--model", file.parent], r"model\.safetensors is cut off")

    def test_nan_that_a_softmax_could_hide(self):
        model = self.model_with_weight("model.layers.1.self_attn.q_proj.weight", math.nan)
        self.assert_refused([SMALL, "--model", model], r"NaN.*layer 1\b")

    def test_infinity_in_an_mlp(self):
        model = self.model_with_weight("model.layers.0.mlp.gate_proj.weight", math.inf)
        self.assert_refused([SMALL, "--model", model], r"infinity.*layer 0\b")

    def test_model_that_cannot_be_fetched_is_a_failure_and_not_bad_input(self):
        arguments = [SMALL, "--model", "example/absent"]
        self.assert_refused(arguments, "example/absent.*HF_HUB_OFFLINE", status=1)


if __name__ == "__main__":
    unittest.main()
