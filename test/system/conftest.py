import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pki
import pytest
from numbered import NUMBERED_FRAMES, numbered
from testbed import BIN, GUEST_IMAGE, ROOT, Host, Network, start_daemon

DATA = Path(os.environ.get("FRAMECAST_DATA", ROOT.parent / "shared/data"))
REAL = {"tooth": "tooth_projections.npy", "lidar": "lidar_os1_128.pcap"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "guest_image" in item.fixturenames:
            item.add_marker("guests")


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

        def make(hosts, mtu=1500, ipv6=False):
            network = stack.enter_context(contextlib.closing(Network(tmp_path, mtu, ipv6)))
            network.add_namespaces(hosts)
            network.start_daemon()
            return network

        yield make


@pytest.fixture(scope="session")
def packages():
    """The .deb and the wheel, by suffix."""
    found = {path.suffix: path for path in (ROOT / "build/packages").glob("framecast*")}
    if found.keys() != {".deb", ".whl"}:
        cannot_run("./dev package makes the packages")
    return found


@pytest.fixture(scope="session")
def unpacked_deb(packages, tmp_path_factory):
    """Its prefix."""
    folder = tmp_path_factory.mktemp("deb")
    subprocess.run(["dpkg", "--extract", packages[".deb"], folder], check=True)
    return folder / "usr"


@pytest.fixture(scope="session")
def nvcc():
    """The one that the build used."""
    found = re.search(
        r"^FRAMECAST_NVCC:FILEPATH=(/.*)", (BIN.parent / "CMakeCache.txt").read_text(), re.MULTILINE
    )
    if not found:
        cannot_run("this build has no CUDA")
    return Path(found[1]).resolve()


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return pki.make(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="session")
def stubs(tmp_path_factory):
    """A folder with Python modules that were generated from the .proto."""
    stubs = tmp_path_factory.mktemp("stubs")
    outputs = [f"--python_out={stubs}", f"--grpc_python_out={stubs}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}/proto/framecast/v1"]
    subprocess.run([*protoc, *outputs, "control.proto"], check=True)
    return stubs


@pytest.fixture(scope="session")
def rpc(stubs):
    """Starts grpc_client.py on a host."""

    def start(host, call, request=None, *more, address=None):
        client = [
            "env",
            f"PYTHONPATH={stubs}",
            "no_proxy=*",
            "no_grpc_proxy=*",
            sys.executable,
            Path(__file__).with_name("grpc_client.py"),
        ]
        return host.start(*client, address or host.control, call, json.dumps(request or {}), *more)

    return start


@pytest.fixture(scope="session")
def guest_image(namespaces):
    if not (GUEST_IMAGE / "initramfs.cpio").exists() or not Path("/dev/net/tun").exists():
        cannot_run("the guests need /dev/net/tun, and the image that ./dev test all builds on x86-64")


@pytest.fixture(scope="session")
def guests(guest_image, tmp_path_factory):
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
