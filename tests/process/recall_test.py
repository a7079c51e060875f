"""Recall depths, and texts of several files."""

import hashlib
import json
import os
import random
import struct
import unittest

from lab import SMALL, LabTest, figures, rows

# Each is one token of SMALL's model.
WORDS = (" the", " of", " and", " in", " to", " a")
CONTEXT, SCORED, END = 140, 40, 200
STUDY = f"""name = "study"
model.source = '{SMALL.with_name("model")}'
text.source = SOURCE
[spans]
context = {CONTEXT}
scored = {SCORED}
ends = [{END}]
RECALL
[[arm]]
name = "v4"
values = {{ grid = "signed", bits = 4 }}
[[arm]]
name = "v2"
values = {{ grid = "signed", bits = 2 }}
[[probe]]
name = "p"
kind = "projection_error"
values = {{ grid = "signed", bits = 2 }}
[[bar]]
name = "bar"
arms = ["v4"]
kl_at_most = "v2"
spans = 1
"""


class StudyCase(LabTest):
    def setUp(self):
        super().setUp()
        self.words = random.Random(1).choices(WORDS, k=END)
        self.write("words.txt", "".join(self.words))
        self.start_server()

    def study(self, recall=None, source='"words.txt"'):
        line = "" if recall is None else f"recall = {recall}"
        return self.write("study.toml", STUDY.replace("SOURCE", source).replace("RECALL", line))

    def results(self):
        return json.loads(self.kvctl("results", "--format", "json"))


class RecallTest(StudyCase):
    def test_each_depth_gives_the_figures_of_a_text_with_the_copy_written_in(self):
        self.start_worker()
        # In fp64, 0.29 * 100 is just under 29.
        positions = {"1": 100, "0": 0, "0.29": 28}
        spans = rows(self.kvctl("run", self.study("[1, -0.0, 0.29]"), "--format", "tsv"))
        probes = self.table("results", "--table", "probes")
        self.assertEqual([row["recall"] for row in spans[::2]], list(positions))
        self.assertEqual({row["reused"] for row in spans}, {"0"})
        self.assertEqual(len({row["mean_kl"] for row in spans}), 6)

        def at(depth, table, *columns):
            return [[row[c] for c in columns] for row in table if row["recall"] == depth]

        for depth, position in positions.items():
            words, first = list(self.words), END - SCORED - CONTEXT + position
            words[first : first + SCORED] = words[-SCORED:]
            self.write("planted.txt", "".join(words))
            plain = rows(self.run_tsv("study.toml", "--recall", "none", "--text", "planted.txt"))
            columns = ("arm", "mean_kl", "p99_kl", "ppl", "ref_ppl")
            self.assertEqual(at(depth, spans, *columns), at("", plain, *columns))
            plain = self.table("results", "--table", "probes")
            self.assertEqual(at(depth, probes, "value"), at("", plain, "value"))

    def test_every_report_tells_the_depths_apart(self):
        self.start_worker()
        table = self.kvctl("run", self.study("[0.9, 0.1]"))
        for part in ("\nContext 140, recall 0.9\n", "Ref ppl", "at context 140, recall 0.1: PASS"):
            self.assertIn(part, table)
        report = self.results()
        for key in ("verdicts", "bars"):
            self.assertEqual([row["recall"] for row in report[key]], [0.9, 0.1])
        self.assertEqual([row["recall"] for row in report["arms"]], [0.9, 0.9, 0.1, 0.1])
        self.assertIn("arm v2 (context 140, recall 0.1, end 200)", self.kvctl("status"))
        self.assertIn("in the context at depth 0.9 or 0.1", self.kvctl("show"))

        second = self.table("run", "study.toml", "--recall", "0.1,0.5", "--arms", "v2")
        self.assertEqual([(r["recall"], r["reused"]) for r in second], [("0.1", "1"), ("0.5", "0")])
        self.assertEqual(self.results()["overridden"], ["spans", "arms"])
        pairs = self.table("compare", "1:v2", "2:v2")
        self.assertEqual([(row["recall"], row["ratio"]) for row in pairs], [("0.1", "1")])
        self.assertIn("Left out at context 140, recall 0.9", self.kvctl("compare", "1:v2", "2:v2"))
        figures(self.kvctl("run", "study.toml", "--recall", "none", "--format", "tsv"))
        self.assertIn("recall depths or ends differ", self.refused("compare", "1:v2", "3:v2"))

        more = self.write("more.toml", '[[arm]]\nname = "exact"\n')
        extended = self.table("run", "--extend", 2, more)
        self.assertEqual([r["recall"] for r in extended if r["arm"] == "exact"], ["0.1", "0.5"])
        self.assertIn("that override", self.refused("submit", "--extend", 2, more, "--recall", 1))

    def test_a_dump_has_one_depth_and_no_results(self):
        self.start_worker()
        study = self.study("[0.25, 0.5]")
        self.assertIn("pick it with --recall", self.refused("dump", study, "-o", "out"))

        def dump(depth):
            self.kvctl("dump", study, "--recall", depth, "-o", depth)
            data = (self.folder / depth / "tokens.npy").read_bytes()
            tokens = struct.unpack(f"<{CONTEXT + SCORED}i", data[-4 * (CONTEXT + SCORED) :])
            return json.loads((self.folder / depth / "dump.json").read_text())["recall"], tokens

        depth, plain = dump("none")
        self.assertIsNone(depth)
        self.assertEqual(dump("0.5"), (0.5, plain[:50] + plain[-SCORED:] + plain[50 + SCORED :]))
        self.assertIn("is a dump", self.refused("results", 1))

    def test_smoke_keeps_the_depths_and_repeating_them_overrides_nothing(self):
        self.kvctl("submit", self.study("[0.25, 0.5]"), "--recall", "0.5,0.25")
        self.assertEqual(self.results()["overridden"], [])
        self.kvctl("submit", "study.toml", "--smoke")
        self.assertEqual(self.results()["experiment"]["spans"]["recall"], [0.25, 0.5])

    def test_bad_depths_are_refused_by_name(self):
        for recall, complaint in {
            "1.5": "recall is 1.5; allowed: 0 to 1",
            "nan": "recall is nan",
            "[0, -0.0]": "recall has 0 twice",
            "[]": "recall is an empty list",
            '"0.5"': "a number, with no quotes",
        }.items():
            self.assertRegex(self.refused("submit", self.study(recall)), f"toml:8: .*{complaint}")
        depths = ",".join(str(i / 1000) for i in range(1000))
        ends = ",".join(str(END + i) for i in range(34))
        for flags, complaint in {
            ("--recall", "50%"): '--recall has "50%"',
            ("--recall", "none,1"): '--recall has "none"',
            ("--recall", "nan"): "recall is nan",
            ("--context", "140,39"): "40 scored tokens, and the context has 39",
            ("--recall", depths, "--ends", ends): "make 102000 jobs",
        }.items():
            self.assertIn(complaint, self.refused("submit", self.study(0.5), *flags))


