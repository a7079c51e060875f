"""TLS and tokens, as a lab sets them up. Every coordinator here listens on loopback."""

import hashlib
import re
import signal
import stat
import unittest
from subprocess import PIPE

from lab import GRIDS, SMALL, LabTest, figures, wait_for


def tokens_in(output):
    return re.findall(r"KVLAB_TOKEN=(\S+)", output)


class AccessCase(LabTest):
    def access(self, *arguments, status=0, db="queue.db"):
        """Returns the command's standard output, or its one line of error."""
        process = self.start("kvlab-server", "access", *arguments, "--db", db, stdout=PIPE)
        if status:
            return self.refusal(process, status)
        return self.finish(process)[0]

    def refusal(self, process, status=2):
        errors = self.finish(process, status)[1]
        self.assertEqual(len(errors.splitlines()), 1, errors)
        return errors

    def last_words(self, worker):
        errors = self.finish(worker, 2)[1]
        self.assertNotIn("trying again", errors)
        return errors.splitlines()[-1]


class SetUpTest(AccessCase):
    def test_beyond_loopback_is_refused_before_anything_is_made(self):
        for host in ("0.0.0.0", "0", "[::]", "[::ffff:0.0.0.0]"):
            with self.subTest(host):
                server = self.start("kvlab-server", "--listen", f"{host}:0", "--db", "queue.db")
                self.assertRegex(self.refusal(server), "access init --db queue.db.*--insecure")
        self.assertEqual(list(self.folder.glob("queue.db*")), [])

    def test_init_prints_two_lines_and_keeps_only_hashes_in_private_files(self):
        output = self.access("init", "--address", "lab.example:7000")
        rig, client = (line for line in output.splitlines() if not line.startswith("#"))
        settings = r"KVLAB_SERVER=lab\.example:7000 KVLAB_TOKEN=[\w:+/=]+"
        self.assertRegex(rig, f"^{settings} kvlab-worker$")
        self.assertRegex(client, f"^export {settings}$")

        keyring = self.folder / "queue.db.access"
        for path in (keyring, *keyring.rglob("*")):
            self.assertEqual(stat.S_IMODE(path.stat().st_mode) & 0o077, 0, path)
        stored = "".join(path.read_text() for path in keyring.rglob("*") if path.is_file())
        for token in tokens_in(output):
            secret = token.split(":")[2]
            self.assertNotIn(secret, stored)
            self.assertIn(hashlib.sha256(secret.encode()).hexdigest(), stored)

    def test_tokens_are_added_listed_and_revoked_by_name(self):
        self.assertIn("access init", self.access("list", status=2))
        self.assertIn("HOST:PORT", self.access("init", "--address", "a;b:1", status=2))
        self.access("init", "--address", "[::1]:7000")
        self.assertIn("exists already", self.access("init", status=2))
        self.assertIn("KVLAB_SERVER='[::1]:7000'", self.access("add", "b.2", "--role", "worker"))
        self.assertIn("already a token", self.access("add", "b.2", "--role", "client", status=2))
        for name in ("../address", ".hidden", "a b", "a:b", "x" * 65):
            self.assertIn("cannot name", self.access("add", name, "--role", "client", status=2))
            self.assertIn("no token has", self.access("revoke", name, status=2))
        self.access("revoke", "rigs")
        self.assertEqual(self.access("list"), "b.2\tworker\nclients\tclient\n")

    def test_damaged_key_stops_the_server_rather_than_opening_it(self):
        self.access("init")
        (self.folder / "queue.db.access/private.pem").write_text("")
        server = self.start("kvlab-server", "--listen", "127.0.0.1:0", "--db", "queue.db")
        self.assertIn("private.pem does not hold", self.refusal(server))

    def test_insecure_asks_for_no_token_and_is_sent_none(self):
        _, client = tokens_in(self.access("init"))
        server = self.start_server("--insecure")
        self.assertIn("--insecure: whoever", server.log.read_text())
        self.kvctl("workers")
        self.environment["KVLAB_TOKEN"] = client
        self.assertIn("without TLS", self.refusal(self.start_kvctl("workers")))

    def test_local_mode_ignores_the_token(self):
        self.environment["KVLAB_TOKEN"] = tokens_in(self.access("init"))[1]
        self.start_server(listen=f"unix:{self.folder}/socket")
        self.assertEqual(self.table("workers"), [])


