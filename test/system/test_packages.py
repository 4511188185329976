"""What `cmake --install`, the .deb and the wheel hold, used from outside the checkout."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from testbed import BIN, ROOT

HELLO = "frame 0: 2073600 pixels of 42\n"
SYSTEM_PATH = "/usr/sbin:/usr/bin"
# What the manylinux standard leaves to the host.
HOSTS_OWN = re.compile(r"lib(c|m|stdc\+\+|gcc_s|z|resolv|atomic)\.so\.\d")


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output("cmake", "--install", BIN.parent, "--prefix", prefix, "--strip")
    return prefix


@pytest.fixture(scope="module")
def venv(packages, tmp_path_factory):
    """It has the wheel and its two dependencies alone."""
    folder = tmp_path_factory.mktemp("venv")
    output(sys.executable, "-m", "venv", folder)
    output(folder / "bin/pip", "install", "--no-index", "--no-deps", packages[".whl"])
    site = Path(np.__file__).parents[1]
    for part in [*site.glob("numpy*"), *site.glob("nanobind_backend*")]:
        (next(folder.glob("lib/*/site-packages")) / part.name).symlink_to(part)
    return folder


def library_in(prefix):
    return next(prefix.rglob("libframecast.so.2"))


@pytest.mark.parametrize("package", ["installed", "unpacked_deb", "venv"])
def test_the_commands_carry_a_file_through_a_daemon(request, bare_host, inputs, tmp_path, package):
    script = f"""
        framecastd --listen 127.0.0.1:7461 >daemon.log &
        until grep -qs listening daemon.log; do sleep 0.05; done
        export FRAMECAST_CONTROL=127.0.0.1:7461
        framecast sub s --out local.npy & local=$!
        framecast sub s --out udp.npy --transport udp & udp=$!
        framecast pub s {inputs("8MiB")} --wait-for 2
        wait $local
        wait $udp"""
    bare_host.script(script, tmp_path, PATH=f"{request.getfixturevalue(package)}/bin:{SYSTEM_PATH}").succeed()
    for name in ("local.npy", "udp.npy"):
        assert (tmp_path / name).read_bytes() == inputs("8MiB").read_bytes()


@pytest.mark.parametrize("package", ["unpacked_deb", "venv"])
def test_a_package_has_the_formats_the_view_and_the_plugin(request, bare_host, tmp_path, package):
    prefix = request.getfixturevalue(package)
    script = """
        framecast sub a --out a.h5 &
        gst-launch-1.0 -q videotestsrc num-buffers=3 ! video/x-raw,format=GRAY8 ! framecastsink stream=a
        wait $!
        framecast sub b --out b.tif & framecast pub b a.h5; wait $!
        framecast record c --out c.mcap --compress zstd & framecast pub c b.tif; wait $!
        framecast info c.mcap
        framecast view >view.log &
        until grep -qs listening view.log; do sleep 0.05; done
        busybox wget -q -Y off -O - http://127.0.0.1:7462/"""
    plugin = next(prefix.rglob("libgstframecast.so"))
    settings = {"GST_PLUGIN_PATH": plugin.parent, "GST_REGISTRY": tmp_path / "registry"}
    said = bare_host.script(script, tmp_path, PATH=f"{prefix}/bin:{SYSTEM_PATH}", **settings).succeed().out
    assert all(part in said for part in ("c: 3 frames", "u8[240,320]", "<title>Framecast"))
    if package == "venv":
        reading = "import framecast; print(framecast.open('c.mcap')['c'][:].shape)"
        assert (
            bare_host.script(f'{prefix}/bin/python -c "{reading}"', tmp_path).succeed().out
            == "(3, 240, 320)\n"
        )


def test_the_library_needs_none_of_the_formats_libraries(installed):
    assert not re.search("hdf5|tiff|jpeg|gst|blosc|httplib", output("ldd", library_in(installed)))


