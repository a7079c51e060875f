"""`kvctl plan`: figures worked by hand, and figures that a run then confirms."""

import json
import signal
import subprocess
import unittest

from lab import BIN, DATA, SMALL, LabTest, rows, wait_for

GIB = 2**30
QWEN35_4B = {
    "vocab_size": 248320,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "layer_types": (3 * ["linear_attention"] + ["full_attention"]) * 8,
}
SPAN = 65536 + 4096
STUDY = """
name = "study"
model.source = "./4b"
text.source = "wikitext-2:test"
spans = { context = 65536, scored = 4096, ends = [72000] }

[quantizer.two]
grid = "signed"
bits = 2
group = 32

[[arm]]
name = "plain"
keys = { like = "two", bits = 4 }
values = "two"
"""
WINDOWS = """
[[arm]]
name = "window"
values = { like = "two", keep = { as = "none", recent = 1000 } }

[[arm]]
name = "three"
values = { like = "two", bits = 3 }

[[arm]]
name = "matched"
values = { like = "two", keep = { as = "none", match_bits = "three" } }
"""


class PlanTest(LabTest):
    def plan(self, *arguments):
        return json.loads(self.kvctl("plan", *arguments, "--format", "json"))

    def study(self, more=""):
        """An experiment on a model that is only the config.json of Qwen3.5-4B."""
        config = json.loads((DATA / "golden/tiny-qwen35/config.json").read_text())
        config["text_config"] |= QWEN35_4B
        (self.folder / "4b").mkdir(exist_ok=True)
        self.write("4b/config.json", json.dumps(config))
        return self.write("study.toml", STUDY + more)

    def test_cache_sizes_of_the_studies_model(self):
        self.start_server()
        plan = self.plan(self.study(WINDOWS))
        plain, window, _, matched = plan["arms"]
        token_bytes = 8 * 2 * 4 * 256 * 2
        self.assertAlmostEqual(plain["unquantized_gib_1m"], token_bytes * 1e6 / GIB)
        self.assertAlmostEqual(plain["unquantized_gib"], token_bytes * SPAN / GIB)
        self.assertEqual((plain["key_bits"], plain["value_bits"], plain["bits"]), (4.5, 2.5, 3.5))
        self.assertAlmostEqual(plain["cache_gib_1m"], token_bytes * 1e6 * 3.5 / 16 / GIB)
        for suffix, length in (("", SPAN), ("_1m", 10**6)):
            self.assertAlmostEqual(window["value_bits" + suffix], 2.5 + 13.5 * 1000 / length)
            # One more bit for every token buys this many at 16 bits.
            self.assertEqual(matched["value_recent" + suffix], int(length / 13.5))
        self.assertIn("recurrent state", plan["notes"][-1])
        self.assertIn("no worker is connected", plan["notes"][0])
        self.assertIsNone(plan["seconds"])
        cuda = next(need for need in plan["memory"] if need["device"] == "cuda bf16")
        self.assertEqual(cuda["spilled_host_bytes"], 2 * SPAN * 2560 * 2)
        self.assertLess(cuda["least_bytes"], cuda["full_speed_bytes"] - cuda["spilled_host_bytes"])

    def test_arithmetic_of_the_studies_model(self):
        self.start_server()
        mlp = 3 * 9216
        delta_net = 2 * 2560 * (8192 + 4096 + 64 + 4096 + mlp)
        key_value = 2 * 2560 * 2048
        rest = 2 * 2560 * (8192 + 4096 + mlp)
        arm = SPAN * (21 * delta_net + 8 * key_value + 7 * rest) + 4096 * rest
        reference = arm + SPAN * 3 * delta_net
        logits = 2 * 4096 * 2560 * 248320
        attention = 4 * 16 * 256 * (7 * SPAN**2 / 2 + 4096 * (SPAN - 2048))
        flops = self.plan(self.study(WINDOWS), "--ends", "72000,144000")["flops"]
        self.assertEqual(flops["products"], 2 * (reference + 4 * (arm + 2 * logits)))
        self.assertEqual(flops["attention"], 2 * 5 * attention)

    def test_a_run_has_the_jobs_bits_and_memory_of_its_plan(self):
        self.start_server()
        self.start_worker()
        # A span within one tile, whatever the number of cores.
        brief = ("--context", "150,200", "--scored", 140, "--ends", 1300)
        for study in ((SMALL, "--recall", "0,1", *brief), (DATA / "golden/headroom.toml", *brief)):
            with self.subTest(study[0]):
                plan = self.plan(*study)
                ran = rows(self.run_tsv(*study))
                self.assertEqual(plan["jobs"]["total"], len(self.table("status")))
                planned = {(arm["arm"], arm["context"]): arm for arm in plan["arms"]}
                self.assertEqual(planned.keys(), {(r["arm"], int(r["context"])) for r in ran})
                for row in ran:
                    arm = planned[row["arm"], int(row["context"])]
                    for column in ("bits", "key_bits", "value_bits"):
                        # Which tokens attention pins is known only once it has run.
                        slack = 0.05 if "attended" in row["arm"] else 1e-8
                        self.assertAlmostEqual(arm[column], float(row[column]), delta=slack)
                peak = max(int(row["peak_device_bytes"]) for row in ran)
                needed = plan["memory"][0]["full_speed_bytes"]
                if study[0] == SMALL:
                    self.assertEqual(needed, peak)
                else:  # Its calibration is longer than these spans.
                    self.assertGreater(needed, peak)

    def test_the_least_memory_is_the_least_in_which_it_runs(self):
        self.start_server()
        least = self.plan(SMALL)["memory"][0]["least_bytes"]
        for limit, fits, status in ((least - 1, "no", 1), (least, "smaller tiles", 0)):
            worker = self.start_worker(f"rig-{limit}", "--memory-limit", limit)
            wait_for("the worker", lambda n=2 - status: len(self.table("workers")) == n)
            self.assertEqual(self.plan(SMALL)["workers"][-1]["fits"], fits)
            self.kvctl("run", SMALL, "--fresh", status=status)
            worker.send_signal(signal.SIGTERM)

    def test_jobs_are_shared_among_the_workers_that_can_run_them(self):
        self.start_server()
        for name in "abc":
            self.start_worker(name)
        self.start_worker("small", "--memory-limit", "8M")
        wait_for("the workers", lambda: len(self.table("workers")) == 4)
        self.assertTrue(all(float(w["attention_gflops"]) > 0 for w in self.table("workers")))
        study = (self.study(), "--context", 100, "--scored", 100)
        plan = self.plan(*study)
        first, *_, small = plan["workers"]
        self.assertEqual([w["jobs"] for w in plan["workers"]], [2, 0, 0, 0])
        self.assertEqual((small["fits"], small["left_out"]), ("no", "too little memory"))
        flops = plan["flops"]
        seconds = flops["products"] / first["product_flops"]
        seconds += flops["attention"] / first["attention_flops"]
        self.assertAlmostEqual(plan["seconds"], seconds / plan["efficiency"])

        plan = self.plan(*study, "--ends", "1000,2000,3000")
        self.assertEqual([w["jobs"] for w in plan["workers"]], [2, 1, 1, 0])
        self.assertEqual(plan["seconds"], max(w["seconds"] for w in plan["workers"]))
        plan = self.plan(*study, "--device", "CUDA")
        self.assertEqual({w["left_out"] for w in plan["workers"]}, {"not the --device"})
        self.assertIsNone(plan["seconds"])

    def test_layers_scripts_and_extensions(self):
        self.start_server()
        self.write("coder.py", "def quantize(x):\n    raise SystemExit\n")
        each = '[[arm]]\nname = "one"\nlayers = [{ at = "each", values = "two" }]\n'
        script = '[[arm]]\nname = "mine"\nvalues = { script = "coder.py" }\n'
        plan = self.plan(self.study(each + script))
        self.assertEqual(plan["jobs"]["total"], 1 + 1 + 8 + 1)
        self.assertEqual(plan["arms"][1]["value_bits"], (7 * 16 + 2.5) / 8)
        self.assertEqual([plan["arms"][-1][c] for c in ("key_bits", "bits")], [16, None])
        self.assertIn("A script's bits are unknown until run: mine", plan["notes"])

        self.kvctl("submit", SMALL)
        more = self.write("more.toml", '[[arm]]\nname = "more"\n')
        self.assertEqual(self.plan("--extend", 1, more)["jobs"]["total"], 1 + 6 * 2)

    def test_it_refuses_what_the_configuration_rules_out(self):
        self.start_server()
        study = self.study()
        long = ("--context", 300000, "--ends", 400000)
        self.assertIn("positions", self.refused("plan", study, *long))
        self.kvctl("plan", study, *long, "--rope", "yarn:4")
        for arm, cause in [
            ('layers = [{ at = [2], values = "two" }]', "no layer 2"),
            ('values = { like = "two", group = 512, outliers = 300 }', "outliers"),
        ]:
            study = self.study(f'[[arm]]\nname = "odd"\n{arm}\n')
            self.assertIn(cause, self.refused("plan", study))

    def test_without_the_configuration_it_gives_the_jobs_and_the_reason(self):
        self.start_server()
        for model, cause in (("/only/on/rigs", "not a folder"), ("a/b", "HF_HUB_OFFLINE")):
            plan = self.plan(SMALL, "--model", model)
            self.assertEqual(plan["jobs"]["total"], 11)
            self.assertEqual((plan["model"], plan["arms"][0]["bits"]), (None, None))
            self.assertIn(cause, plan["notes"][0])

    def test_kvctl_needs_no_library_of_a_backend(self):
        dynamic = subprocess.check_output(["readelf", "-d", BIN / "kvctl"], text=True)
        self.assertIn("(NEEDED)", dynamic)
        self.assertNotRegex(dynamic, r"\[lib(gomp|dnnl|hwy|cudart|cublas)")


if __name__ == "__main__":
    unittest.main()
