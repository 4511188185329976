"""Private networks, the programs that run trials in them, and the figures that come back."""

import json
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "test/system"))

import pki  # noqa: E402
import testbed  # noqa: E402

Row = dict[str, Any]
DEFAULTS: Row = {"work": "none", "subscribers": 1, "batch": 1, "memory": "host", "loss": "none"}
SCRIPTS = {"spead2": "spead.py", "zenoh": "zenoh_trial.py"}


class Figures:
    """Every round of every trial, by section."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows

    def select(self, section: str, **match: Any) -> list[Row]:
        wanted = {"section": section, **match}.items()
        return [row for row in self.rows if all(row.get(name) == value for name, value in wanted)]

    def median(self, section: str, figure: str, **match: Any) -> float:
        """Of the rounds of one trial. What is not named has its default."""
        return float(statistics.median(row[figure] for row in self.select(section, **DEFAULTS | match)))


class Lab:
    """Ways take turns within each round, so that whatever else the machine does falls on all alike."""

    def __init__(self, folder: Path, quick: bool, rounds: int) -> None:
        self.folder, self.quick, self.rounds = folder, quick, 1 if quick else rounds
        self.rows: list[Row] = []
        self.section = ""
        os.environ.pop("FRAMECAST_INTERFACE", None)  # These hosts have interfaces of their own.
        self.host = testbed.Host(folder, own=["/dev/shm", "/tmp/iceoryx2"])  # Peers leave files there.
        self.host.control = "127.0.0.1:7461"
        self.host.environment = {"FRAMECAST_INTERFACE": "lo", "CYCLONEDDS_URI": str(HERE / "cyclone.xml")}
        self.host.shell("ip link set lo multicast on; ip route add 224.0.0.0/4 dev lo")
        testbed.start_daemon(self.host, self.host.control)
        gpus = [
            self.host.start("framecast", "bench", "latency", "--sizes=8", "--duration=0.01", "--memory=cuda")
        ]
        self.has_gpu = gpus[0].wait() == 0
        self.memory = "cuda" if self.has_gpu else "host"

    @cached_property
    def under_tls(self) -> list[str]:
        """Starts a second daemon, and gives the variables that name it."""
        keys, address = pki.make(self.folder), "127.0.0.1:7471"
        tls = ["--tls-certificate", keys / "daemon.crt", "--tls-key", keys / "daemon.key"]
        testbed.start_daemon(self.host, address, *tls)
        return [f"FRAMECAST_CONTROL={address}", f"FRAMECAST_TLS_CA={keys / 'ca.crt'}"]

    def close(self) -> None:
        self.host.close()

    def note(self, trials: list[Row], job: Any) -> None:
        if job.wait(1800) != 0:
            raise SystemExit(f"{self.section}: {job.err.strip()}")
        results = [json.loads(line) for line in job.out.splitlines() if line.startswith("{")]
        for trial, result in zip(trials or [{}] * len(results), results, strict=True):
            self.rows.append({"section": self.section, **DEFAULTS, **trial, **result})

    def run(self, trials: list[Row], rounds: int = 0, network: Any = None) -> None:
        """Followers get a host each, if there is a network."""
        if self.quick:
            trials = [trial | {"seconds": 0.03} for trial in trials if trial.get("subscribers", 1) <= 4]
        host, *others = network.hosts if network else [self.host]
        namespaces = [f"/proc/{other.holder.pid}/ns/net" for other in others]
        apart = {"MPI_Bcast", "sealed", "null", "stand-in", "contended", *SCRIPTS}
        for _ in range(min(rounds or self.rounds, self.rounds)):
            if together := [trial for trial in trials if trial["way"] not in apart]:
                self.note(together, host.start("framecast-bench-ways", json.dumps(together), *namespaces))
            if sealed := [trial for trial in trials if trial["way"] == "sealed"]:
                program = testbed.BIN / "framecast-bench-ways"
                self.note(sealed, host.start("env", *self.under_tls, program, json.dumps(sealed)))
                if not all("sealed" in row["route"] for row in self.rows[-len(sealed) :]):
                    raise SystemExit(f"{self.section}: frames were not sealed")
            ranks = [trial for trial in trials if trial["way"] == "MPI_Bcast"]
            for count in sorted({trial.get("subscribers", 1) for trial in ranks}):
                some = [trial for trial in ranks if trial.get("subscribers", 1) == count]
                options = ["--allow-run-as-root", "--oversubscribe", "-n", count + 1]
                program = testbed.BIN / "framecast-bench-mpi"
                self.note(some, host.start("mpirun", *options, program, json.dumps(some)))
            for trial in trials:
                if script := SCRIPTS.get(trial["way"]):
                    self.note([trial], host.start(sys.executable, HERE / script, json.dumps(trial)))
                elif trial["way"] in apart - {"MPI_Bcast", "sealed"}:
                    self.note([trial], host.start("framecast-bench-rdma", json.dumps(trial)))

    @contextmanager
    def roudi(self) -> Iterator[None]:
        """iceoryx's daemon."""
        job = self.host.start("iox-roudi", "--config-file", HERE / "roudi.toml")
        testbed.wait_until(lambda: job.ended() or "ready" in job.out, "iox-roudi")
        if job.ended():
            raise SystemExit(f"iox-roudi: {job.out}{job.err}")
        try:
            yield
        finally:
            job.process.terminate()
            job.wait()

    @contextmanager
    def network(self, subscribers: int) -> Iterator[Any]:
        """A host for each process, on a bridge with an MTU of 9,000."""
        with closing(testbed.Network(self.folder, 9000)) as network:
            network.add_namespaces(1 + subscribers)
            network.start_daemon()
            yield network
