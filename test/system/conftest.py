import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numbered import NUMBERED_FRAMES, numbered
from testbed import GUEST_IMAGE, ROOT, Host, Network, start_daemon

DATA = Path(os.environ.get("FRAMECAST_DATA", ROOT.parent / "shared/data"))
REAL = {"tooth": "tooth_projections.npy", "lidar": "lidar_os1_128.pcap"}


def cannot_run(reason):
    """A visible skip on a developer's machine, and a failure in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def namespaces():
    if subprocess.run(["unshare", "--net", "true"], check=False).returncode != 0:
        cannot_run("making network namespaces needs root")


@pytest.fixture
def bare_host(namespaces, tmp_path):
    """One host with loopback alone, and nothing configured."""
    with contextlib.closing(Host(tmp_path)) as host:
        host.control = ""
        yield host


@pytest.fixture
def host(bare_host):
    bare_host.control = "127.0.0.1:7461"
    bare_host.daemon = start_daemon(bare_host, bare_host.control)
    return bare_host


@pytest.fixture
def make_network(namespaces, tmp_path):
    with contextlib.ExitStack() as stack:

        def make(hosts, mtu=1500):
            network = stack.enter_context(contextlib.closing(Network(tmp_path, mtu)))
            network.add_namespaces(hosts)
            network.start_daemon()
            return network

        yield make


@pytest.fixture(scope="session")
def guests(namespaces, tmp_path_factory):
    if not (GUEST_IMAGE / "initramfs.cpio").exists() or not Path("/dev/net/tun").exists():
        cannot_run("the guests need /dev/net/tun, and the image that ./dev test builds on x86-64")
    with contextlib.closing(Network(tmp_path_factory.mktemp("guests"), 9000)) as network:
        network.add_guests(3)
        network.start_daemon()
        yield network


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """Gives the path of an input file by name."""
    folder = tmp_path_factory.mktemp("inputs")
    shapes = {"8MiB": (6, 8 << 20), "1KiB": (300, 1024), "0B": (50, 0)}

    def path_of(name):
        if name in REAL:
            if not DATA.exists():
                pytest.skip(f"there is no real data in {DATA}")
            return DATA / REAL[name]
        path = folder / f"{name}.npy"
        if name == "numbered":
            np.save(path, numbered(range(NUMBERED_FRAMES)))
        elif not path.exists():
            np.save(path, np.random.default_rng(1).integers(0, 256, shapes[name], np.uint8))
        return path

    return path_of
