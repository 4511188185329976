"""These tests use the installed package, in a network namespace that has loopback alone."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import framecast
import pytest

CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="session", autouse=True)
def private_network():
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("making a network namespace needs root")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name in ("FRAMECAST_CONTROL", "FRAMECAST_INTERFACE"):
        os.environ.pop(name, None)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_as_in_a_terminal():
    """A shell's background job ignores SIGINT, and so would every Python that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_earlier_client():
    """One that is left in a cycle would host the registry, and hand it over during the next test."""
    gc.collect()


@pytest.fixture
def client():
    with framecast.connect() as made:
        yield made


@pytest.fixture
def pair(client):
    """Opens a publisher and a subscriber, in the same memory unless told otherwise."""

    def open_pair(reading=None, **options):
        publisher = client.publisher("s", **options)
        return publisher, client.subscriber("s", **{"memory": publisher.memory, **(reading or {})})

    return open_pair


@pytest.fixture
def start():
    """Starts a program. It is killed, if need be, when the test ends."""
    started = []

    def start_program(*command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(list(map(str, command)), **pipes, **options))
        return started[-1]

    yield start_program
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def python(start):
    return lambda *parts: start(sys.executable, "-u", "-c", "\n".join(map(textwrap.dedent, parts)))


@pytest.fixture
def output():
    """What a program prints. It must succeed."""

    def output_of(process):
        out, err = process.communicate(timeout=240)
        assert process.returncode == 0, out + err
        return out

    return output_of
