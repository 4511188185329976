"""Test hosts on a bridge: network namespaces, or QEMU guests with Soft-RoCE. Nothing has a route out."""

import itertools
import json
import os
import shlex
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("FRAMECAST_BIN", ROOT / "build/release/bin"))
GUEST_IMAGE = ROOT / "build/guest"
SERVERS = ROOT / "build/servers/usr/bin"
CONTROL = "10.77.0.1:7461"
PATIENCE = 240


def wait_until(condition, what, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)


class Job:
    """A program that runs on a test host, with its output in files."""

    numbers = itertools.count()

    def __init__(self, folder):
        self.stem = folder / f"job{next(self.numbers)}"
        self.process = None
        self.guest = None

    def file(self, suffix):
        return self.stem.with_suffix(suffix)

    @property
    def out(self):
        return self.file(".out").read_text()

    @property
    def err(self):
        return self.file(".err").read_text()

    def wait(self, timeout=PATIENCE):
        if self.process:
            return self.process.wait(timeout)
        status = self.file(".status")
        wait_until(lambda: status.exists() and status.read_text(), self.file(".sh").read_text(), timeout)
        return int(status.read_text())

    def ended(self):
        return self.process.poll() is not None if self.process else self.file(".status").exists()

    def signal(self, number):
        if self.process:
            self.process.send_signal(number)
        else:
            self.guest.script(f"kill -{int(number)} $(cat {self.file('.pid')})").succeed()

    def succeed(self):
        assert self.wait() == 0, self.err
        return self

    def lose(self, *parts):
        """Checks for the status that says that frames were lost, with each of `parts` in the last line."""
        assert self.wait() == 3, self.err
        for part in parts:
            assert part in self.err.splitlines()[-1]
        return self

    def json(self):
        return json.loads(self.out.splitlines()[-1])

    def fail_with(self, *parts, timeout=20):
        """Checks for a failure with one line of explanation, which holds each of `parts`."""
        assert self.wait(timeout) in (1, 2), self.err
        assert len(self.err.splitlines()) == 1, self.err
        for part in parts:
            assert part in self.err
        return self


