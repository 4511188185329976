"""Streams over a lossy network for minutes, while processes are killed and stopped and hosts are cut off.

It fails if a frame is wrong, a process ends by itself, a reader stops getting frames, or a process that is
never killed grows. Run it as `./dev soak [MINUTES [SEED]]`.
"""

import collections
import contextlib
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pki
from actors import Actor, film, watch
from testbed import CONTROL, Network, start_daemon, wait_until

# How far the last quarter's median may be above the second's.
ALLOWED_GROWTH = {"KiB": 2048, "descriptors": 4, "threads": 2}
LONGEST_OUTAGE = 8
STRIPED = {"stream": "striped", "size": 600_000}
PACKED = {"stream": "small", "size": 100}


def measure(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {
        "KiB": int(status["VmRSS"].split()[0]),
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "threads": int(status["Threads"]),
    }


class Relay(Actor):
    def __init__(self, host, daemons_host):
        name = f"relay {time.monotonic_ns()}"
        self.job = host.start(
            "framecast", "relay", "doomed", "relayed", "--restart-limit", "inf", "--name", name
        )
        # A command that starts while its host is cut off gives up, as it should.
        wait_until(lambda: name in str(daemons_host.streams()), "the relay to register")


class Role(Actor):
    def __init__(self, host, *arguments):
        self.job = host.start(sys.executable, Path(__file__).with_name("soak_roles.py"), *arguments)


def start_sealing_daemon(network):
    """Half of the streams are sealed."""
    keys = network.file("keys")
    settings = ["--tls-certificate", keys / "daemon.crt", "--tls-key", keys / "daemon.key"]
    network.daemon = start_daemon(
        network.hosts[0], CONTROL, *settings, "--tls-clear-streams", "doomed,relayed,small,sky/*"
    )


def film_in_stripes(host):
    host.environment["THREADS"] = "2"
    striped = film(host, 10, **STRIPED)
    del host.environment["THREADS"]
    return striped


class Soak:
    def __init__(self, network, seed):
        self.network = network
        self.chance = random.Random(seed)
        self.faults = collections.Counter()
        self.frames = 0
        first, second, third, fourth = network.hosts
        first.environment["STALL_LIMIT"] = "3"
        self.recipes = {
            "publisher": lambda: film(first, stream="doomed"),
            "relay": lambda: Relay(third, first),
            "local reader": lambda: watch(first, stream="steady"),
            "udp reader": lambda: watch(third, stream="steady", transport="udp"),
            "tcp reader": lambda: watch(fourth, stream="steady", transport="tcp"),
            "latest reader": lambda: watch(fourth, "latest", stream="steady"),
            "best-effort reader": lambda: watch(third, "best-effort", stream="doomed"),
            "worker": lambda: watch(fourth, "worker", stream="steady"),
            "forwarding reader": lambda: watch(third, stream="steady", transport="tcp"),
            "striped reader": lambda: watch(third, transport="tcp", **STRIPED),
            "antenna": lambda: Role(first, "antenna", 2),
            "required reader": lambda: Role(fourth, "keeper", network.file("kept")),
            "stage's worker": lambda: Role(third, "worker", 1),
        }
        self.lasting = {
            "steady publisher": film(first, stream="steady"),
            "its udp reader": watch(second, stream="steady", transport="udp"),
            "its worker": watch(second, "worker", stream="steady"),
            "the doomed publisher's udp reader": watch(second, stream="doomed", transport="udp"),
            "the doomed publisher's local reader": watch(first, stream="doomed"),
            "the relay's reader": watch(fourth, stream="relayed"),
            "the tree's reader": watch(second, stream="steady", transport="tcp"),
            "striped publisher": film_in_stripes(first),
            "its striped reader": watch(second, transport="udp", **STRIPED),
            "publisher of small frames": film(first, 1000, **PACKED),
            "their reader": watch(fourth, transport="udp", **PACKED),
            "first antenna": Role(first, "antenna", 0),
            "second antenna": Role(first, "antenna", 1),
            "gathering reader": Role(second, "gather"),
            "synchronizing reader": Role(third, "synchronize"),
            "a pattern's reader": Role(fourth, "pattern"),
            "detector": Role(first, "detector"),
            "the pool's worker": Role(second, "worker", 0),
            "ordered reader": Role(first, "collector"),
        }
        self.mortal = {name: start() for name, start in self.recipes.items()}

    def readers(self):
        return [
            actor
            for name, actor in {**self.lasting, **self.mortal}.items()
            if name.endswith(("reader", "worker"))
        ]

    def cut_off(self, host, seconds):
        for reader in self.readers():  # One that is cut off as it starts gives up, as it should.
            reader.await_lines("frames ", 1)
        self.network.cut_off(host)
        time.sleep(seconds)
        self.network.lose(2)

    def await_readers(self):
        for reader in self.readers():
            reader.await_frames(1)

    def harm(self, spare_daemon):
        kind = self.chance.choices(
            ["kill", "stop", "partition", "daemon"], [12, 3, 1, 0 if spare_daemon else 2]
        )[0]
        name = self.chance.choice(list(self.mortal))
        self.faults[kind] += 1
        if kind == "kill":
            self.mortal[name].kill()
            self.frames += self.mortal[name].frames()
            self.mortal[name] = self.recipes[name]()
        elif kind == "stop":
            self.mortal[name].signal(signal.SIGSTOP)
            time.sleep(self.chance.uniform(0.1, 7))
            self.mortal[name].signal(signal.SIGCONT)
        elif kind == "partition":
            self.cut_off(self.chance.randint(2, 4), self.chance.uniform(0.1, LONGEST_OUTAGE))
        else:
            self.network.daemon.signal(signal.SIGKILL)
            self.network.daemon.wait()
            start_sealing_daemon(self.network)

    def run(self, seconds):
        # At its first outage, a subscriber's pool grows to hold the old connections beside the new.
        for host in (2, 3, 4):
            self.cut_off(host, LONGEST_OUTAGE)
            self.await_readers()
        samples = collections.defaultdict(list)
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            for _ in range(self.chance.randint(1, 3)):
                self.harm(spare_daemon=elapsed > seconds / 5)
                time.sleep(self.chance.uniform(0, 0.5))
            self.await_readers()
            jobs = {
                "daemon": self.network.daemon,
                **{name: actor.job for name, actor in self.lasting.items()},
            }
            for name, job in jobs.items():
                samples[name, int(4 * elapsed / seconds)].append(measure(job.process.pid))

        self.frames += sum(reader.frames() for reader in self.readers())
        print(f"{self.frames} frames were checked, through {dict(self.faults)}")
        flat = True
        for name in jobs:
            for what, allowed in ALLOWED_GROWTH.items():
                early, late = (statistics.median(one[what] for one in samples[name, part]) for part in (1, 3))
                flat = flat and late <= early + allowed
                print(f"{name}: {what} {early:g} -> {late:g}{' GROWS' if late > early + allowed else ''}")
        return flat


def main(minutes="20", seed="1"):
    folder = Path(tempfile.mkdtemp(prefix="framecast-soak-"))
    print(f"Each process's output is in {folder}")
    with contextlib.closing(Network(folder, 1500)) as network:
        network.add_namespaces(4)
        network.split_offloaded_sends()
        network.file("keys").mkdir()
        pki.make(network.file("keys"))
        for host in network.hosts:
            host.environment["FRAMECAST_TLS_CA"] = network.file("keys/ca.crt")
            # Or glibc keeps the freed buffers of each connection that breaks, and they look like a leak.
            host.environment["MALLOC_MMAP_THRESHOLD_"] = str(128 << 10)
        start_sealing_daemon(network)
        network.lose(2)
        return 0 if Soak(network, int(seed)).run(60 * float(minutes)) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
