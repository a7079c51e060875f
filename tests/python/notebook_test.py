"""The API in a real Jupyter kernel."""

import os
import unittest
from unittest import mock

import nbformat
from jupyter_client.manager import start_new_kernel
from lab import DATA, PATIENCE_SECONDS, ROOT, SMALL, TEXT, LabTest
from nbclient import NotebookClient


class NotebookTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        own = {name: str(self.folder) for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR")}
        self.enterContext(mock.patch.dict(os.environ, self.environment | own, clear=True))

    def test_the_example_goes_from_a_dump_to_a_verdict(self):
        self.start_worker()
        notebook = nbformat.read(ROOT / "examples/idea.ipynb", as_version=4)
        (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
        parameters.source = f"MODEL, TEXT = {str(DATA / 'golden/tiny-qwen35')!r}, {str(TEXT)!r}"
        NotebookClient(notebook, timeout=PATIENCE_SECONDS).execute(cwd=self.folder)
        shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
        study, comparison = (data["text/markdown"] for data in shown if "text/markdown" in data)
        self.assertEqual(study, self.kvctl("results", "--format", "markdown"))
        self.assertRegex(study, r"Verdict.*(PASS|FAIL)")
        self.assertIn("than noise", comparison)
        (plot,) = (data["image/svg+xml"] for data in shown if "image/svg+xml" in data)
        self.assertIn(">evened<", plot)

    def test_a_function_of_a_timed_cell_travels(self):
        cells = [
            "%%time\nSTEP = 0.5\ndef idea(x, info):\n    return x // STEP * STEP, 4",
            "from kvlab._script import script_of\nprint(script_of({'quantize': idea}))",
        ]
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        NotebookClient(notebook, timeout=PATIENCE_SECONDS).execute(cwd=self.folder)
        self.assertIn("STEP = 0.5\n\ndef quantize(x, info):", notebook.cells[1].outputs[0].text)

    def test_an_interrupt_under_the_progress_bar_leaves_the_experiment_running(self):
        kernel, client = start_new_kernel(cwd=self.folder)
        self.addCleanup(kernel.shutdown_kernel, now=True)
        self.addCleanup(client.stop_channels)

        def wait_for_output(wanted):
            while wanted not in (said := str(client.get_iopub_msg(PATIENCE_SECONDS)["content"])):
                pass
            return said

        client.execute(f"import kvlab; kvlab.run({str(SMALL)!r})")
        self.assertIn("waiting for a worker", wait_for_output("<progress value="))
        kernel.interrupt_kernel()
        self.assertIn("kvlab.wait(1)", wait_for_output("KeyboardInterrupt"))
        self.assertEqual(self.table("list")[0]["state"], "queued")

        self.start_worker()
        client.execute("print('arms:' + str(len(kvlab.wait(1).arms)))")
        self.assertIn(f"arms:{len(self.table('plan', SMALL))}", wait_for_output("'stdout'"))


if __name__ == "__main__":
    unittest.main()
