"""`kvctl report` in its three formats, and the example that reads results over gRPC."""

import itertools
import json
import math
import os
import re
import subprocess
import unittest
from xml.etree import ElementTree

from lab import ROOT, SMALL, TEXT, LabTest

SVG = "{http://www.w3.org/2000/svg}"
HEAD = f"""name = "study"
model.source = '{SMALL.with_name("model")}'
text.source = '{TEXT}'
spans = {{ context = 64, scored = 64, ends = [300, 600] }}
"""
THREE = """[[arm]]
name = "exact"
[[arm]]
name = "v"
values = { grid = "signed", bits = [2, 4] }
[[bar]]
name = "cheap"
arms = ["v-bits2"]
kl_at_most = "v-bits4"
spans = "most"
"""
NAMES = ["<script>alert(1)</script>", "a\"b'c&amp;]]>", "量子化" * 11, "W" * 100, "x|*y*\uffff"]


def texts(element, tag):
    return ["".join(found.itertext()) for found in element.iter(tag)]


def table_with(page, heading):
    """The rows of the first table that has that column, by their first cell."""
    table = next(t for t in page.iter("table") if heading in texts(t, "th"))
    header = texts(table, "th")
    cells = [texts(row, "td") for row in table.find("tbody")]
    return {row[0]: list(zip(header, row, strict=True)) for row in cells}


def groups(svg, style):
    """The labels of the arms that are drawn in that style."""
    found = [g for g in svg.iter(SVG + "g") if g.get("class") == style]
    return {name for group in found for name in texts(group, SVG + "text")}


