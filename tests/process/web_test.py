"""`kvctl web`: what it answers, and what a browser makes of that."""

import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import unittest
from xml.etree import ElementTree

from lab import GRIDS, PATIENCE_SECONDS, SMALL, LabTest, wait_for

HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'"


def request(port, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    answer = response.status, response.read().decode()
    connection.close()
    return answer


def cells(page, first_header):
    """The rows of the first table that starts so, each by its headers."""
    for table in page.iter("table"):
        header, *rows = (["".join(cell.itertext()) for cell in row] for row in table.iter("tr"))
        if header[: len(first_header)] == first_header:
            return [dict(zip(header, row, strict=True)) for row in rows]
    return []


class WebCase(LabTest):
    def start_web(self, port=0):
        web = self.start_kvctl("web", "--port", port)
        self.port = int(re.fullmatch(r"http://127\.0\.0\.1:(\d+)/\n", web.stdout.readline())[1])
        return web

    def submit_hostile(self):
        """An experiment whose name and whose one failing arm's error are markup."""
        self.write("bad.py", f"def quantize(x, info):\n    raise ValueError({HOSTILE!r})\n")
        text = self.small_experiment_text().replace('"smollm"', json.dumps(HOSTILE), 1)
        text += "\n[[arm]]\nname = 'bad'\nkeys = { script = 'bad.py' }\n"
        self.kvctl("submit", self.write("hostile.toml", text), "--arms", "signed,bad")


class WebTest(WebCase):
    def page(self, path, status=200):
        answer = request(self.port, path)
        self.assertEqual(answer[0], status, answer[1])
        return ElementTree.fromstring(answer[1])

    def test_it_shows_rigs_failures_and_the_report_with_names_as_text(self):
        self.start_server()
        self.start_web()
        self.submit_hostile()
        self.assertIn("waiting for a worker", "".join(self.page("/experiments/1").itertext()))
        self.start_worker(HOSTILE)
        self.kvctl("wait", status=2)

        overview, experiment = self.page("/"), self.page("/experiments/1")
        for page in (overview, experiment):
            self.assertIsNone(page.find(".//img"))
        (rig,) = cells(overview, ["Rig"])
        self.assertEqual((rig["Rig"], rig["Device"]), (HOSTILE, "cpu fp32"))
        self.assertRegex(rig["Device peak"] + rig["Host peak"], r"[\d.]+ .iB[\d.]+ .iB")
        peak = max(int(row["peak_device_bytes"]) for row in self.table("results", status=2))
        self.assertGreaterEqual(int(self.table("workers")[0]["peak_device_bytes"]), peak)
        (failed,) = cells(overview, ["Id", "Experiment", "Failed jobs"])
        self.assertEqual((failed["Experiment"], failed["Failed jobs"]), (HOSTILE, "2"))
        self.assertIn(HOSTILE, failed["First error"])
        self.assertEqual(
            [HOSTILE in row["Error"] for row in cells(experiment, ["Job"])], [True] * 2
        )

        report = self.kvctl("report", status=2).partition("</h1>\n")[2]
        self.assertTrue(request(self.port, "/experiments/1")[1].endswith(report))

    def test_a_searchs_rounds_are_shown_only_when_asked_for(self):
        self.start_server()
        self.start_web()
        self.kvctl("submit", SMALL)
        self.start_kvctl("search", SMALL, "--bits", 3, "-o", "best.toml")
        wait_for("its first round", lambda: len(self.table("list", "--rounds")) == 2)
        for path, ids, link in (("/", ["1"], "/?rounds=1"), ("/?rounds=1", ["2", "1"], "/")):
            page = self.page(path)
            self.assertEqual([row["Id"] for row in cells(page, ["Id", "Experiment", "State"])], ids)
            self.assertIn("Rounds of searches: 1 unfinished, of 1", "".join(page.itertext()))
            self.assertIn(link, [anchor.get("href") for anchor in page.iter("a")])

    def test_it_answers_only_reads_under_its_own_name(self):
        self.start_server()
        self.start_web()
        for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:7462"):
            self.assertEqual(request(self.port, "/", Host=host)[0], 200, host)
        for host in ("", "example.org", "localhost.example.org", "127.0.0.1.example.org:80", "7"):
            for path in ("/", "/live.js", "/experiments/1"):
                self.assertEqual(request(self.port, path, Host=host)[0], 403, host)
        for method in ("POST", "PUT", "DELETE"):
            self.assertEqual(request(self.port, "/", method, "x")[0], 405)
        self.assertIn("99", self.page("/experiments/99", 404).find(".//p").text)
        self.assertEqual(request(self.port, "/", Range="bytes=900000-900009")[0], 200)
        self.page("/?page=-99999999999999999999")
        self.assertIn("--port 0", self.finish(self.start_kvctl("web", "--port", self.port), 1)[1])

    @unittest.skipUnless(os.geteuid() == 0, "it takes root to be another user")
    def test_another_user_of_the_machine_is_refused(self):
        self.start_server()
        self.start_web()
        program = (
            "import http.client, os, encodings.idna; os.setuid(65534);"
            f"c = http.client.HTTPConnection('127.0.0.1', {self.port});"
            "c.request('GET', '/'); print(c.getresponse().status)"
        )
        self.assertEqual(subprocess.check_output([sys.executable, "-c", program]), b"403\n")

    def test_every_experiment_is_on_one_page_and_the_unfinished_come_first(self):
        self.start_server()
        self.start_web()
        for _ in range(53):
            self.kvctl("submit", SMALL)
        self.kvctl("cancel", 53)
        pages = [cells(self.page(f"/?page={n}"), ["Id", "Experiment", "State"]) for n in (1, 2)]
        self.assertEqual([int(row["Id"]) for row in sum(pages, [])], [*range(52, 0, -1), 53])
        self.assertEqual(len(pages[0]), 50)

    def test_a_local_coordinator_that_left_is_started_again_and_no_worker_is(self):
        self.start_web()
        self.wait_until_daemons_leave()
        self.page("/")
        self.assertFalse((self.home / "run/worker.pid").exists())


@unittest.skipUnless(shutil.which("chromedriver"), "needs scripts/setup --browser")
class BrowserTest(WebCase):
    def command(self, path, method="POST", **body):
        status, answer = request(self.driver, self.session + path, method, json.dumps(body))
        self.assertEqual(status, 200, answer)
        return json.loads(answer)["value"]

    def open(self, path):
        driver = self.start(shutil.which("chromedriver"), "--port=0", stdout=subprocess.PIPE)
        started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
        self.driver, self.session = int(next(filter(None, started))[1]), "/session"
        flags = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server"]
        flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        capabilities = {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}
        self.session += "/" + self.command("", capabilities=capabilities)["sessionId"]
        self.addCleanup(self.command, "", "DELETE")
        self.command("/url", url=f"http://127.0.0.1:{self.port}{path}")

    def evaluate(self, expression):
        return self.command("/execute/sync", script=f"return {expression}", args=[])

    def wait_to_see(self, pattern):
        def seen():
            return re.search(pattern, self.evaluate("document.body.innerText"))

        wait_for(f"the page to show {pattern}", seen, PATIENCE_SECONDS)

    def test_a_page_follows_a_study_through_the_loss_of_a_worker_and_of_both_servers(self):
        server = self.start_server("--lease-seconds", 3)
        address = self.environment["KVLAB_SERVER"]
        web = self.start_web()
        self.kvctl("submit", GRIDS)
        self.open("/experiments/1")
        self.evaluate("window.neverReloaded = true")
        self.wait_to_see("waiting for a worker")

        doomed = self.start_worker("doomed")
        self.freeze_in_mid_job(doomed)
        doomed.kill()
        self.wait_to_see("Pareto front")
        self.start_worker(HOSTILE)
        self.wait_to_see(r"done, (\d+) of \1 jobs done")
        self.wait_to_see(r"done\s+doomed\s+the worker sent no heartbeat")
        self.wait_to_see(re.escape(HOSTILE))
        self.assertEqual(self.evaluate("document.images.length"), 0)
        self.assertGreater(self.evaluate("document.querySelector('svg circle').getBBox().width"), 0)

        server.kill()
        self.wait_to_see(r"(?s)The coordinator is unreachable.*Pareto front")
        web.kill()
        self.wait_to_see("kvctl web is unreachable")
        self.start_server(listen=address)
        self.start_web(self.port)
        self.wait_to_see(r"\AThe whole lab")
        self.assertTrue(self.evaluate("window.neverReloaded"))


if __name__ == "__main__":
    unittest.main()