@pytest.mark.parametrize(
    "build",
    [
        "cmake -B out -G Ninja -DCMAKE_PREFIX_PATH=$PREFIX >&2; cmake --build out >&2; out/hello",
        "g++ -std=c++20 hello.cpp $(pkg-config --cflags --libs framecast) -Wl,-rpath,$PREFIX/lib; ./a.out",
        "cc -std=c99 hello.c $(pkg-config --cflags --libs framecast) -Wl,-rpath,$PREFIX/lib; ./a.out",
    ],
    ids=["find_package", "pkg-config", "C"],
)
def test_a_program_builds_against_the_installation(bare_host, installed, tmp_path, build):
    for name in ("hello.cpp", "hello.c"):
        (tmp_path / name).write_text((ROOT / "examples" / name).read_text())
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.16)
        project(hello CXX)
        find_package(framecast 0.1 REQUIRED)
        add_executable(hello hello.cpp)
        target_link_libraries(hello framecast::framecast)""")
    job = bare_host.script(build, tmp_path, PREFIX=installed, PKG_CONFIG_PATH=installed / "lib/pkgconfig")
    assert job.succeed().out == HELLO


def test_the_library_exports_the_api_and_nothing_else(installed):
    assert "[libframecast.so.2]" in output("readelf", "--dynamic", installed / "lib/libframecast.so")
    exported = output(
        "nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library_in(installed)
    )
    assert sorted(set(exported.splitlines())) == (ROOT / "test/fixtures/abi-2.txt").read_text().splitlines()


def test_the_deb_depends_on_every_library_that_it_links(packages, unpacked_deb):
    depends = {
        one.split()[0] for one in output("dpkg-deb", "--field", packages[".deb"], "Depends").split(",")
    }
    dynamic = output("readelf", "--dynamic", library_in(unpacked_deb), *unpacked_deb.glob("bin/*"))
    names = [f"*-linux-gnu/{name}" for name in re.findall(r"NEEDED.*\[(.*)\]", dynamic)]
    for owner in {line.split(":")[0] for line in output("dpkg", "--search", *names).splitlines()}:
        assert depends & {owner, *output("dpkg-query", "--show", "--showformat=${Provides}", owner).split()}
    assert "Apache License" in (unpacked_deb / "share/doc/framecast/copyright").read_text()


def test_the_wheel_carries_its_libraries_and_their_licences(venv):
    [site] = venv.glob("lib/*/site-packages")
    programs = [
        *site.glob("framecast/*.so*"),
        *site.glob("framecast/bin/*"),
        site / "framecast/framecast-proxy",
    ]
    loaded = dict(re.findall(r"(\S+) => (\S+)", output("ldd", *programs)))
    assert len(programs) == 6
    assert [
        name for name, path in loaded.items() if str(site) not in path and not HOSTS_OWN.match(name)
    ] == []
    assert not [name for name in loaded if re.search("verbs|rdmacm", name)]  # They must be the host's.
    licences = " ".join(path.name for path in site.glob("framecast-*/licenses/*"))
    assert all(
        name in licences for name in ("LICENSE", "libgrpc", "libssl", "libhwloc", "libarchive", "libhdf5")
    )


def test_the_wheel_keeps_to_the_stable_abi(packages):
    assert "-cp311-abi3-" in packages[".whl"].name
    output(sys.executable, "-m", "abi3audit", "--strict", packages[".whl"])


def test_the_wheel_runs_on_a_host_with_no_rdma_core(bare_host, venv, tmp_path):
    script = f"""
        mount --bind /dev/null /usr/lib/*-linux-gnu/librdmacm.so.1
        python {ROOT}/examples/hello.py
        ! framecast pub s /dev/zero --frame-bytes 1 --count 1 --transport rdma"""
    job = bare_host.script(script, tmp_path, PATH=f"{venv}/bin:{SYSTEM_PATH}").succeed()
    assert job.out == HELLO
    assert "install librdmacm1" in job.err


def kernels_in(path):
    """The kind and the architecture of each entry of its fat binary."""
    data = path.read_bytes()
    start = data.index(struct.pack("<IHH", 0xBA55ED50, 1, 16))
    place, end = start + 16, start + 16 + struct.unpack_from("<Q", data, start + 8)[0]
    while place < end:
        kind, head_bytes, body_bytes, architecture = struct.unpack_from("<H2xIQ12xI", data, place)
        yield {1: "ptx", 2: "sm"}[kind], architecture
        place += head_bytes + body_bytes


@pytest.mark.usefixtures("nvcc")
def test_the_packages_carry_the_kernels_with_ptx(unpacked_deb, venv):
    commands = [unpacked_deb / "bin/framecast", *venv.glob("lib/*/site-packages/framecast/bin/framecast")]
    for path in [library_in(unpacked_deb), library_in(venv), *commands]:
        assert sorted(kernels_in(path)) == [("ptx", 75), ("sm", 75), ("sm", 80), ("sm", 90)]
