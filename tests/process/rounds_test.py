"""A search's rounds in the queue: who sees them, who may stop them, and how they are deleted."""

import json
import re
import signal
import unittest

from lab import SMALL, LabTest, wait_for

SEARCH = ("search", SMALL, "--bits", 3, "--context", 160, "--scored", 128, "--ends", "500,1000")
SEARCH += ("--arms", "signed", "--recall", "none", "--trials", 20)


class RoundsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.start_server()
        self.worker = self.start_worker()

    def rounds(self, *flags):
        return [row for row in self.table("list", "--rounds", *flags) if row["round"] == "1"]

    def open_rounds(self):
        return self.rounds("--state", "queued,running")

    def stall(self, *flags_of_each):
        """Starts searches, and stops the worker before they have queued any trial."""
        wait_for("the worker", lambda: self.table("workers"))
        self.worker.send_signal(signal.SIGSTOP)
        searches = [self.start_kvctl(*SEARCH, *flags) for flags in flags_of_each]
        wait_for("the preparations", lambda: len(self.open_rounds()) == len(searches))
        for search in searches:
            search.send_signal(signal.SIGSTOP)
        self.worker.send_signal(signal.SIGCONT)
        wait_for("the model to be read", lambda: not self.open_rounds())
        self.worker.send_signal(signal.SIGSTOP)
        for search in searches:
            search.send_signal(signal.SIGCONT)
        return searches

    def wait_for_deadline(self, search):
        wait_for("its deadline", lambda: search.poll() is not None or self.table("list"))

    def test_rounds_are_hidden_counted_and_deleted(self):
        self.kvctl(*SEARCH, "-o", "best.toml")
        (held_out,) = self.table("list")
        self.assertEqual((held_out["name"], held_out["round"]), ("smollm-best", "0"))
        rounds = self.rounds()
        self.assertEqual(rounds[0]["name"], "search-prepare")
        self.assertGreater(len(rounds), 2)

        disk = {row["kind"]: int(row["bytes"]) for row in self.table("disk")}
        self.assertEqual(list(disk), ["experiment", "rounds", "shared", "overhead", "total"])
        self.assertEqual(sum(disk.values()), 2 * disk["total"])
        each = [row for row in self.table("disk", "--rounds") if row["kind"] == "round"]
        self.assertEqual([row["id"] for row in each], [row["id"] for row in rounds])
        self.assertEqual(sum(int(row["bytes"]) for row in each), disk["rounds"])

        tokens = self.table("results", "--table", "tokens")
        self.kvctl("delete", "--rounds")
        self.assertEqual(self.table("list", "--rounds"), [held_out])
        self.assertEqual(self.table("results", "--table", "tokens"), tokens)

    def test_a_deadline_stops_no_other_search(self):
        patient, hurried = self.stall(("-o", "a.toml"), ("-o", "b.toml", "--minutes", 0.1))
        (shared, *_) = wait_for("the first round", self.open_rounds)
        self.wait_for_deadline(hurried)
        wait_for("it to be queued again", lambda: self.open_rounds())
        self.assertEqual(self.open_rounds()[0]["id"], shared["id"])
        self.worker.send_signal(signal.SIGCONT)
        self.finish(patient)
        self.kvctl(*SEARCH, "-o", "alone.toml")
        self.assertEqual(*((self.folder / name).read_text() for name in ("a.toml", "alone.toml")))

    def test_a_deadline_frees_the_worker_and_the_search_resumes(self):
        (hurried,) = self.stall(("-o", "best.toml", "--minutes", 0.1))
        self.wait_for_deadline(hurried)
        self.assertEqual(self.open_rounds(), [])
        hurried.kill()
        self.worker.send_signal(signal.SIGCONT)
        self.kvctl(*SEARCH, "-o", "again.toml")
        self.assertEqual({row["state"] for row in self.rounds()}, {"done"})

    def test_a_round_that_a_user_cancels_or_deletes_fails_the_search(self):
        for verbs, said in ((["cancel"], "was cancelled"), (["cancel", "delete"], "was deleted")):
            (search,) = self.stall(("-o", f"{len(verbs)}.toml"))
            (row, *_) = wait_for("the first round", self.open_rounds)
            self.assertIn("list --rounds", self.finish(self.start_kvctl("list"))[1])
            self.assertIn("no experiment", self.refused("id"))
            self.assertIn("has not finished", self.refused("delete", row["id"]))
            search.send_signal(signal.SIGSTOP)
            for verb in verbs:
                self.kvctl(verb, row["id"])
            search.send_signal(signal.SIGCONT)
            self.assertRegex(self.finish(search, 1)[1], rf"experiment {row['id']} .*{said}")
            self.assertEqual(self.table("list") + self.open_rounds(), [])
            self.worker.send_signal(signal.SIGCONT)


class ListingTest(LabTest):
    def ids(self, *flags):
        return [int(row["id"]) for row in self.table("list", *flags)]

    def test_the_list_is_filtered_and_experiments_are_deleted_by_name_or_id(self):
        self.start_server()
        for name in ("Keys 100%", "keys", "search-prepare", "values"):
            text = re.sub('"smollm"', json.dumps(name), self.small_experiment_text(), count=1)
            self.kvctl("submit", self.write("study.toml", text))
        for number in (1, 3):
            self.kvctl("cancel", number)
        self.assertEqual(self.ids(), [1, 2, 3, 4])
        self.assertEqual(self.ids("--name", "KEYS"), [1, 2])
        self.assertEqual(self.ids("--name", "%"), [1])
        self.assertEqual(self.ids("--state", "Cancelled,done"), [1, 3])
        self.assertEqual(self.ids("--state", "queued", "--count", 1), [4])
        self.assertEqual(self.ids("--count", 9), [1, 2, 3, 4])
        self.assertIn("--count", self.refused("list", "--count", 0))
        self.assertIn("cancelled", self.refused("list", "--state", "canceled"))

        for words in ((), ("",), (1, ""), (1, 2), (1, 9), (1, "nothing")):
            self.refused("delete", *words)
        self.kvctl("delete", "--rounds")
        self.assertEqual(self.ids(), [1, 2, 3, 4])
        self.kvctl("delete", 1, "search-prepare", 1)
        self.assertEqual(self.ids(), [2, 4])
        self.assertIn("experiment 3 was deleted", self.refused("results", 3))


if __name__ == "__main__":
    unittest.main()
