"""Each mistake gets one line that names its cause."""

import gzip
import io

import numpy as np
import pytest
from testbed import wait_until


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


GOOD = saved(np.arange(600, dtype="f4").reshape(6, 100))

BAD_FILES = {
    "empty": (b"", "it is empty"),
    "cut_in_magic": (GOOD[:3], "truncated"),
    "cut_in_header": (GOOD[:40], "truncated"),
    "cut_in_data": (GOOD[:-1], "truncated: its header promises 2400 B of data, and 2399 B follow"),
    "two_arrays": (GOOD + GOOD, "more than one array"),
    "text": (b"1,2,3\n4,5,6\n", "not a NumPy .npy file"),
    "cut_npz": (saved(np.zeros(300), np.savez)[:1000], "truncated or damaged"),
    "cut_gzip": (gzip.compress(GOOD)[:-3], "truncated or damaged"),
    "cut_inside_gzip": (gzip.compress(GOOD[:-1]), "its header promises 2400 B of data, and 2399 B follow"),
    "zeros": (bytes(5000), "starts with zeros"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(100), "it is damaged"),
    "recording": (b"\x89MCAP0\r\n", "use framecast replay"),
    "objects": (saved(np.array([{}, []], object)), "an object array"),
    "strings": (saved(np.array(["ab"])), '"<U2"'),
    "object_field": (saved(np.zeros(2, [("x", "i4"), ("y", "O")])), "an object array"),
    "scalar": (saved(np.float32(1)), "no axis"),
    "future": (GOOD[:6] + b"\x09" + GOOD[7:], "version 9"),
    "negative_shape": (GOOD.replace(b"(6, 100)", b"(6, -10)"), "damaged"),
    "no_order": (GOOD.replace(b"False", b"Maybe"), "damaged"),
    "huge_frame": (GOOD.replace(b"100), }" + b" " * 9, b"100000000000), }"), "over the limit of 2147483648"),
    "huge_count": (GOOD.replace(b"(6, 100), }" + b" " * 18, b"(4611686018427387910, 100), }"), "truncated"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_before_anything_else(bare_host, tmp_path, name):
    content, message = BAD_FILES[name]
    (tmp_path / "in.npy").write_bytes(content)
    bare_host.start("framecast", "pub", "s", tmp_path / "in.npy").fail_with("in.npy", message)


BAD_COMMANDS = [
    (
        "",
        "pub, sub, synchronize, record, replay, info, view, relay, ls, top, doctor, "
        "qualify, bench, mps or demo",
    ),
    ("frobnicate", "frobnicate"),
    ("pub s", "FILE is required"),
    ("pub s {tmp}/absent.npy", "No such file"),
    ("pub s {tmp}", "it is a folder"),
    ("pub s {raw}", "give --frame-bytes"),
    ("pub s {raw} --frame-bytes 7", "not a whole number of 7 B frames"),
    ("pub s {raw} --frame-bytes 0", "at least 1 byte"),
    ("pub s {raw} --frame-bytes -1", "not a whole number"),
    ("pub s {raw} --frame-bytes 3000000000", "over the limit"),
    ("pub s {npy} --frame-bytes 7", "its frames are 400 B"),
    ("pub s - --frame-bytes 7 --loop 2", "--loop needs a file"),
    ("pub s {npy} --rate nan", "a rate above zero"),
    ("pub s {npy} --wait-for 1 --timeout 0.2", "0 of 1 subscribers"),
    ("pub s {npy} --wait-for 5000", "over the limit"),
    ("pub a//b {npy}", "not a valid stream name"),
    ("sub \x1b[2J", r'"\x1b[2J" is not a valid stream name'),
    ("sub caf\udce9", r'"caf\xe9" is not a valid stream name'),
    ("sub s --timeout 0.2", "timed out after 0.2 s"),
    ("sub s --out {tmp}/absent/x.npy", "cannot write"),
    ("sub s --delivery newest", "lossless, best-effort, latest, worker"),
    ("sub s --delivery latest --group g", "cannot be latest"),
    ("sub s --group g --attempts 0", "above zero"),
    ("pub s {npy} --slots 4 --history 4", "needs more slots"),
    ("pub s {npy} --require recorder --timeout 0.2", '"recorder" is missing'),
    ("pub s {npy} --dataset x", "takes no --dataset"),
    ("replay {tmp}", "a folder with no metadata.yaml"),
    ("pub s {npy} --port 7", "takes no --port"),
    ("pub s {npy} --port 70000", "a port, up to 65535"),
    ("pub s {npy} --speed 2", "--speed needs a capture"),
    ("pub s udp://7502", "not HOST:PORT"),
    ("pub s udp://10.9.9.9:7502", "cannot bind to 10.9.9.9:7502"),
    ("pub s udp://239.1.1.1:7502", "--sensor-interface"),
    ("pub s udp://127.0.0.1:7502 --loop 2", "--loop needs a file"),
    ("record s", "--out is required"),
    ("record s a//b --out {tmp}/x.mcap", "not a valid stream name"),
    ("record s --out {tmp}/absent/x.mcap", "cannot write"),
    ("record s --out {tmp}/x.mcap --delivery worker", "'worker' is not one of lossless, best-effort, latest"),
    ("relay s t --delivery worker", "'worker' is not one of lossless, best-effort, latest"),
    ("replay {tmp}/absent.mcap", "No such file"),
    ("replay {npy}", "not an MCAP recording"),
    ("replay -", "it is empty"),
    ("replay {npy} --speed 0", "a factor above zero, or max"),
    ("relay s", "relayed into itself"),
    ("relay s a//b", "not a valid stream name"),
    ("relay s t --timeout 0.2", "timed out"),
    ("sub s --memory \x1b[2J", r"\x1b[2J"),
    *[
        (f"{start} {option}", message)
        for start in ("pub s {npy}", "sub s")
        for option, message in [
            ("--memory cuda:99", "GPU"),
            ("--transport rdma", "RDMA"),
            ("--transport carrier-pigeon", "auto, local, rdma, udp, tcp"),
            ("--interface eth7", "this host has: lo (127.0.0.1)"),
            ("--ports 7599-7500", "not a range"),
            ("--advertise 10.0.0.1:7500", "takes no port"),
            ("--control ::1:7461", "goes in brackets"),
            ("--control nonsense", "not HOST:PORT"),
        ]
    ],
    ("ls --control 127.0.0.1:9", "cannot reach the daemon at 127.0.0.1:9"),
]


@pytest.mark.parametrize(("command", "message"), BAD_COMMANDS, ids=[repr(case[0]) for case in BAD_COMMANDS])
def test_a_bad_command_is_refused(host, tmp_path, command, message):
    (tmp_path / "in.npy").write_bytes(GOOD)
    (tmp_path / "raw").write_bytes(bytes(100))
    words = [
        word.format(tmp=tmp_path, npy=tmp_path / "in.npy", raw=tmp_path / "raw") for word in command.split()
    ]
    host.start("framecast", *words).fail_with(message)


def test_a_subscriber_that_gets_nothing_leaves_files_as_they_were(host, tmp_path):
    (tmp_path / "old.npy").write_bytes(GOOD)
    for name in ("old.npy", "new.npy"):
        subscriber = host.start(
            "framecast", "sub", "s", "--timeout", 0.1, "--out", tmp_path / name, "--force"
        )
        subscriber.fail_with("timed out")
    assert (tmp_path / "old.npy").read_bytes() == GOOD
    assert not (tmp_path / "new.npy").exists()


def test_a_subscriber_refuses_an_existing_file(host, tmp_path):
    (tmp_path / "old.npy").write_bytes(GOOD)
    host.start("framecast", "sub", "s", "--out", tmp_path / "old.npy").fail_with("exists", "give --force")
    assert (tmp_path / "old.npy").read_bytes() == GOOD


def test_a_full_disk_fails_the_subscriber(host, inputs):
    subscriber = host.start("framecast", "sub", "s", "--out", "/dev/full")
    host.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1).succeed()
    subscriber.fail_with("No space left")


def test_a_second_publisher_with_other_frames_is_refused(host, inputs):
    host.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1)
    wait_until(lambda: "publisher" in host.start("framecast", "ls").succeed().out, "the first publisher")
    host.start("framecast", "pub", "s", inputs("0B")).fail_with(
        "(u8[0], 0 B) conflicts", "(u8[1024], 1024 B)"
    )


def test_the_daemon_refuses_a_taken_port_and_an_open_address(host):
    host.start("framecastd", "--listen", host.control).fail_with("Address already in use")
    host.start("framecastd", "--listen", "0.0.0.0:7000").fail_with("--insecure")
