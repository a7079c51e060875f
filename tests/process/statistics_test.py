"""Per-token figures, and the statistics that follow from them, checked with numpy."""

import json
import os
import re
import sys
import unittest

from lab import DATA, SMALL, TEXT, LabTest, rows

try:
    import numpy as np
except ImportError:
    # Once popped, a Python that lacks numpy too cannot start itself for ever.
    if not (python := os.environ.pop("KVLAB_PYTHON", None)):
        raise
    os.execv(python, [python, "-B", *sys.argv])

SCORED = 146  # Of SMALL.
PERCENTILES = {"max": 100, "p99_9": 99.9, "median": 50, "p0_1": 0.1, "min": 0} | {
    f"p{n}": n for n in (99, 95, 90, 75, 25, 10, 5, 1)
}
ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"\\": b"\\"}


def unescaped(text):
    def byte(match):
        return ESCAPES.get(match[1]) or bytes.fromhex(match[1][1:].decode())

    return re.sub(rb"\\(x..|.)", byte, text.encode())


def vocabulary(model):
    """Each token's bytes, by its id."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    byte_of = {chr(b): b for b in plain} | {chr(256 + i): b for i, b in enumerate(others)}
    tokens = json.loads((model / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    return {number: bytes(byte_of[c] for c in token) for token, number in tokens.items()}


def expected_statistics(tokens):
    kl, log_prob, ref_log_prob, top1 = (
        np.array([token[name] for token in tokens])
        for name in ("kl", "log_prob", "ref_log_prob", "top1")
    )
    delta_p = np.exp(log_prob) - np.exp(ref_log_prob)
    ppl, ref_ppl = np.exp(-log_prob.mean()), np.exp(-ref_log_prob.mean())
    expected = {
        "tokens": len(tokens),
        "mean_kl": kl.mean(),
        "top1": top1.mean(),
        "mean_delta_p": delta_p.mean(),
        "rms_delta_p": np.sqrt((delta_p**2).mean()),
        "ppl": ppl,
        "ref_ppl": ref_ppl,
        "ppl_ratio": ppl / ref_ppl,
        "ln_ppl_ratio": np.log(ppl / ref_ppl),
        "ppl_difference": ppl - ref_ppl,
        "nll_correlation": np.corrcoef(log_prob, ref_log_prob)[0, 1],
    }
    for name, percent in PERCENTILES.items():
        expected[f"{name}_kl"] = np.percentile(kl, percent)
        expected[f"{name}_delta_p"] = np.percentile(delta_p, percent)
    return expected


def key(row):
    return row["arm"], row["context"], row["recall"]


class StatisticsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def json(self, *arguments):
        return json.loads(self.kvctl(*arguments, "--format", "json"))

    def test_statistics_are_numpys_of_the_exported_tokens(self):
        arms = ("--arms", "unquantized,signed")
        report = self.json("run", SMALL, *arms, "--ends", "700,303,1111", "--recall", "1,0")
        tokens = self.json("results", "--table", "tokens")
        self.assertEqual(len(tokens), SCORED * len(report["spans"]))
        for i, span in enumerate(report["spans"]):
            own = tokens[i * SCORED : (i + 1) * SCORED]
            end = span["span_end"]
            self.assertEqual({(key(t), t["span_end"]) for t in own}, {(key(span), end)})
            self.assertEqual([t["position"] for t in own], list(range(end - SCORED, end)))
            self.assertAlmostEqual(np.mean([t["kl"] for t in own]), span["mean_kl"], 12)

        self.assertEqual(list(map(key, report["stats"])), list(map(key, report["arms"])))
        for row in report["stats"]:
            own = [t for t in tokens if key(t) == key(row)]
            for name, value in expected_statistics(own).items():
                np.testing.assert_allclose(row[name], value, rtol=1e-9, atol=1e-12, err_msg=name)
            for name in ("mean_kl", "top1", "mean_delta_p", "ppl_ratio"):
                in_order = self.assertEqual if row["arm"] == "unquantized" else self.assertLess
                in_order(row[f"{name}_low"], row[name])
                in_order(row[name], row[f"{name}_high"])
        self.assertEqual(self.json("results", "--table", "stats"), report["stats"])
        self.assertIn("Context 157, recall 1\n", self.kvctl("results", "--table", "stats"))

        layers = [
            {name: span[name] for name in ("arm", "context", "recall", "span_end")} | layer
            for span in report["spans"]
            for layer in span["layers"]
        ]
        self.assertGreater(layers[-1]["key_error"], 0)
        self.assertEqual(self.json("results", "--table", "layers"), layers)
        self.assertNotIn("layers", report)
        self.assertRegex(report["engine"], r"^[0-9a-f]{8,}$")
        self.assertEqual(self.kvctl("--version").split(), ["kvctl", report["version"]])

        signed = [t for t in tokens if t["arm"] == "signed"]
        self.assertEqual(self.json("results", "--table", "tokens", "--arms", "signed", 1), signed)
        worst = self.json("worst", "smollm:signed", "--count", 7)
        same = ("recall", "position", "token_id", "text", "kl", "top1")
        for got, token in zip(worst, sorted(signed, key=lambda t: -t["kl"])[:7], strict=True):
            self.assertEqual([got[name] for name in same], [token[name] for name in same])
            self.assertAlmostEqual(got["p"] - got["ref_p"], token["delta_p"], 12)
            self.assertGreater(len(unescaped(got["before"])), 196)
            self.assertIn(unescaped(got["before"] + got["text"]), TEXT.read_bytes())

    def test_reused_results_have_their_tokens_and_do_not_differ(self):
        first = self.kvctl("run", SMALL, "--arms", "signed", "--table", "tokens", "--format", "csv")
        report = self.json("run", SMALL, "--arms", "signed,outliers")
        self.assertEqual([span["reused"] for span in report["spans"]], [1, 1, 0, 0])
        self.assertEqual(
            self.kvctl("results", "--table", "tokens", "--arms", "signed", "--format", "csv"), first
        )
        self.assertIn("no difference", self.kvctl("compare", "1:signed", "2:signed"))
        (pair,) = self.json("compare", "1:signed", "outliers")["summary"]
        signed, outliers = (row["mean_kl"] for row in report["stats"])
        self.assertAlmostEqual(pair["difference"], signed - outliers, 12)
        self.assertTrue(pair["difference_low"] < pair["difference"] < pair["difference_high"])
        self.assertTrue(pair["ratio_low"] < pair["ratio_of_means"] < pair["ratio_high"])
        self.assertEqual(pair["larger_than_noise"], pair["difference_high"] < 0)

    def test_any_bytes_stay_text(self):
        line = '=1+1 @x "q", a;b\t\\n \x1b[2J <b>| é€𝄞 \u202e\n'
        text = self.write("odd.txt", line * 30)
        spans = ("--context", 8, "--scored", 150, "--ends", 200)
        self.kvctl("run", SMALL, "--arms", "signed", "--text", text, *spans)
        tokens = self.json("results", "--table", "tokens")
        pieces = vocabulary(DATA / "smollm/model")
        self.assertEqual(
            [unescaped(t["text"]) for t in tokens], [pieces[t["token_id"]] for t in tokens]
        )
        self.assertLessEqual({"=", "\\x1b", "\\xf0", '"'}, {t["text"] for t in tokens})
        self.assertEqual(
            [row["text"] for row in self.table("results", "--table", "tokens")],
            [re.sub(r"^(?= *[=+@-])", "'", t["text"]) for t in tokens],
        )
        for form in ("table", "markdown"):
            worst = self.kvctl("worst", "signed", "--count", 150, "--format", form)
            self.assertEqual(len(worst.splitlines()), 2 + 150)
            self.assertTrue(worst.replace("\n", "").isprintable())
            self.assertIn("€«𝄞»", worst)

        output, errors = self.finish(self.start_kvctl("results", "--table=stats", "--format=tsv"))
        self.assertEqual(rows(output)[0]["mean_kl_low"], "")
        self.assertIn("No intervals for signed: one span", errors)

    def test_no_results_give_empty_tables_and_bad_names_are_refused(self):
        self.kvctl("submit", SMALL, "--device", "none-such")
        for table in ("stats", "layers", "tokens"):
            self.assertEqual(self.json("results", "--table", table), [])
        self.assertIsNone(self.json("results")["engine"])
        for words, arguments in {
            "no result": ("worst", "signed"),
            'did you mean "signed"': ("worst", "signd"),
            "1 to 10000": ("worst", "signed", "--count", 0),
            "has no arm": ("results", "--table", "tokens", "--arms", "signed,x"),
            "needs --table": ("results", "--arms", "signed"),
        }.items():
            self.assertIn(words, self.refused(*arguments))


if __name__ == "__main__":
    unittest.main()