class ReportTest(LabTest):
    def run_study(self, text, *flags, status=0):
        self.start_server()
        self.start_worker("rig", "--allow-scripts")
        self.kvctl("run", self.write("study.toml", text), *flags, status=status)

    def page(self, status=0):
        page = ElementTree.fromstring(self.kvctl("report", status=status))
        for element in page.iter():
            self.assertNotIn("script", element.tag)
            self.assertFalse([a for a in element.attrib if re.search("^on|href|src", a)])
        self.assertIn("default-src 'none'", page.find("head/meta[@http-equiv]").get("content"))
        for svg in page.iter(SVG + "svg"):
            self.assert_texts_apart(svg)
        return page

    def assert_texts_apart(self, svg):
        boxes = []
        for text in svg.iter(SVG + "text"):
            x, y, width, size = (float(text.get(a)) for a in ("x", "y", "textLength", "font-size"))
            boxes.append((x, y - 0.85 * size, x + width, y + 0.25 * size, text.text))
        for left, top, right, bottom, name in boxes:
            self.assertTrue(left >= 0 and right <= float(svg.get("width")), name)
            self.assertTrue(top >= 0 and bottom <= float(svg.get("height")), name)
        for a, b in itertools.combinations(boxes, 2):
            if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]:
                self.fail(f"{a} touches {b}")

    def test_its_figures_are_those_of_results(self):
        self.run_study(HEAD + THREE, "--ends", "300,600,900")
        page = self.page()
        results = json.loads(self.kvctl("results", "--format", "json"))
        plain = self.kvctl("results")
        self.assertIn("flags changed the experiment", plain.splitlines()[-1])
        self.assertIn(plain.splitlines()[-1], texts(page, "p"))

        stats = {row["arm"]: row for row in self.table("results", "--table", "stats")}
        shown = table_with(page, "Median")
        self.assertEqual(list(shown), ["exact", "v-bits2", "v-bits4"])
        for name, row in stats.items():
            cells = [shown[name][2][1], *shown[name][3][1].split(" to ")]
            for cell, column in zip(cells, ("mean_kl", "mean_kl_low", "mean_kl_high"), strict=True):
                self.assertAlmostEqual(float(cell), float(row[column]), delta=0.006 * float(cell))

        # The drawing itself: a point and its interval's ends, read back through the axis.
        plot, spans, values = page.iter(SVG + "svg")
        self.assertEqual(groups(plot, "front"), {"v-bits2", "v-bits4"})
        self.assertIn("a KL of 0: exact (16 bits)", " ".join(texts(plot, SVG + "text")))
        self.assertIn("kvctl compare tests it span by span", " ".join(texts(plot, SVG + "text")))
        ticks = [t for t in plot.iter(SVG + "text") if float(t.get("x")) < 60]
        ticks = [t for t in ticks if re.fullmatch(r"[\d.e-]+", t.text)]
        (y0, kl0), *_, (y1, kl1) = [(float(t.get("y")) - 4.2, float(t.text)) for t in ticks]
        for group in plot.findall(f"{SVG}g[{SVG}title]"):
            row = stats[group.find(SVG + "text").text]
            ends = re.findall(r",([\d.]+)", group.find(SVG + "polyline").get("points"))
            heights = [group.find(SVG + "circle").get("cy"), *ends]
            for y, column in zip(heights, ("mean_kl", "mean_kl_high", "mean_kl_low"), strict=True):
                drawn = kl0 * (kl1 / kl0) ** ((float(y) - y0) / (y1 - y0))
                self.assertAlmostEqual(math.log(drawn / float(row[column])), 0, delta=0.01)

        for cell, row in zip(texts(spans, SVG + "title"), results["spans"], strict=True):
            self.assertAlmostEqual(float(cell), row["mean_kl"], delta=0.006 * float(cell))
        errors = {}
        for row in self.table("results", "--table", "layers"):
            errors.setdefault((row["arm"], row["layer"]), []).append(float(row["value_error"]))
        means = [sum(each) / 3 for each in errors.values() if any(each)]
        for cell, mean in zip(texts(values, SVG + "title"), means, strict=True):
            self.assertAlmostEqual(float(cell), mean, delta=0.006 * mean)

        markdown = self.kvctl("report", "--format", "markdown")
        for line in self.kvctl("results", "--format", "markdown").splitlines():
            self.assertTrue(not line.startswith("|") or line in markdown, line)
        for document in (markdown, "".join(page.itertext())):
            facts = (results["model"]["fingerprint"], results["engine"], results["version"])
            for fact in (*facts, results["experiment"]["text"]["sha256"], HEAD + THREE):
                self.assertIn(fact, document)

    def test_names_stay_text_and_apart_when_arms_coincide(self):
        names = [*NAMES, *(f"twin{i}" for i in range(13))]
        text = HEAD + "# </pre><script>\n# ````\n"
        for name in names:
            text += f"[[arm]]\nname = {json.dumps(name)}\nkeys = {{ grid = 'signed', bits = 4 }}\n"
        self.run_study(text, "--ends", 300)
        page = self.page()
        names = [name.replace("\uffff", "\ufffd") for name in names]
        self.assertEqual(list(table_with(page, "Key bits")), names)
        self.assertEqual(texts(page, "pre"), [text])
        plot = ElementTree.fromstring(self.kvctl("report", "--format", "svg"))
        self.assert_texts_apart(plot)
        self.assertEqual(groups(plot, "front"), set(names))
        self.assertIn("The interval is unknown, not zero: every arm", texts(plot, SVG + "text"))
        before, file, after = self.kvctl("report", "--format", "markdown").split("`````\n")
        self.assertEqual((file, after), (text, ""))
        self.assertNotRegex(before, r"(?<!\\)<")

    def test_a_failed_experiment_shows_each_condition_with_its_caveats(self):
        script = "def quantize(x, info):\n    raise ValueError('<broken>')\n"
        self.write("broken.py", script)
        more = """[[arm]]
name = "broken"
values = { script = "broken.py" }
[[arm]]
name = "seer"
values = { grid = "signed", bits = 4, keep = { attended = 0.5, ranking = "whole_run" } }
[[probe]]
name = "through"
kind = "projection_error"
values = { grid = "signed", bits = 3 }
"""
        self.run_study(HEAD + THREE + more, "--recall", "0,1", "--ends", 300, status=2)
        page = self.page(status=2)
        conditions = ["Context 64, recall 0", "Context 64, recall 1"]
        self.assertEqual(texts(page, "h2"), [*conditions, "For a rerun"])
        starts = {line.split(":")[0] for line in texts(page, "li")}
        self.assertLess({"Partial results", "Failed", "Looks ahead (^)"}, starts)
        self.assertEqual(texts(page, "pre")[1], script)
        self.assertEqual(texts(page, "figcaption").count("Probe through: after"), 2)
        plot = ElementTree.fromstring(self.kvctl("report", "--format", "svg", status=2))
        self.assertEqual(groups(plot, "marked"), {"seer ^"})
        self.assertEqual(texts(plot, SVG + "text").count("No result: broken"), 2)

    def test_presets_are_spelled_out_for_a_rerun(self):
        self.start_server()
        rule = 'layers = [{ at = 0, values = "turboquant-3" }]'
        arm = f'[[arm]]\nname = "a"\nkeys = "kivi-2"\n{rule}\n'
        self.kvctl("submit", self.write("study.toml", HEAD + arm))
        lines = texts(self.page(), "li")
        self.assertIn(
            'a: keys = { axis = "channel", bits = 2, grid = "zero_point", group = 32, '
            'keep = { block = 128, recent = 1 } }, values = { grid = "none" }',
            lines,
        )
        self.assertIn(
            'a, layer rule: { at = [ 0 ], values = { basis = "hadamard", bits = 3, '
            'grid = "lloyd_max", group = "head", sign_seed = 1 } }',
            lines,
        )

    def test_files_of_an_experiment_that_has_not_started(self):
        self.start_server()
        self.kvctl("submit", self.write("study.toml", HEAD + THREE))
        self.assertIn("Verdict: OPEN", texts(self.page(), "p"))
        starts = {"a.HTML": "<!DOCTYPE html>", "a.md": "# Experiment 1", "a.svg": "<svg"}
        for name, start in starts.items():
            self.assertEqual(self.kvctl("report", 1, "-o", name), "")
            self.assertTrue((self.folder / name).read_text().startswith(start))
            self.assertIn("Partial results", (self.folder / name).read_text())

        old = self.write("old.txt", "old")
        old.chmod(0o600)
        (self.folder / "link.html").symlink_to(old)
        os.mkfifo(self.folder / "pipe.html")
        for refused in ("old.txt", "pipe.html", "missing/a.html", ""):
            self.kvctl("report", "-o", refused, status=2)
        self.kvctl("report", 7, "-o", "link.html", status=2)
        with old.open() as reader:
            self.kvctl("report", "-o", "link.html", "--format", "svg")
            self.assertEqual(reader.read(), "old")
        self.assertTrue(old.read_text().startswith("<svg"))
        self.assertEqual(old.stat().st_mode & 0o777, 0o600)

    def test_the_python_example_reads_a_local_coordinator(self):
        socket = self.home / "run/coordinator.sock"
        socket.parent.mkdir(parents=True, mode=0o700)
        self.start_server(listen=f"unix:{socket}")
        self.start_worker()
        self.kvctl("run", self.write("study.toml", HEAD + THREE))
        example = ROOT / "examples/read_results.py"
        command = [self.environment["KVLAB_PYTHON"], example, f"unix:{socket}"]
        output = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(output.returncode, 0, output.stderr)

        lines = []
        for row in self.table("results", "--table", "arms"):
            figures = f"{float(row['bits']):.2f} bits, mean KL {float(row['mean_kl']):.6g}"
            lines.append(f"{row['arm']} at context 64: {figures}")
        tokens = self.table("results", "--table", "tokens")
        for (arm, end), span in itertools.groupby(tokens, lambda t: (t["arm"], t["span_end"])):
            worst = max(float(token["kl"]) for token in span)
            lines.append(f"{arm} in the span ending at {end}: largest KL {worst:.6g}")
        self.assertEqual(output.stdout.splitlines(), lines)
        self.assertEqual(len(lines), 9)

        output = subprocess.run([*command, "7"], capture_output=True, text=True)
        self.assertEqual(output.returncode, 1)
        self.assertRegex(output.stderr, r"^INVALID_ARGUMENT: .*\n$")


if __name__ == "__main__":
    unittest.main()
