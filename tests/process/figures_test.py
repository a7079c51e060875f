"""The figures match the oracle, and do not depend on order or on how a file was saved."""

import json
import unittest

from lab import DATA, SMALL, TEXT, LabTest, figures, rows


class FiguresTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.worker = self.start_worker()

    def test_one_worker_matches_the_oracle_on_each_architecture(self):
        for name in ("llama", "smollm", "qwen2", "qwen3", "qwen35-odd"):
            with self.subTest(name):
                tsv = self.run_tsv(DATA / name / "experiment.toml")
                self.assert_matches_oracle(tsv, DATA / name / "expected.tsv")
                exact = [float(row["mean_kl"]) for row in rows(tsv) if row["arm"] == "unquantized"]
                self.assertEqual(exact, [0, 0])

    def test_fitted_quantizers_keep_rules_and_probes_match_the_oracle(self):
        for experiment in (DATA / "golden/headroom.toml", DATA / "llama/combinations.toml"):
            with self.subTest(experiment.name):
                tsv = self.run_tsv(experiment)
                self.assert_matches_oracle(tsv, experiment.with_suffix(".expected.tsv"))
                probes = self.kvctl("results", "--table", "probes", "--format", "tsv")
                self.assert_matches_oracle(probes, experiment.with_suffix(".probes.tsv"))

    def test_max_kl_is_the_worst_token(self):
        span = rows(self.run_tsv(SMALL))[-1]
        kls = [
            float(row["kl"])
            for row in self.table("results", "--table", "tokens")
            if (row["arm"], row["span_end"]) == (span["arm"], span["span_end"])
        ]
        self.assertAlmostEqual(float(span["max_kl"]) / max(kls), 1, delta=1e-6)

    def test_order_of_spans_changes_nothing(self):
        # This model has recurrent state, which could leak from one span into the next.
        experiment = DATA / "qwen35-odd/experiment.toml"
        forward = self.run_tsv(experiment, "--ends", "303,700,1111")
        self.worker.kill()
        self.start_worker("with-nothing-cached")
        backward = self.run_tsv(experiment, "--ends", "1111,700,303")
        self.assertEqual([row["span_end"] for row in rows(backward)][0], "1111")
        self.assertEqual(figures(backward), figures(forward))

    def test_byte_order_mark_and_crlf_change_nothing(self):
        def as_windows_saves_it(name, text):
            self.assertIn("\n", text[:600])
            return self.write(name, "\ufeff" + text.replace("\n", "\r\n"))

        experiment = as_windows_saves_it("windows.toml", self.small_experiment_text())
        text = as_windows_saves_it("windows.txt", TEXT.read_text("utf-8"))
        self.assertEqual(
            figures(self.run_tsv(experiment, "--text", text)), figures(self.run_tsv(SMALL))
        )

    def test_smoke_reports_that_tile_size_changes_next_to_nothing(self):
        experiment = DATA / "qwen35-odd/experiment.toml"
        table = self.kvctl("run", experiment, "--smoke", "--arms", "signed")
        self.assertRegex(table, r"Noise: .*rounding is -?\d")
        report = json.loads(self.kvctl("results", "--format", "json"))
        spans = [(span["context"], span["span_end"]) for span in report["spans"]]
        self.assertEqual(spans, [(768, 1024), (768, 2048)])
        # check.py allows an unquantized arm this much.
        self.assertLess(abs(report["noise"]["tile_kl"]), 1e-8)


if __name__ == "__main__":
    unittest.main()
