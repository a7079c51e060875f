"""How the programs choose, check and lose a device. CUDA is the shim's, or has no card."""

import json
import subprocess
import unittest

from lab import BIN, DATA, SMALL, LabTest, rows, wait_for

WORKER_ON_SHIM = "../tests/kvlab-worker-on-shim"
STANDALONE_ON_SHIM = "../tests/kvlab-standalone-on-shim"
BRIEF = ("--context", 20, "--scored", 12, "--ends", 100)


class DeviceTest(LabTest):
    def run_program(self, *command, status=0):
        return self.finish(self.start(*command, stdout=subprocess.PIPE), status)

    def test_self_check_with_no_card_uses_the_cpu_and_says_why(self):
        table, log = self.run_program("kvlab-worker", "--self-check")
        self.assertRegex(log, r"using the CPU: .*CUDA")
        results = {row["operation"]: (row["result"], row["device"]) for row in rows(table)}
        self.assertLessEqual({"Attend", "CodeRows", "DeltaRule", "MatMul"}, results.keys())
        self.assertEqual(set(results.values()), {("ok", "cpu fp32")})

    def test_a_device_that_is_named_is_never_swapped_for_the_cpu(self):
        for flags, status, cause in [
            (("--device", "CUDA:0"), 1, "CUDA"),
            (("--device", "cuda:x"), 2, "allowed: auto, cpu, cuda:N"),
            (("--device", "cuda:-1"), 2, "allowed: auto, cpu, cuda:N"),
            (("--precision", "bf16"), 2, "fp32 only"),
        ]:
            with self.subTest(flags):
                _, log = self.run_program("kvlab-worker", "--self-check", *flags, status=status)
                self.assertIn(cause, log.splitlines()[-1])

    def test_a_card_that_cannot_be_used_is_named_to_whoever_runs_an_experiment(self):
        self.start_server()
        self.write("old-driver", "")
        self.start(WORKER_ON_SHIM, "--name", "unlucky")
        self.start_worker("cardless")
        wait_for("both workers", lambda: len(self.table("workers")) == 2)
        _, said = self.finish(self.start_kvctl("run", SMALL, *BRIEF))
        (warning,) = (line for line in said.splitlines() if "instead of its GPU" in line)
        self.assertRegex(warning, "unlucky runs on the CPU .* driver goes up to CUDA 12")

    def test_a_device_that_disagrees_takes_no_jobs(self):
        self.start_server()
        self.kvctl("submit", SMALL)
        self.write("disagree", "")
        _, log = self.run_program(WORKER_ON_SHIM, status=1)
        self.assertIn("cannot run jobs: its MatMul", log)
        self.assertEqual(self.table("workers"), [])

    def test_a_fast_kernel_that_fails_gives_way_with_a_warning(self):
        self.environment["KVLAB_CUDNN"] = str(BIN / "../tests/libcudnn_stand_in.so")
        self.environment["KVLAB_KERNELS"] = "cuDNN"
        self.write("delta-net-disagrees", "")
        self.write("attention-crashes", "")
        table, log = self.run_program(WORKER_ON_SHIM, "--self-check")
        results = {row["operation"]: row["result"] for row in rows(table)}
        self.assertEqual(results, {"MatMul": "ok", "delta-net": "gave way", "cudnn": "ok"})
        self.assertEqual(
            rows(table)[0]["device"],
            "cuda bf16 (CPU shim) + cuDNN 9.19.0 + plain attention + plain delta-net",
        )
        for kernel in ("attention", "delta-net"):
            self.assertEqual(log.count(f"the fast kernel {kernel} is replaced"), 1)

    def test_results_name_their_kernels_and_are_reused_only_under_the_same(self):
        self.start_server()
        outcomes = []
        for kernels in ("delta-net", "no-delta-net", "no-delta-net"):
            worker = self.start(WORKER_ON_SHIM, "--kernels", kernels)
            (row,) = self.table("run", SMALL, *BRIEF, "--arms", "unquantized")
            outcomes.append((row["device"].partition(")")[2], row["reused"]))
            worker.terminate()
            worker.wait()
        plain = " + plain delta-net"
        self.assertEqual(outcomes, [("", "0"), (plain, "0"), (plain, "1")])

    def test_a_worker_that_loses_its_context_starts_afresh_and_finishes(self):
        self.start_server()
        self.write("lose-context", "")
        worker = self.start(WORKER_ON_SHIM)
        (row,) = rows(self.run_tsv(SMALL, *BRIEF, "--smoke", "--arms", "unquantized"))
        self.assertRegex(worker.log.read_text(), r"failed: .*\n.*context was lost; restarting")
        self.assertRegex(row["device"], r"^cuda bf16 \(")
        self.assertEqual(float(row["mean_kl"]), 0)
        self.assertGreater(int(row["peak_device_bytes"]), 0)
        self.assertRegex(self.kvctl("results"), r"bf16.*fp32")
        self.run_program(WORKER_ON_SHIM, status=1)  # The card is still taken.

    def test_the_plan_says_whether_a_card_keeps_the_weights(self):
        self.start_server()
        study = (SMALL, "--context", 20, "--scored", 10, "--ends", 431)

        def plan():
            return json.loads(self.kvctl("plan", *study, "--format", "json"))

        need = next(need for need in plan()["memory"] if need["device"] == "cuda fp32")
        enough = need["with_weights_bytes"]
        peaks = []
        for limit, weights in ((enough, "kept"), (enough - 1, "uploaded in each pass")):
            flags = ("--precision", "fp32", "--memory-limit", limit, "--name", limit)
            worker = self.start(WORKER_ON_SHIM, *flags)
            wait_for("the worker", lambda: len(self.table("workers")) > len(peaks))
            planned = {one["name"]: one["weights"] for one in plan()["workers"]}
            self.assertEqual(planned[str(limit)], weights)
            ran = self.table("run", *study, "--fresh")
            peaks.append(max(int(row["peak_device_bytes"]) for row in ran))
            worker.terminate()
            worker.wait()
        self.assertEqual(peaks[1], need["full_speed_bytes"])
        self.assertTrue(peaks[1] < peaks[0] <= enough)

    def test_a_card_has_one_worker_at_a_time(self):
        self.start_server()
        first = self.start(WORKER_ON_SHIM)
        wait_for("the first worker", lambda: self.table("workers"))
        for device in ("auto", "cuda:0"):
            _, log = self.run_program(WORKER_ON_SHIM, "--device", device, status=1)
            self.assertIn("another kvlab-worker is using", log)
        self.run_program(WORKER_ON_SHIM, "--self-check")
        first.kill()
        first.wait()
        _, log = self.run_program(WORKER_ON_SHIM, "--exit-when-idle", 1)
        self.assertIn("on cuda bf16", log)

    def test_standalone_program_matches_the_oracle_in_fp32(self):
        table, _ = self.run_program(STANDALONE_ON_SHIM, "run", SMALL, "--precision", "fp32")
        self.assert_matches_oracle(table, SMALL.with_name("expected.tsv"))

    def test_calibration_keep_rules_and_probes_on_cuda_match_the_cpu(self):
        # The shim is too slow for the spans on which the CPU is held to the oracle.
        study = (DATA / "llama/combinations.toml", "--context", 20, "--scored", 110, "--ends", 431)
        self.start_server()
        self.start_worker()
        self.run_tsv(*study)
        for table in ("spans", "probes"):
            on_cpu = self.write(
                "cpu.tsv", self.kvctl("results", "--table", table, "--format", "tsv")
            )
            flags = ("--precision", "fp32", "--table", table)
            tsv, _ = self.run_program(STANDALONE_ON_SHIM, "run", *study, *flags)
            self.assert_matches_oracle(tsv, on_cpu)

    def test_a_survey_on_cuda_matches_the_cpu(self):
        self.start_server()
        self.start_worker()
        search = ("--bits", "2,4", "--recall", "none", "--trials", 12, "-o", "best.toml")
        self.kvctl("search", SMALL, *BRIEF, *search)
        survey = self.table("list", "--rounds", "--name", "survey")[0]["id"]
        # With only a dozen queries, one token's codes can halve or double a figure.
        again = ("run", survey, "--scored", 44, "--ends", 200, "--table", "probes")
        on_cpu = self.table(*again)
        self.start(WORKER_ON_SHIM)
        on_cuda = self.table(*again, "--device", "cuda")
        self.assertGreater(len(on_cpu), 40)
        for expected, row in zip(on_cpu, on_cuda, strict=True):
            # In bf16 a few values take other codes, and a few other tokens are dropped.
            self.assertAlmostEqual(
                float(row["value"]),
                float(expected["value"]),
                delta=0.25 * float(expected["value"]) + 0.002,
            )
        # Those differences must cancel out, or bf16 would bias a search.
        ratios = [
            float(row["value"]) / float(expected["value"])
            for expected, row in zip(on_cpu, on_cuda, strict=True)
        ]
        self.assertAlmostEqual(sum(ratios) / len(ratios), 1, delta=0.03)

    def test_standalone_program_needs_only_the_c_library(self):
        dynamic = subprocess.check_output(["readelf", "-d", BIN / "kvlab-standalone"], text=True)
        needed = [line for line in dynamic.splitlines() if "(NEEDED)" in line]
        self.assertTrue(needed)
        for line in needed:
            self.assertRegex(line, r"\[(libc|libm|ld-linux[^.]*)\.so")

    def test_standalone_program_says_what_it_cannot_fetch(self):
        _, log = self.run_program(STANDALONE_ON_SHIM, "run", "e22n", status=2)
        self.assertIn("cannot fetch wikitext-2:test; give a file", log)


if __name__ == "__main__":
    unittest.main()