class Host:
    """A network namespace, which lasts until `close`. It alone sees its `own` folders, which start empty."""

    def __init__(self, folder, own=()):
        self.folder = folder
        self.control = CONTROL
        self.environment = {}
        self.processes = []
        setup = [*(f"mount --no-mtab --mkdir -t tmpfs none {place}" for place in own), "ip link set lo up"]
        # It ends when its input closes, so it cannot outlive the tests.
        self.holder = subprocess.Popen(
            [
                "unshare",
                "--net",
                *["--mount"] * bool(own),
                "sh",
                "-ec",
                "; ".join([*setup, "echo up; exec cat"]),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"up\n"
        self.enter = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        if own:
            self.enter += [f"--mount=/proc/{self.holder.pid}/ns/mnt", f"--wd=/proc/{self.holder.pid}/cwd"]

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True, timeout=PATIENCE)

    def start(self, program, *arguments, stdin=subprocess.DEVNULL):
        job = Job(self.folder)
        path = BIN / program if str(program).startswith("framecast") else program
        with job.file(".out").open("w") as out, job.file(".err").open("w") as err:
            job.process = subprocess.Popen(
                [*self.enter, "setpriv", "--pdeathsig", "KILL", path, *map(str, arguments)],
                stdin=stdin,
                stdout=out,
                stderr=err,
                env={**os.environ, **self.environment, "FRAMECAST_CONTROL": self.control},
            )
        self.processes.append(job.process)
        return job

    def script(self, text, folder, **environment):
        """Runs a user's shell commands in `folder`. What they leave running ends with them."""
        settings = [f"{name}={value}" for name, value in environment.items()]
        alone = ["unshare", "--pid", "--kill-child", "--mount-proc"]
        return self.start("env", "-C", folder, *settings, *alone, "bash", "-eo", "pipefail", "-c", text)

    def ip_counter(self, name):
        names, values = Path(f"/proc/{self.holder.pid}/net/snmp").read_text().splitlines()[:2]
        return int(values.split()[names.split().index(name)])

    def fetch(self, url):
        job = self.start("busybox", "wget", "-q", "-Y", "off", "-O", "-", url)
        return job.out if job.wait() == 0 else ""

    def streams(self, *arguments):
        return self.start("framecast", "ls", "--json", *arguments).succeed().json()["streams"]

    def await_subscribers(self, count):
        """Waits until so many are registered, with or without a publisher."""
        wait_until(
            lambda: sum(len(stream["subscribers"]) for stream in self.streams()) >= count, "subscribers"
        )

    def close(self):
        for process in [*self.processes, self.holder]:
            process.kill()
            process.wait()


class Guest:
    """A virtual machine that sees the host's files, and can write only to `folder`."""

    def __init__(self, switch, number, hardware=""):
        self.folder = switch.folder
        self.name = f"guest{number}"
        self.environment = {}
        share = "local,security_model=none,multidevs=remap"
        command = f"""
            qemu-system-x86_64 -accel tcg -cpu max -m 1024 -nodefaults -display none -no-reboot -serial stdio
            -kernel {GUEST_IMAGE}/vmlinuz -initrd {GUEST_IMAGE}/initramfs.cpio
            -append 'console=ttyS0 quiet panic=-1 mitigations=off GUEST={self.name} SCRATCH={self.folder}'
            -virtfs {share},path=/,mount_tag=root,readonly=on
            -virtfs {share},path={self.folder},mount_tag=scratch
            -netdev tap,id=net,ifname=port{number},script=no,downscript=no
            -device virtio-net-pci,netdev=net,mac=52:54:00:00:00:0{number},romfile= {hardware}"""
        self.machine = switch.start(*shlex.split(command), stdin=subprocess.PIPE)

    def await_boot(self):
        up = self.folder / f"{self.name}.up"
        wait_until(lambda: up.exists() or self.machine.process.poll() is not None, f"{self.name} to boot")
        assert up.exists(), self.machine.out + self.machine.err

    def script(self, text, job=None):
        job = job or Job(self.folder)
        job.file(".sh").write_text(
            f"export PATH=/usr/sbin:/usr/bin FRAMECAST_CONTROL={CONTROL}\n"
            f"(set -e; {text}) >{job.file('.out')} 2>{job.file('.err')}\n"
            f"echo $? >{job.file('.status')}\n"
        )
        self.machine.process.stdin.write(f"{job.file('.sh')}\n".encode())
        self.machine.process.stdin.flush()
        return job

    def start(self, program, *arguments):
        return self.run(BIN / program, *arguments)

    def run(self, *command):
        job = Job(self.folder)
        job.guest = self
        note_pid = f'echo $$ >{job.file(".pid")}; exec "$@"'
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        return self.script(
            shlex.join(map(str, ["env", *settings, "sh", "-c", note_pid, "sh", *command])), job
        )


class Network:
    """A bridge, with hosts at 10.77.0.1, 10.77.0.2 and so on, or at fd77::1. The daemon is on the first."""

    def __init__(self, folder, mtu, ipv6=False):
        self.ipv6 = ipv6
        self.control = "[fd77::1]:7461" if ipv6 else CONTROL
        self.switch = Host(folder)
        self.switch.shell("ip link add bridge0 type bridge; ip link set bridge0 up")
        self.mtu = mtu
        self.hosts = []
        self.daemon = None

    def plug(self, number):
        self.switch.shell(f"ip link set port{number} mtu {self.mtu} master bridge0 up")
        address = f"fd77::{number}/64 nodad" if self.ipv6 else f"10.77.0.{number}/24"
        return f"ip link set eth0 mtu {self.mtu} up; ip address add {address} dev eth0"

    def add_namespaces(self, count):
        for number in range(1, count + 1):
            host = Host(self.switch.folder)
            host.control = self.control
            self.hosts.append(host)
            self.switch.shell(f"ip link add port{number} type veth peer name eth0 netns {host.holder.pid}")
            host.shell(self.plug(number))

    def add_rail(self):
        """Gives each namespace eth1, from 10.77.1.1 on, at the ports rail1 and so on of a second bridge."""
        self.switch.shell("ip link add bridge1 type bridge; ip link set bridge1 up")
        for number, host in enumerate(self.hosts, 1):
            self.switch.shell(
                f"ip link add rail{number} type veth peer name eth1 netns {host.holder.pid}; "
                f"ip link set rail{number} mtu {self.mtu} master bridge1 up"
            )
            host.shell(f"ip link set eth1 mtu {self.mtu} up; ip address add 10.77.1.{number}/24 dev eth1")

    def add_guests(self, count, hardware=""):
        """`hardware` is more arguments for QEMU, in which {0} is the guest's number."""
        for number in range(1, count + 1):
            self.switch.shell(f"ip tuntap add port{number} mode tap")
            self.hosts.append(Guest(self.switch, number, hardware.format(number)))
        jobs = []
        for number, guest in enumerate(self.hosts, 1):
            guest.await_boot()
            soft_roce = "ip route add 224.0.0.0/4 dev eth0; rdma link add rxe0 type rxe netdev eth0"
            jobs.append(guest.script(f"ip link set lo up; {self.plug(number)}; {soft_roce}"))
        for job in jobs:
            job.succeed()

    def start_daemon(self):
        self.daemon = start_daemon(self.hosts[0], self.control, "--insecure")

    def split_offloaded_sends(self):
        """So that each datagram of the first host is counted, and can be lost, on its own."""
        self.hosts[0].shell("ip link set eth0 gso_max_segs 1")

    def snoop(self):
        """Sends each group only to the hosts that have joined it, as a switch does."""
        self.switch.shell(
            "ip address add fe80::99/64 dev bridge0 nodad; "
            "ip link set bridge0 type bridge mcast_query_response_interval 10; "
            "ip link set bridge0 type bridge mcast_snooping 1 mcast_querier 1"
        )

    def cut_off(self, number):
        self.drop(f"iifname port{number}", f"oifname port{number}")

    def drop(self, *matches, hook="forward"):
        """Drops what nftables expressions match, on its way in to each host. Replaces earlier rules."""
        self.alter(*(f"{match} drop" for match in matches if match), hook=hook)

    def alter(self, *rules, hook="forward"):
        """The same for whole nftables rules."""
        statements = " ".join(f"{rule};" for rule in rules)
        chain = f"chain to_hosts {{ type filter hook {hook} priority 0; {statements} }}"
        self.switch.shell(f"nft flush ruleset; echo 'table bridge faults {{ {chain}; }}' | nft -f -")

    def lose(self, percent):
        """Of every protocol, in both directions, and at each host independently."""
        self.drop(f"numgen random mod 1000 < {round(10 * percent)}" if percent else "")

    def throttle(self, number, rate):
        """Limits what reaches one host."""
        self.switch.shell(f"tc qdisc replace dev port{number} root tbf rate {rate} burst 70k latency 50ms")

    def shape(self, rate, *numbers):
        """Limits what these hosts send, or else all that any sends and receives."""
        for number in numbers or range(1, len(self.hosts) + 1):
            limit = f"root tbf rate {rate} burst 70k latency 50ms"
            self.hosts[number - 1].shell(f"tc qdisc replace dev eth0 {limit}")
            if not numbers:
                self.throttle(number, rate)

    def file(self, name):
        """One that every host can write."""
        return self.switch.folder / name

    def _port_counter(self, port, column):
        lines = Path(f"/proc/{self.switch.holder.pid}/net/dev").read_text().replace(":", " ").splitlines()
        return next(int(line.split()[column]) for line in lines if line.split()[0] == port)

    def bytes_sent_by(self, number, port="port"):
        """By the kernel's count, at the host's port on the bridge."""
        return self._port_counter(f"{port}{number}", 1)

    def bytes_received_by(self, number):
        return self._port_counter(f"port{number}", 9)

    def close(self):
        for host in [*self.hosts, self.switch]:
            if isinstance(host, Host):
                host.close()


def start_daemon(host, address, *arguments):
    daemon = host.start("framecastd", "--listen", address, *arguments)
    wait_until(
        lambda: daemon.ended() or (daemon.file(".out").exists() and "listening" in daemon.out), "the daemon"
    )
    assert not daemon.ended(), daemon.err
    return daemon