class GuardedTest(AccessCase):
    def setUp(self):
        super().setUp()
        self.rig_token, self.client_token = tokens_in(self.access("init"))
        self.server = self.start_server("--max-watchers", 2)
        self.environment["KVLAB_TOKEN"] = self.client_token

    def holding(self, token, start, *arguments):
        self.environment["KVLAB_TOKEN"] = token
        process = start(*arguments)
        self.environment["KVLAB_TOKEN"] = self.client_token
        return process

    def start_watcher(self):
        watcher = self.start_kvctl("watch")
        wait_for("the first status", watcher.log.read_text)
        return watcher

    def test_study_runs_under_any_name_of_the_server_and_no_secret_is_logged(self):
        worker = self.holding(self.rig_token, self.start_worker)
        address = self.environment["KVLAB_SERVER"]
        self.environment["KVLAB_SERVER"] = address.replace("127.0.0.1", "localhost")
        del self.environment["KVLAB_TOKEN"]
        as_notepad_saves_it = self.write("token", "\ufeff" + self.client_token + "\r\n")
        self.environment["KVLAB_TOKEN_FILE"] = str(as_notepad_saves_it)
        self.assertTrue(figures(self.run_tsv(SMALL)))

        self.server.terminate()
        self.finish(self.server)
        written = [self.server.log, worker.log, self.folder / "queue.db"]
        for token in (self.rig_token, self.client_token):
            for path in written:
                self.assertNotIn(token.split(":")[2].encode(), path.read_bytes(), path)

    def test_each_role_is_kept_to_its_service(self):
        self.kvctl("submit", SMALL)
        for command in (("submit", SMALL), ("cancel", 1), ("delete", 1), ("watch",), ("workers",)):
            kvctl = self.holding(self.rig_token, self.start_kvctl, *command)
            self.assertIn("rigs is a worker token", self.refusal(kvctl))
        self.assertIn("clients is a client token", self.last_words(self.start_worker()))
        self.assertEqual({job["state"] for job in self.table("status")}, {"queued", "waiting"})

    def test_wrong_tokens_are_refused_in_one_line_that_does_not_quote_them(self):
        prefix, name, secret, certificate = self.client_token.split(":")
        stranger = tokens_in(self.access("init", db="other.db"))[1]
        for token, cause in (
            (f"{prefix}:{name}:{secret}0:{certificate}", "unknown or revoked"),
            (f"{prefix}:rigs:{secret}:{certificate}", "unknown or revoked"),
            (self.client_token[:-20], "whole token"),
            (secret, "whole token"),
            (stranger, "certificate"),
        ):
            with self.subTest(cause):
                worker = self.holding(token, self.start_worker)
                line = self.refusal(self.holding(token, self.start_kvctl, "workers"))
                self.assertIn(cause, line)
                self.assertIn(cause, self.last_words(worker))
                self.assertNotIn(secret, line + self.server.log.read_text())

    def test_caller_without_a_token_is_told_to_set_one(self):
        kvctl = self.holding("", self.start_kvctl, "workers")
        self.assertIn("KVLAB_TOKEN", self.refusal(kvctl, status=1))

    def test_revoking_ends_a_waiting_worker_and_a_watcher_and_a_new_token_works(self):
        worker = self.holding(self.rig_token, self.start_worker)
        wait_for("the worker", lambda: self.table("workers"))
        self.access("revoke", "rigs")
        self.assertIn("revoked", self.last_words(worker))

        self.kvctl("submit", SMALL)
        watcher = self.start_watcher()
        self.access("revoke", "clients")
        self.assertIn("revoked", self.last_words(watcher))

        (token,) = tokens_in(self.access("add", "clients", "--role", "client"))
        self.kvctl("status", status=2)
        self.finish(self.holding(token, self.start_kvctl, "status"))

    def test_revoking_ends_a_busy_worker(self):
        self.kvctl("submit", GRIDS)
        worker = self.holding(self.rig_token, self.start_worker)
        wait_for("a job", lambda: "started" in worker.log.read_text())
        worker.send_signal(signal.SIGSTOP)
        self.access("revoke", "rigs")
        worker.send_signal(signal.SIGCONT)
        self.assertIn("revoked", self.last_words(worker))
        self.assertNotEqual({job["state"] for job in self.table("status")}, {"done"})

    def test_watcher_past_the_limit_is_refused_and_the_work_goes_on(self):
        self.kvctl("submit", SMALL)
        watchers = [self.start_watcher(), self.start_watcher()]
        self.assertIn("limit of 2 open watchers", self.refusal(self.start_kvctl("wait")))
        self.holding(self.rig_token, self.start_worker)
        for watcher in watchers:
            self.finish(watcher)
        self.kvctl("wait")


if __name__ == "__main__":
    unittest.main()
