"""`kvctl dump` and `kvctl tables`, read back with numpy."""

import json
import os
import re
import signal
import struct
import sys
import time
import unittest
from subprocess import PIPE

from lab import DATA, SMALL, LabTest, figures, wait_for

try:
    import numpy as np
except ImportError:
    # Once popped, a Python that lacks numpy too cannot start itself for ever.
    if not (python := os.environ.pop("KVLAB_PYTHON", None)):
        raise
    os.execv(python, [python, "-B", *sys.argv])

# Of SMALL.
HEADS, KV_HEADS, HEAD_DIM, HIDDEN, TOKENS = 6, 2, 64, 36, 157 + 146
# Some 40 MB, which is more than the relay and the sockets hold.
LONG = ("--context", 6000, "--scored", 10, "--span", 6010, "--text", "long.txt")
HEADROOM = DATA / "golden/headroom.toml"


def files_in(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def load(folder, layer):
    return {file.stem: np.load(file) for file in (folder / f"layer{layer}").iterdir()}


def weight(name):
    data = (SMALL.with_name("model") / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    entry = json.loads(data[8:start])[name]
    first, last = entry["data_offsets"]
    assert entry["dtype"] == "F32"
    return np.frombuffer(data[start + first : start + last], "<f4").reshape(entry["shape"])


def attention_received(queries, keys):
    queries = queries.astype(np.float64).reshape(len(keys), -1, *queries.shape[1:])
    scores = queries @ keys[:, None].swapaxes(-1, -2) / np.sqrt(keys.shape[-1])
    scores = np.where(np.tri(keys.shape[1], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)).sum((1, 2))


def signed_grid(x, bits):
    groups, half = x.reshape(-1, 32), 2 ** (bits - 1)
    peak = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1)
    step = (peak / -half).astype(np.float16).astype(np.float32)
    return (np.clip(np.rint(groups / step), -half, half - 1) * step).reshape(x.shape)


class DumpCase(LabTest):
    def dump(self, *arguments, out="out", status=0, experiment=SMALL):
        """Returns what it said."""
        kvctl = self.start_kvctl("dump", experiment, *arguments, "-o", out)
        output, errors = self.finish(kvctl, status)
        self.assertEqual(output, "")
        return errors

    def variant(self, arms):
        return self.write("variant.toml", self.small_experiment_text() + arms)


class ContentsTest(DumpCase):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()
        self.out = self.folder / "out"

    def test_every_layer_has_the_arrays_that_attention_used(self):
        self.assertRegex(self.dump(), r"(?s)the dump is .* in 11 files\n.*wrote out: ")
        self.assertEqual(set(os.listdir(self.out)), {"dump.json", "tokens.npy", "layer0", "layer1"})
        tokens = np.load(self.out / "tokens.npy")
        self.assertEqual((tokens.dtype, tokens.shape), (np.int32, (TOKENS,)))
        cache = (KV_HEADS, TOKENS, HEAD_DIM)
        shapes = {"queries": (HEADS, TOKENS, HEAD_DIM), "keys": cache, "values": cache}
        shapes |= {"w_o": (HIDDEN, HEADS * HEAD_DIM), "received": (KV_HEADS, TOKENS)}
        for layer in (0, 1):
            arrays = load(self.out, layer)
            self.assertEqual({name: a.shape for name, a in arrays.items()}, shapes)
            self.assertEqual({a.dtype.name for a in arrays.values()}, {"float32"})
            expected = attention_received(arrays["queries"], arrays["keys"])
            np.testing.assert_allclose(arrays["received"], expected, rtol=1e-4, atol=1e-6)
            w_o = weight(f"model.layers.{layer}.self_attn.o_proj.weight")
            np.testing.assert_array_equal(arrays["w_o"], w_o)

        x = weight("model.embed_tokens.weight")[tokens]
        x = x / np.sqrt((x * x).mean(1, keepdims=True) + 0.003)
        x *= weight("model.layers.0.input_layernorm.weight")
        values = x @ weight("model.layers.0.self_attn.v_proj.weight").T
        values = values.reshape(TOKENS, KV_HEADS, HEAD_DIM).swapaxes(0, 1)
        np.testing.assert_allclose(load(self.out, 0)["values"], values, atol=1e-4)

        about = json.loads((self.out / "dump.json").read_text())
        self.assertEqual(about.pop("model")["source"], str(SMALL.with_name("model")))
        self.assertRegex(about.pop("text")["sha256"], "^[0-9a-f]{64}$")
        self.assertRegex(about.pop("device"), "^cpu")
        self.assertIsNone(about.pop("recall"))
        self.assertEqual(
            about, {"span": 303, "context": 157, "scored": 146, "arm": None, "layers": [0, 1]}
        )
        self.assertEqual(self.table("list")[0]["name"], "smollm-dump")

    def test_an_arm_adds_its_decoded_cache_and_changes_the_later_layers(self):
        self.dump("--span", 700, "--arm", "signed")
        self.dump("--span", 700, "--layers", "-1", out="exact")
        for layer in (0, 1):
            arrays = load(self.out, layer)
            for side, bits in (("keys", 5), ("values", 4)):
                decoded = signed_grid(arrays[side], bits)
                np.testing.assert_array_equal(arrays[f"decoded_{side}"], decoded)
            expected = attention_received(arrays["queries"], arrays["keys"])
            np.testing.assert_allclose(arrays["received"], expected, rtol=1e-4, atol=1e-6)
        exact = self.folder / "exact"
        self.assertEqual(set(os.listdir(exact)), {"dump.json", "tokens.npy", "layer1"})
        self.assertFalse(np.array_equal(load(exact, 1)["values"], load(self.out, 1)["values"]))

    def test_a_matched_window_and_its_sinks_show_their_high_copy(self):
        experiment = self.variant("""
            [[arm]]
            name = "window"
            values = { grid = "signed", bits = 2, keep = { sinks = 2, match_bits = "signed" } }
            """)
        self.dump("--arm", "window", "--layers", 0, experiment=experiment)
        arrays = load(self.out, 0)
        low = (arrays["decoded_values"] == signed_grid(arrays["values"], 2)).all((0, 2))
        high = np.isclose(arrays["decoded_values"], arrays["values"], 1e-3, 1e-6).all((0, 2))
        np.testing.assert_array_equal(low, ~high)
        self.assertRegex("".join("lh"[int(h)] for h in high), "^hhl+h{10,}$")

    def test_a_template_is_refused_and_one_of_its_arms_is_not(self):
        experiment = self.variant("""
            [[arm]]
            name = "one"
            [[arm.layers]]
            at = "each"
            values = { grid = "signed", bits = 3 }
            """)
        said = self.dump("--arm", "one", experiment=experiment, status=2)
        self.assertIn("an arm for each layer", said)
        self.dump("--arm", "one-layer1", experiment=experiment)
        first, second = load(self.out, 0), load(self.out, 1)
        np.testing.assert_array_equal(first["decoded_values"], first["values"])
        np.testing.assert_array_equal(second["decoded_values"], signed_grid(second["values"], 3))

    def test_bad_input_is_one_line_and_leaves_nothing(self):
        for arguments, complaint in (
            (("--layers", "0,x"), '--layers has "x"'),
            (("--layers", "0,0"), "twice"),
            (("--layers", "9"), "layer"),
            (("--span", "1e3"), "--span is"),
            (("--span", "10"), "cannot end before 303"),
            (("--span", "900000"), "tokens"),
            (("--arm", "signd"), '"signed"'),
            (("--arms", "signed"), "--arm"),
            (("--context", "10,20"), "one context"),
        ):
            with self.subTest(arguments):
                self.assertIn(complaint, self.dump(*arguments, status=2).splitlines()[-1])
                self.assertFalse(self.out.exists())

    def test_an_earlier_dump_is_refused_before_any_work_and_other_files_stay(self):
        (self.out / "layer7").mkdir(parents=True)
        self.write("out/notes.txt", "mine")
        self.assertIn("out/layer7 exists already", self.dump(status=2))
        self.assertEqual(self.table("list"), [])
        (self.out / "layer7").rmdir()
        self.dump("--layers", 0)
        before = files_in(self.out)
        self.assertEqual(before["notes.txt"], b"mine")
        self.dump("--layers", 1, status=2)
        self.assertEqual(files_in(self.out), before)
        self.kvctl("retry", 1, status=2)

    def test_tables_come_back_as_they_went_and_an_edit_counts(self):
        fitted = self.run_tsv(HEADROOM, "--arms", "dictionary", "--ends", 1300)
        said = self.finish(self.start_kvctl("tables", "-o", "out"))[1]
        self.assertRegex(said, r'wrote out/dictionary: \d+ files of arm "dictionary"')
        tables = sorted(self.out.glob("dictionary/layer*/values/low/dictionary.npy"))
        self.assertGreater(len(tables), 0)
        self.kvctl("tables", "-o", "out", status=2)

        text = HEADROOM.read_text().split("[calibration]")[0]
        text = text.replace('source = "', f'source = "{HEADROOM.parent}/')
        text = re.sub(r"(?m)^verdict = .*$", "", text)
        text += """
            [quantizer.given]
            grid = "dictionary"
            bits = 3
            dictionary_bits = 5
            basis = "hadamard"
            tables = "out/dictionary"
            [[arm]]
            name = "dictionary"
            keys = "given"
            values = "given"
            """
        given = (self.write("given.toml", text), "--ends", 1300)
        self.assertEqual(figures(self.run_tsv(*given)), figures(fitted))
        np.save(tables[0], np.load(tables[0]) * 0.5)
        self.assertNotEqual(figures(self.kvctl("run", *given, "--format", "tsv")), figures(fitted))

    def test_an_experiment_without_tables_says_so(self):
        self.kvctl("submit", SMALL, "--device", "absent")
        said = self.refused("tables", 1, "-o", "out")
        self.assertIn("its prepare job is not done", said)
        self.run_tsv(SMALL, "--arms", "signed")
        said = self.finish(self.start_kvctl("tables", "-o", "out"))[1]
        self.assertIn("experiment 2 has no tables", said)
        self.assertFalse(self.out.exists())


class FaultsTest(DumpCase):
    def start_long_dump(self):
        """Returns a kvctl that is stopped in mid-dump."""
        self.write("long.txt", (DATA / "golden/tiny-qwen35/text.txt").read_text() * 4)
        kvctl = self.start_kvctl("dump", SMALL, *LONG, "-o", "out")
        wait_for("the size", lambda: "the dump is" in kvctl.log.read_text())
        kvctl.send_signal(signal.SIGSTOP)
        return kvctl

    def state(self):
        return "".join(row["state"] for row in self.table("list")[:1])

    def test_a_killed_kvctl_frees_the_worker_and_leaves_no_array(self):
        self.start_server()
        self.start_worker()
        self.start_long_dump().kill()
        wait_for("the cancel", lambda: self.state() == "cancelled")
        self.assertEqual(list(self.folder.glob("out/**/*.npy")), [])
        self.dump("--layers", 0)

    def test_ctrl_c_cancels_a_dump_that_is_still_queued(self):
        self.start_server()
        kvctl = self.start_kvctl("dump", SMALL, "-o", "out")
        wait_for("the submit", lambda: self.state() == "queued")
        kvctl.send_signal(signal.SIGINT)
        self.finish(kvctl, 130)
        wait_for("the cancel", lambda: self.state() == "cancelled")
        self.assertFalse((self.folder / "out").exists())

    def test_a_lost_attempt_runs_again_and_gives_the_same_files(self):
        self.start_server("--lease-seconds", 2)
        worker = self.start_worker()
        kvctl = self.start_long_dump()
        worker.kill()
        kvctl.send_signal(signal.SIGCONT)
        self.start_worker("other")
        self.assertIn("starting again", self.finish(kvctl)[1])
        self.dump(*LONG, out="again")
        self.assertTrue(files_in(self.folder / "out") == files_in(self.folder / "again"))

    def test_a_slow_reader_holds_up_nothing_else_and_is_no_stall(self):
        self.start_server("--stall-seconds", 3)
        self.start_worker()
        kvctl = self.start_long_dump()
        time.sleep(6)
        self.assertEqual(self.state(), "running")
        kvctl.send_signal(signal.SIGCONT)
        self.finish(kvctl)
        self.assertEqual(self.table("status", 1)[1]["attempts"], "1")

    def test_a_restart_is_a_clear_error_and_leaves_no_job(self):
        server = self.start_server()
        self.start_worker()
        kvctl = self.start_long_dump()
        server.kill()
        server.wait()
        kvctl.send_signal(signal.SIGCONT)
        self.assertIn("the dump was cut off", self.finish(kvctl, 1)[1])
        self.assertFalse((self.folder / "out").exists())
        self.start_server(listen=self.environment["KVLAB_SERVER"])
        self.assertEqual(self.state(), "cancelled")
        self.dump("--layers", 0)


class ReachTest(DumpCase):
    def test_each_token_serves_its_own_end_of_a_dump(self):
        init = self.start("kvlab-server", "access", "init", "--db", "queue.db", stdout=PIPE)
        rig, client = re.findall(r"KVLAB_TOKEN=(\S+)", self.finish(init)[0])
        self.start_server()
        self.environment["KVLAB_TOKEN"] = rig
        self.start_worker()
        self.assertIn("is a worker token", self.dump(status=2))
        self.kvctl("tables", "-o", "out", status=2)
        self.environment["KVLAB_TOKEN"] = client
        self.dump("--layers", 0)
        self.assertEqual(load(self.folder / "out", 0)["keys"].shape, (KV_HEADS, TOKENS, HEAD_DIM))


if __name__ == "__main__":
    unittest.main()
