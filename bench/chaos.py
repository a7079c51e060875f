#!/usr/bin/env python3
"""Runs a study again and again while rigs and the coordinator are killed and cut off.

Each rig and the coordinator has a network namespace of its own, and they talk over TLS with tokens.
Every round must end with the figures of an undisturbed one, and with one done attempt for each job.
It needs root and iproute2. It makes no interface outside its namespaces, and removes them.
"""

import argparse
import collections
import contextlib
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator

from programs import BIN, STUDY, Lab, Process, Row, figures, temporary_lab, wait_for

RIGS = 3
HUB = f"kvlab-chaos-{os.getpid()}"
HOST = "10.77.255.1"
ADDRESS = f"{HOST}:7461"
LEASE_SECONDS = 2
ROUND = (STUDY, "--fresh", "--context=400", "--scored=200", "--ends=600,1800,3400")


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def inside(namespace: str) -> tuple[str, ...]:
    return ("ip", "netns", "exec", namespace)


@contextlib.contextmanager
def network() -> Iterator[None]:
    """The namespace HUB, with a link rigN to each namespace HUB-N."""
    with contextlib.ExitStack() as undo:
        for name in (HUB, *(f"{HUB}-{rig}" for rig in range(RIGS))):
            ip(f"netns add {name}")
            undo.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {HUB} address add {HOST}/32 dev lo")
        for rig in range(RIGS):
            ip(f"-n {HUB} link add rig{rig} type veth peer name uplink netns {HUB}-{rig}")
            for name, link, host in ((HUB, f"rig{rig}", 1), (f"{HUB}-{rig}", "uplink", 2)):
                ip(f"-n {name} address add 10.77.{rig}.{host}/24 dev {link}")
                ip(f"-n {name} link set {link} up")
            ip(f"-n {HUB}-{rig} route add {HOST} via 10.77.{rig}.1")
        yield