class SeveralFilesTest(StudyCase):
    def assert_text(self, arguments, source, contents):
        self.kvctl("submit", *arguments)
        expected = {"source": source, "sha256": hashlib.sha256(contents).hexdigest()}
        self.assertEqual(self.results()["experiment"]["text"], expected)

    def test_each_is_normalized_and_they_are_joined_in_order(self):
        self.write("a", b"\xef\xbb\xbfone\r")
        self.write("b", b"\ntwo")
        self.write("c,d", b"\xef\xbb\xbfthree")
        study = self.study(source='["a", "b", "c,d"]')
        self.assert_text([study], "a + b + c,d", b"one\n\ntwo\nthree")
        self.assert_text(["--text", "c,d", "--text=a", study], "c,d + a", b"three\none\n")
        self.assert_text([self.study(source='["b"]')], "b", b"\ntwo")

    def test_a_fault_names_its_file(self):
        self.write("latin", b"caf\xe9")
        self.write("empty", b"")
        os.truncate(self.write("large", b""), 33 << 20)
        for source, complaint in {
            '["words.txt", "latin"]': "latin:1: not UTF-8",
            '["words.txt", "empty"]': "empty is empty",
            '["words.txt", "absent"]': "absent: No such file",
            # Its zero bytes would be refused if it were read.
            '["large", "large"]': "large and the files before it are larger than the limit of 64",
            '["words.txt", "wikitext-2:dev"]': 'source is "wikitext-2:dev"',
            "[]": "source is an empty list",
        }.items():
            said = self.refused("submit", self.study(source=source))
            self.assertRegex(said, f"toml:3: .*{complaint}")


if __name__ == "__main__":
    unittest.main()
