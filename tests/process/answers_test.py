"""Samples with answers, from a file or as needles, and experiments that are run again by id."""

import json
import re
import shutil
import unittest
from xml.etree import ElementTree

from eviction_test import FOLDER, stored
from lab import DATA, SMALL, TEXT, LabTest, figures, rows, wait_for

EXPERIMENT = FOLDER / "samples.toml"
LINES = (FOLDER / "samples.jsonl").read_text().splitlines()
NEEDLES = f"""name = "hay"
model.source = "{DATA}/llama/model"
text.source = "{TEXT}"

[[arm]]
name = "plain"
values = {{ grid = "signed", bits = 4 }}

[needles]
context = [900, 600]
samples = 2
questions = 5
"""
PREPEND = {"type": "Prepend", "prepend": "▁"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
MARKING = {
    "llama2": {"normalizer": {"type": "Sequence", "normalizers": [PREPEND, REPLACE]}},
    "metaspace": {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": False}},
}


def parts(*texts):
    """A sample of which every second text is an answer."""
    return {"parts": [{"text": text, "scored": i % 2 == 1} for i, text in enumerate(texts)]}


class AnswersTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.start_worker()

    def study(self, more):
        text = EXPERIMENT.read_text().replace('source = "', f'source = "{FOLDER}/')
        return self.write("study.toml", text + more)

    def samples(self, *records):
        return self.write("own.jsonl", "\n".join(map(json.dumps, records)))

    def scored(self, records, *flags):
        """For each record, the position, id and reference log-probability of its scored tokens."""
        self.kvctl(
            "run", EXPERIMENT, "--samples", self.samples(*records), "--arms", "coarse", *flags
        )
        found = [[] for _ in records]
        for t in json.loads(self.kvctl("results", "--table", "tokens", "--format", "json")):
            found[t["span_end"] - 1].append((t["position"], t["token_id"], t["ref_log_prob"]))
        return found

    def assert_same_scores(self, found, expected):
        self.assertEqual([token[:2] for token in found], [token[:2] for token in expected])
        for token, other in zip(found, expected, strict=True):
            self.assertAlmostEqual(token[2], other[2], places=3)

    def marker_model(self, name, **stages):
        """The tiny model, with its tokens spelt as SentencePiece spells them."""
        folder = shutil.copytree(TEXT.parent, self.folder / name)
        text = (folder / "tokenizer.json").read_text().replace("Ġ", "▁").replace("Ċ", "\\n")
        blank = dict.fromkeys(("normalizer", "pre_tokenizer", "post_processor", "decoder"))
        (folder / "tokenizer.json").write_text(json.dumps(json.loads(text) | blank | stages))
        return folder

    def test_kl_and_exact_match_transformers(self):
        for model, expected in stored("samples"):
            with self.subTest(model):
                self.assert_matches_oracle(self.run_tsv(EXPERIMENT, "--model", model), expected)

    def test_spans_of_a_text_have_no_exact(self):
        self.assertEqual(
            {row["exact"] + row["ref_exact"] for row in self.table("run", SMALL)}, {""}
        )

    def test_how_the_file_was_saved_changes_nothing(self):
        clean = self.run_tsv(EXPERIMENT)
        saved = self.write("saved.jsonl", "\ufeff\r\n" + "\r\n \r\n".join(LINES))
        again = self.kvctl("run", EXPERIMENT, "--samples", saved, "--format", "tsv")
        self.assertEqual(figures(again), figures(clean))
        self.assertEqual(
            [row["exact"] for row in rows(again)], [row["exact"] for row in rows(clean)]
        )
        self.assertEqual({row["reused"] for row in rows(again)}, {"1"})
        self.assertIn("no difference", self.kvctl("compare", "1:coarse", "2:coarse"))

    def test_an_array_gives_the_figures_of_lines_and_runs_again(self):
        clean = figures(self.run_tsv(EXPERIMENT))
        for indent in (None, 2):
            file = self.write("all.json", json.dumps(list(map(json.loads, LINES)), indent=indent))
            self.assertEqual(figures(self.run_tsv(EXPERIMENT, "--samples", file)), clean)
        self.assertEqual(figures(self.run_tsv(3)), clean)

    def test_each_spelling_of_a_sample_scores_the_same_tokens(self):
        start = " the end of the war"
        clean, *others = self.scored(
            [
                {"prompt": start + " in", "answer": " the"},
                {"prompt": start + " in ", "answer": "the"},
                {"prompt": start + " in", "answer": "the"},
                {"prompt": start + " in ", "answer": " the"},
                {"prompt": start + " in t", "answer": "he", "verbatim": True},
                {"prompt": start, "gen_prefix": "in", "answer": " the"},
                {"input": start, "gen_prefix": "in", "outputs": ["the", "the", "the"], "index": 0},
                {"input": start, "answer_prefix": " in ", "outputs": ["the"]},
                {"context": start, "question": " ", "answer_prefix": "in", "answer": ["the"]},
                {"parts": [{"text": start + " i"}, {"text": "n"}, {"text": "the", "scored": True}]},
            ]
        )
        self.assertEqual(len(clean), 1)
        for other in others:
            self.assert_same_scores(other, clean)
        self.assertRegex(self.kvctl("results"), r"put exactly one space[^;]* 3,\s+4,\s+10;")

    def test_an_answer_has_the_tokens_that_follow_its_prompt(self):
        def records(start):
            return [
                {"prompt": start, "answer": " of the"},
                {"input": start, "outputs": ["of the"]},
                {"context": start, "question": " in", "answer": "the"},
                parts(start, " of", " the", " war", ", and", " the"),
                parts(start, " of t", "he", " war"),
            ]

        expected = self.scored(records(" the end"))
        self.assertEqual([len(tokens) for tokens in expected[:3]], [2, 2, 1])
        # What follows an answer changes none of its tokens.
        self.assertEqual(expected[4][0][1], expected[0][0][1])
        self.assertNotEqual(expected[4][1][1], expected[0][1][1])
        for name, stages in MARKING.items():
            found = self.scored(records("the end"), "--model", self.marker_model(name, **stages))
            for tokens, own in zip(found, expected, strict=True):
                with self.subTest(name):
                    self.assert_same_scores(tokens, own)

    def test_only_the_start_of_a_needles_sample_gets_a_space_marker(self):
        text = self.write("plain.txt", re.sub(r"[^ -~]", "", TEXT.read_text()[:9000]))

        def measure(model):
            flags = ("--model", model, "--text", text)
            self.kvctl("run", self.write("hay.toml", NEEDLES), *flags)
            tokens = json.loads(self.kvctl("results", "--table", "tokens", "--format", "json"))
            said = self.refused("run", self.write("hay.toml", NEEDLES + "distractors = 99"), *flags)
            facts = int(re.search(r"take (\d+) tokens", said)[1])
            return [(token["position"], token["token_id"]) for token in tokens], facts

        answers, facts = measure(self.marker_model("unmarked", normalizer=REPLACE))
        for name, stages in MARKING.items():
            found, own_facts = measure(self.marker_model(name, **stages))
            self.assertEqual(found, answers)
            self.assertIn(own_facts - facts, (0, 1))

    def test_eviction_comes_between_the_context_and_the_question(self):
        context, question = " " + " ".join(TEXT.read_text().split()[:80]), " at the end of"
        answer = {"text": " the", "scored": True}
        marked = {"parts": [{"text": context}, {"text": question, "question": True}, answer]}
        asked = {"context": context, "question": " at the", "answer_prefix": " end of"}
        file = self.samples(
            asked | {"answer": ["the"], "task": "qa_1", "max_new_tokens": 32},
            marked,
            {"parts": [{"text": context}, {"text": question, "scored": True}, answer]},
            {"prompt": context + question, "answer": " the"},
            {"context": "", "question": question, "answer": "the"},
        )
        self.kvctl("run", EXPERIMENT, "--samples", file, "--arms", "evicted")
        tokens = json.loads(self.kvctl("results", "--table", "tokens", "--format", "json"))
        kvpress, ours, scored, whole, empty = {t["span_end"]: t["kl"] for t in tokens}.values()
        self.assertGreater(scored, 1e-3)
        self.assertAlmostEqual(kvpress, scored, places=4)
        self.assertAlmostEqual(ours, scored, places=4)
        self.assertLess(max(whole, empty), 1e-6)
        self.kvctl("run", EXPERIMENT, "--samples", self.samples(marked))
        self.assertNotIn("before any eviction", self.kvctl("results"))

    def test_plan_refuses_samples_that_are_too_long(self):
        def plan(count, tokens, *flags):
            file = self.samples(*[{"prompt": "1" * tokens, "answer": " a"}] * count)
            return ("plan", EXPERIMENT, "--samples", file, *flags)

        self.assertIn(
            "past the model's", self.refused(*plan(1, 9000, "--model", DATA / "llama/model"))
        )
        too_many = plan(129, 1 << 17)
        self.assertIn("at most 16777216", self.refused(*too_many))
        bare = self.folder / "bare"
        bare.mkdir()
        shutil.copy(TEXT.parent / "config.json", bare)
        self.assertIn("more than 16777216", self.kvctl(*too_many, "--model", bare))
        many = NEEDLES.replace("samples = 2", "samples = 2000") + "distractors = 1000"
        flags = ("--context", 90000, "--model", TEXT.parent)
        self.assertIn(
            "more than 16777216", self.kvctl("plan", self.write("hay.toml", many), *flags)
        )

    def test_a_bad_line_is_refused_by_its_number(self):
        for line, said in (
            ('{"prompt": "a", "answer": "b"', "not JSON"),
            ('["a", "b"]', "object"),
            ('{"question": "a", "answer": "b"}', "is no sample"),
            ('{"context": "c", "prompt": "a", "answer": "b"}', "would not be read"),
            ('{"prompt": "a"}', '"answer" is missing'),
            ('{"prompt": "a", "answer": ""}', "needs some text"),
            ('{"prompt": "a", "answer": true}', "expected a string"),
            ('{"parts": [{"text": "a"}]}', "no part has"),
            ('{"parts": [{"text": "a", "score": true}, {"text": "b", "scored": true}]}', "score"),
            ('{"input": "a", "outputs": []}', "one output or more"),
        ):
            file = self.write("bad.jsonl", f"{LINES[0]}\n\n{line}\n")
            message = self.refused("run", EXPERIMENT, "--samples", file)
            self.assertIn("bad.jsonl, line 3", message)
            self.assertIn(said, message)
        self.assertIn(
            "no sample", self.refused("run", EXPERIMENT, "--samples", self.write("e", "\n"))
        )
        self.assertEqual(self.table("list"), [])
        bare = self.write("bare.jsonl", LINES[0] + '\n{"prompt": "", "answer": "b"}')
        self.assertIn(
            "sample 2 starts with an answer", self.refused("run", EXPERIMENT, "--samples", bare)
        )

    def test_calibrating_on_short_samples_is_refused(self):
        prompt = " ".join(f"word{i} of the" for i in range(12))
        file = self.write("one.jsonl", json.dumps({"prompt": prompt, "answer": " end"}))
        self.write("seen.txt", f"{prompt} end\n" + "more text " * 100)
        study = self.study(
            '[[arm]]\nname = "fitted"\nvalues = { grid = "kmeans", bits = 2 }\n'
            '[calibration]\nsource = "seen.txt"\ntokens = 200\n'
        )
        self.assertIn("overlap the samples", self.refused("run", study, "--samples", file))

    def test_a_bos_in_the_text_is_not_doubled(self):
        bos = "<|begin_of_text|>"
        lines = [
            json.dumps({"prompt": start + "one two", "answer": " three"}) for start in ("", bos)
        ]
        file = self.write("bos.jsonl", "\n".join(lines))
        flags = ("--samples", file, "--model", DATA / "llama/model", "--arms", "coarse")
        added, written = self.table("run", EXPERIMENT, *flags)
        self.assertEqual(added["ref_ppl"], written["ref_ppl"])
        self.assertIn("samples 1 and 2 are equal", self.kvctl("results"))

    def test_short_samples_share_passes_and_rigs_take_whole_packs(self):
        self.start_worker("second")
        wait_for("both workers", lambda: len(self.table("workers")) == 2)
        lines = [json.dumps({"prompt": f"number {i} is", "answer": " odd"}) for i in range(300)]
        file = self.write("many.jsonl", "\n".join(lines))
        self.kvctl("run", EXPERIMENT, "--samples", file, "--arms", "coarse")
        spans = json.loads(self.kvctl("results", "--format", "json"))["spans"]
        self.assertEqual([span["span_end"] for span in spans], list(range(1, 301)))
        # Three packs, and a rig with nothing left may join the other on its last ones.
        self.assertLessEqual(sum(span["reference_seconds"] > 0 for span in spans), 6)

    def test_each_sample_of_a_pack_has_its_own_script_module(self):
        self.write(
            "count.py",
            "sizes = set()\n\ndef quantize(x, info):\n"
            "    sizes.add(x.shape[1])\n    return x, len(sizes)\n",
        )
        study = self.study('[[arm]]\nname = "own"\npreset = { script = "count.py" }\n')
        self.assertEqual({row["bits"] for row in self.table("run", study, "--arms", "own")}, {"1"})

    def test_a_sample_that_a_script_fails_on_fails_alone_in_its_pack(self):
        self.write(
            "picky.py", "def quantize(x, info):\n    assert x.shape[1] < 50\n    return x, 16\n"
        )
        study = self.study('[[arm]]\nname = "own"\npreset = { script = "picky.py" }\n')
        prompts = ["one is", "two is", "long " * 60 + "is", "four is", "five is"]
        lines = [json.dumps({"prompt": prompt, "answer": " odd"}) for prompt in prompts]
        file = self.write("five.jsonl", "\n".join(lines))
        self.kvctl("run", study, "--samples", file, "--arms", "own", status=2)
        spans = rows(self.kvctl("results", "--format", "tsv", status=2))
        self.assertEqual([span["span_end"] for span in spans], ["1", "2", "4", "5"])

    def test_tables_intervals_and_plots_show_exact(self):
        spans = self.table("run", EXPERIMENT)
        shares = {}
        for arm in self.table("results", "--table", "stats"):
            own = [float(row["exact"]) for row in spans if row["arm"] == arm["arm"]]
            shares[arm["arm"]] = share = sum(own) / len(own)
            self.assertAlmostEqual(float(arm["exact"]), share)
            self.assertTrue(0 < float(arm["exact_low"]) < share < float(arm["exact_high"]) < 1)
        for arm in self.table("results", "--table", "arms"):
            self.assertAlmostEqual(float(arm["exact"]), shares[arm["arm"]])
        compared = json.loads(self.kvctl("compare", "coarse", "unquantized", "--format", "json"))
        (summary,) = compared["summary"]
        self.assertAlmostEqual(
            summary["exact_difference"], shares["coarse"] - shares["unquantized"]
        )
        self.assertTrue(summary["exact_difference_low"] < 0 < summary["exact_difference_high"])
        self.assertIn("Ref exact", self.kvctl("results"))
        self.assertIn("predicted before any eviction", self.kvctl("results"))
        self.assertIn("exact answers against bits", self.kvctl("report", "--format", "svg"))

    def test_the_tokens_table_has_the_answers_alone(self):
        self.kvctl("run", EXPERIMENT, "--arms", "coarse")
        tokens = json.loads(self.kvctl("results", "--table", "tokens", "--format", "json"))
        answers = [part["text"] for part in json.loads(LINES[2])["parts"] if part.get("scored")]
        self.assertEqual("".join(t["text"] for t in tokens if t["span_end"] == 3), "".join(answers))

    def test_a_bar_holds_the_pooled_exact(self):
        self.kvctl("run", EXPERIMENT)
        share = float(self.table("results", "--table", "arms")[0]["exact"])
        tests = {
            "below": f"exact_at_least = {share - 0.01}",
            "above": f"exact_at_least = {share + 0.01}",
            "own": 'exact_at_least = 1\nrelative_to = "reference"',
            "twice": 'exact_at_least = 2\nrelative_to = "coarse"',
        }
        bars = "".join(
            f'[[bar]]\nname = "{n}"\narms = "unquantized"\n{t}\n' for n, t in tests.items()
        )
        verdicts = [
            bar["verdict"] for bar in self.table("run", self.study(bars), "--table", "bars")
        ]
        self.assertEqual(verdicts, ["PASS", "FAIL", "PASS", "FAIL"])
        counted = '[[bar]]\nname = "a"\nspans = 13\narms = "evicted"\nkl_at_most = "coarse"'
        self.assertIn("allowed: 1 to 12", self.refused("run", self.study(counted)))

    def test_needles_are_seeded_and_spread_and_a_failing_reference_is_named(self):
        def answers(more):
            self.kvctl("run", self.write("hay.toml", NEEDLES + more))
            tokens = json.loads(self.kvctl("results", "--table", "tokens", "--format", "json"))
            self.assertTrue(all(token["position"] > token["context"] for token in tokens))
            return "".join(t["text"] for t in tokens if t["context"] == 600).split()

        numbers = answers("")
        self.assertEqual(len(set(numbers)), 10)
        self.assertTrue(all(len(number) == 7 and number.isdigit() for number in numbers))
        self.assertIn("shows nothing", self.kvctl("results"))
        self.assertIn("shows nothing", self.kvctl("compare", "plain", "plain"))
        ElementTree.fromstring(self.kvctl("report"))
        report = self.kvctl("report", "--format", "markdown")
        self.assertEqual(report.count("80-100%"), 2)
        self.assertRegex(report, r"\| plain +(\| +0 ){5}\|")
        self.assertEqual(answers(""), numbers)
        self.assertFalse(set(answers("seed = 2\nhops = 1\ndistractors = 2")) & set(numbers))
        self.assertEqual({len(value) for value in answers('values = "uuid"')}, {36})
        self.assertIn(
            "facts", self.refused("run", self.write("hay.toml", NEEDLES + "distractors = 99"))
        )
        self.assertIn("for [spans]", self.refused("run", "needles", "--scored", 8))
        self.assertEqual(
            len(self.table("plan", "needles", "--model", DATA / "smollm/model", "--context", 2000)),
            18,
        )

    def test_a_stored_experiment_runs_again_when_its_files_are_gone(self):
        text = self.write("text.txt", TEXT.read_bytes())
        script = self.write("half.py", "def quantize(x, info):\n    return x.round(), 4\n")
        source = self.small_experiment_text().replace(str(TEXT), str(text))
        study = self.write(
            "study.toml",
            source
            + '[[arm]]\nname = "own"\nvalues = { script = "half.py", options = { a = [1, 2] } }',
        )
        first = self.run_tsv(study)
        for file in (text, script, study):
            file.unlink()
        self.assertEqual(figures(self.run_tsv(1)), figures(first))
        self.assertEqual(self.kvctl("submit", 1, "--arms", "own", "--ends", 2000), "3\n")
        self.kvctl("wait")
        self.assertEqual(
            [(row["arm"], row["span_end"]) for row in self.table("results")],
            [("own-a1", "2000"), ("own-a2", "2000")],
        )
        self.assertIn("Repeats: experiment 1", self.kvctl("results"))
        self.assertIn("99", self.refused("submit", 99))
        self.assertEqual(figures(self.run_tsv(EXPERIMENT)), figures(self.run_tsv(4)))


if __name__ == "__main__":
    unittest.main()