class Cluster:
    """Runs the programs, injects faults into them, and counts the faults."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.counts: collections.Counter[str] = collections.Counter()
        self.cut_until: dict[int, float] = {}
        lines = lab.run(BIN / "kvlab-server", "access", "init", "--address", ADDRESS)
        self.worker_token, client_token = re.findall(r"KVLAB_TOKEN=(\S+)", lines)
        lab.environment |= {"KVLAB_SERVER": ADDRESS, "KVLAB_TOKEN": client_token}
        lab.prefix = inside(HUB)
        self.server = self.start_server()
        self.workers = [self.start_worker(rig) for rig in range(RIGS)]

    def start_server(self) -> Process:
        self.counts["server starts"] += 1
        log = f"server{self.counts['server starts']}"
        flags = ("--listen", ADDRESS, f"--lease-seconds={LEASE_SECONDS}")
        server = self.lab.start(log, *inside(HUB), BIN / "kvlab-server", *flags)
        wait_for("the coordinator", lambda: "listening on" in self.lab.log(log), 30)
        return server

    def start_worker(self, rig: int) -> Process:
        flags = ("--device=cpu", "--threads=1", f"--name=rig{rig}", f"--model-root={STUDY.parent}")
        command = (*inside(f"{HUB}-{rig}"), str(BIN / "kvlab-worker"), *flags)
        return self.lab.start(f"rig{rig}", *command, KVLAB_TOKEN=self.worker_token)

    def kill(self, process: Process, role: str) -> None:
        process.kill()
        if process.wait() != -signal.SIGKILL:
            raise SystemExit(f"a {role} had ended by itself, with {process.returncode}")
        self.counts[f"{role} kills"] += 1

    def ready_rigs(self) -> list[int]:
        """The rigs whose worker has finished its self-check. Killing one earlier tests nothing."""
        return [
            rig
            for rig in range(RIGS)
            if self.lab.log(f"rig{rig}").count(f"worker rig{rig} on") > self.counts[f"rig{rig}"]
        ]

    def kill_worker(self, rig: int) -> None:
        self.counts[f"rig{rig}"] += 1
        self.kill(self.workers[rig], "worker")
        self.workers[rig] = self.start_worker(rig)

    def kill_server(self, seconds: float) -> None:
        self.kill(self.server, "coordinator")
        time.sleep(seconds)
        self.server = self.start_server()

    def cut_off(self, rig: int, seconds: float) -> None:
        if rig not in self.cut_until:
            ip(f"-n {HUB} link set rig{rig} down")
            self.cut_until[rig] = time.monotonic() + seconds
            self.counts["partitions"] += 1

    def heal(self) -> None:
        for rig, until in list(self.cut_until.items()):
            if time.monotonic() >= until:
                ip(f"-n {HUB} link set rig{rig} up")
                del self.cut_until[rig]

    def unfinished_rounds(self) -> int:
        """Also queues again the jobs that were set aside for losing three workers."""
        unfinished = 0
        for experiment in self.lab.table("list"):
            if experiment["failed"] != "0":
                self.lab.kvctl("retry", experiment["id"])
                self.counts["retries"] += 1
            unfinished += experiment["state"] != "done"
        return unfinished


def torment(cluster: Cluster, kills: int, chance: random.Random) -> None:
    for _ in range(kills):
        if cluster.unfinished_rounds() < 2:
            cluster.lab.kvctl("submit", *ROUND)
        wait_for("a worker to start", cluster.ready_rigs)
        time.sleep(chance.uniform(0, 1.6))
        cluster.heal()
        if chance.random() < 0.15:
            cluster.cut_off(chance.randrange(RIGS), chance.uniform(0.5, 3) * LEASE_SECONDS)
        if chance.random() < 0.2:
            cluster.kill_server(chance.uniform(0, 0.5))
        else:
            cluster.kill_worker(chance.choice(cluster.ready_rigs()))

    def settled() -> bool:
        cluster.heal()
        return cluster.unfinished_rounds() == 0

    wait_for("the last rounds", settled)


def faults_of_round(lab: Lab, number: str, attempts: list[Row], calm: list[Row]) -> Iterator[str]:
    if figures(lab.table("results", number)) != figures(calm):
        yield f"round {number} differs from the undisturbed one"
    done = [attempt["id"] for attempt in attempts if attempt["state"] == "done"]
    if done != [job["id"] for job in lab.table("status", number)]:
        yield f"round {number} lacks exactly one done attempt for each job"
    # A worker logs this once the coordinator has acknowledged the result.
    acknowledged = collections.Counter(
        (job, f"rig{rig}")
        for rig in range(RIGS)
        for job in re.findall(rf"experiment {number}, (.*): done in", lab.log(f"rig{rig}"))
    )
    stored = collections.Counter((a["job"], a["worker"]) for a in attempts if a["state"] == "done")
    for job, worker in acknowledged - stored:
        yield f"round {number}: a result of {job} by {worker} was acknowledged, and is not stored"
    for attempt in attempts:
        if attempt["state"] not in ("done", "lost"):
            yield f"round {number}: an attempt is {attempt['state']}: {attempt['error']}"


def audit(lab: Lab, calm: list[Row]) -> list[str]:
    """Prints a summary of the rounds with faults, and returns what is wrong with them."""
    faults: list[str] = []
    states: collections.Counter[str] = collections.Counter()
    rounds = [experiment["id"] for experiment in lab.table("list")[1:]]
    for number in rounds:
        attempts = lab.table("status", number, "--attempts")
        states.update(attempt["state"] for attempt in attempts)
        faults += faults_of_round(lab, number, attempts, calm)
    print(f"{len(rounds)} rounds; attempts: {states['done']} done, {states['lost']} lost")
    lab.kvctl("backup", lab.folder / "backup.db")
    with contextlib.closing(sqlite3.connect(lab.folder / "backup.db")) as database:
        if (report := database.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
            faults.append(f"the database is damaged: {report}")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))  # Exiting lets the clean-up run.
    start = time.monotonic()
    with network(), temporary_lab() as lab:
        cluster = Cluster(lab)
        calm = lab.table("run", *ROUND)
        print(f"undisturbed: {len(calm)} span-arms on {RIGS} rigs", flush=True)
        torment(cluster, options.kills, random.Random(options.seed))
        kinds = ("worker kills", "coordinator kills", "partitions", "retries")
        print(", ".join(f"{cluster.counts[kind]} {kind}" for kind in kinds))
        faults = audit(lab, calm)
    if faults:
        sys.exit("\n".join(faults))
    print(f"nothing lost, nothing doubled, in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
