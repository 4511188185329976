"""Files as their users save them: packed, in parts, or by other programs. The fixtures are made up."""

import ast
import bz2
import gzip
import io
import lzma
import random
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import lz4.frame
import numpy as np
import pytest
import zstandard
from mcap.writer import CompressionType, Writer
from mcap_files import events_in, frames_in, record, story_in

FILES = Path(__file__).parents[1] / "fixtures/files"
FOUR = [100, 200, 300, 400]
ARRAY = np.random.default_rng(1).integers(0, 60000, (5, 40, 600), np.uint16)


def send(host, tmp_path, *command, streams=("s",), piped=None):
    """Gives the sender, and the recording of what it sent."""
    recorder = record(host, tmp_path / "out.mcap", *streams, "--force")
    sender = host.start("framecast", *command, "--json", stdin=subprocess.PIPE)
    sender.process.communicate(piped)
    sender.succeed()
    recorder.succeed()
    return sender, tmp_path / "out.mcap"


def payloads_in(path, stream="s"):
    return [frame.payload for frame in frames_in(path)[stream]]


@pytest.mark.parametrize(
    ("name", "arguments", "sizes"),
    [
        ("long-ip-length.pcap", ["--port", 8308], [512] * 2),
        ("long-ip-length.pcap", ["--port", 2368], [1206] * 3),
        *[
            (name, [], FOUR)
            for name in (
                "two-link-types.pcapng",
                "two-snap-lengths.pcapng",
                "zero-ip-length.pcap",
                "pppoe.pcap",
            )
        ],
    ],
)
def test_a_capture_gives_each_payload(host, tmp_path, name, arguments, sizes):
    sender, out = send(host, tmp_path, "pub", "s", FILES / name, *arguments)
    assert [len(payload) for payload in payloads_in(out)] == sizes
    assert all(payload in (FILES / name).read_bytes() for payload in payloads_in(out))
    assert sender.err == ""


def test_a_capture_that_starts_inside_a_datagram_mixes_none(host, tmp_path):
    content, at, fragments = (FILES / "starts-mid-datagram.pcap").read_bytes(), 24, []
    while at < len(content):
        end = at + 16 + int.from_bytes(content[at + 8 : at + 12], "little")
        fragments.append(content[at + 16 + 34 : end])
        at = end
    sender, out = send(host, tmp_path, "pub", "s", FILES / "starts-mid-datagram.pcap")
    assert payloads_in(out) == [b"".join(fragments[2:5])[8:], b"".join(fragments[5:])[8:]]
    assert "lacks IP fragments of 1 datagrams" in sender.err


def test_a_pipe_with_nothing_for_the_port_fails_as_its_file_does(host):
    sender = host.start("framecast", "pub", "s", "-", "--port", 9, "--wait-for", 0, stdin=subprocess.PIPE)
    sender.process.communicate((FILES / "plain.pcap").read_bytes())
    sender.fail_with("other ports than 9", "5000 (4 of up to 400 B)")


def zipped(content, names=("scan é/data",), method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.mkdir("scan é")
        for name in names:
            archive.writestr(name, content)
        archive.writestr("__MACOSX/scan é/._data", b"litter")
    return file.getvalue()


def tarred(content, names=("data",)):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "members.gz": lambda content: gzip.compress(content[:50]) + gzip.compress(content[50:]) + bytes(9),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstandard.ZstdCompressor(write_checksum=True).compress,
    "lz4": lambda content: lz4.frame.compress(content, content_checksum=True),
    "zip": zipped,
    "stored.zip": lambda content: zipped(content, method=zipfile.ZIP_STORED),
    "tar.gz": tarred,
}


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_packed_file_gives_what_its_content_does(host, tmp_path, suffix):
    pack, rows = PACKERS[suffix], [row.tobytes() for row in ARRAY]
    capture = payloads_in(send(host, tmp_path, "pub", "s", FILES / "plain.pcap")[1])
    for content, arguments, expected in [
        (saved(ARRAY), ["--loop", 2], rows * 2),
        (saved(np.asfortranarray(ARRAY)), [], rows),
        (bytes(3000), ["--frame-bytes", 1000], [bytes(1000)] * 3),
        ((FILES / "plain.pcap").read_bytes(), [], capture),
    ]:
        path = write(tmp_path / f"in.{suffix}", pack(content))
        assert payloads_in(send(host, tmp_path, "pub", "s", path, *arguments)[1]) == expected
    assert payloads_in(send(host, tmp_path, "pub", "s", "-", piped=pack(saved(ARRAY)))[1]) == rows
    recording = write(tmp_path / "in", pack((tmp_path / "out.mcap").read_bytes()))
    assert payloads_in(send(host, tmp_path, "replay", recording, "--loop", 2)[1]) == rows * 2


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("harm", ["flipped", "cut"])
def test_a_damaged_packed_file_is_refused_before_its_first_frame(bare_host, tmp_path, suffix, harm):
    content = bytearray(PACKERS[suffix](saved(ARRAY)))
    content[len(content) // 2] ^= 1
    path = write(tmp_path / "in", content if harm == "flipped" else content[: len(content) // 2])
    bare_host.start("framecast", "pub", "s", path).fail_with("truncated or damaged")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "lz4"])
def test_a_damaged_second_stream_is_not_taken_for_the_end(bare_host, tmp_path, suffix):
    packed = PACKERS[suffix](ARRAY.tobytes())
    path = write(tmp_path / f"in.{suffix}", packed + b"????" + packed[4:])
    bare_host.start("framecast", "pub", "s", path, "--frame-bytes", 1000).fail_with("truncated or damaged")


def test_raw_records_are_unpacked_as_their_names_say_or_refused(host, tmp_path):
    content = ARRAY.tobytes()[:4096]
    with (tmp_path / "holes").open("wb") as file:
        file.write(content)
        file.truncate(64 * 4096)
    subprocess.run(["tar", "-C", tmp_path, "-Scf", tmp_path / "sparse.tar", "holes"], check=True)
    for path, expected in [
        (tmp_path / "sparse.tar", [content, *[bytes(4096)] * 63]),
        (write(tmp_path / "a.zip", zipped(gzip.compress(content), ["a.raw.gz"])), [content]),
        (write(tmp_path / "tar-inside.gz", tarred(content)), [content]),
    ]:
        assert payloads_in(send(host, tmp_path, "pub", "s", path, "--frame-bytes", 4096)[1]) == expected
    for name in ("plain.tar", "plain.xz"):
        job = host.start("framecast", "pub", "s", write(tmp_path / name, content), "--frame-bytes", 4096)
        job.fail_with("says that it is packed")


def test_raw_records_that_only_look_compressed_are_sent_as_they_are(host, tmp_path):
    content = gzip.compress(b"x")
    _, out = send(
        host, tmp_path, "pub", "s", write(tmp_path / "in.raw", content), "--frame-bytes", len(content)
    )
    assert payloads_in(out) == [content]


@pytest.mark.parametrize(
    ("name", "arguments", "key"),
    [
        ("one-array.npz", [], None),
        ("one-array-compressed.npz", [], None),
        ("two-arrays.npz", ["--dataset", "images"], "images"),
    ],
)
def test_an_array_is_read_from_npz(host, tmp_path, name, arguments, key):
    arrays = np.load(FILES / name)
    array = arrays[key or arrays.files[0]]
    described, *frames = story_in(send(host, tmp_path, "pub", "s", FILES / name, *arguments)[1])["s"]
    assert (described["numpy_dtype"], tuple(described["shape"])) == (array.dtype.name, array.shape[1:])
    assert [frame.payload for frame in frames] == [row.tobytes() for row in array]


def test_an_array_is_read_from_7z(host, tmp_path):
    write(tmp_path / "scan.npy", saved(ARRAY))
    subprocess.run(
        ["cmake", "-E", "tar", "cf", "scan.7z", "--format=7zip", "scan.npy"], cwd=tmp_path, check=True
    )
    _, out = send(host, tmp_path, "pub", "s", tmp_path / "scan.7z")
    assert payloads_in(out) == [row.tobytes() for row in ARRAY]


def test_an_archive_of_several_files_names_them(bare_host, tmp_path):
    pub = ["framecast", "pub", "s"]
    bare_host.start(*pub, FILES / "two-arrays.npz").fail_with('"images"', '"angles"', "--dataset")
    bare_host.start(*pub, FILES / "two-arrays.npz", "--dataset", "x").fail_with(
        'no "x"', '"images"', '"angles"'
    )
    for pack in (zipped, tarred):
        path = write(tmp_path / "in", pack(saved(ARRAY), ["é.npy", "b\x1b.npy"]))
        bare_host.start(*pub, path).fail_with(r'several files: "é", "b\x1b"')


RECORDS = {
    "points": np.load(FILES / "structured.npy"),
    "padded": np.dtype([("shape", "u1"), ("it's", ">f8")], align=True),
    "nested": np.dtype(
        [("at", "M8[ns]"), (("title", "in"), [("xy", "f4", (2, 3)), ("é", "U3")], (2,)), ("b", "S5")]
    ),
}


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("order", "CF")
def test_a_structured_array_gives_its_records_bytes(host, tmp_path, name, order):
    array = RECORDS[name]
    if isinstance(array, np.dtype):
        array = np.ndarray((4, 3), array, random.Random(1).randbytes(12 * array.itemsize), order=order)
    _, out = send(host, tmp_path, "pub", "s", write(tmp_path / "in.npy", saved(array)))
    described, *frames = story_in(out)["s"]
    assert described["shape"] == [*array.shape[1:], array.itemsize]
    content = np.load(tmp_path / "in.npy", mmap_mode="r").view(f"V{array.itemsize}")
    assert [frame.payload for frame in frames] == [row.tobytes() for row in content]
    assert (
        np.lib.format.descr_to_dtype(ast.literal_eval(described["attributes"]["numpy.descr"])) == array.dtype
    )


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("scan.mcap.zstd", {"scan": ("cdr", FOUR)}, ""),
        ("bag", {"scan": ("cdr", [10, 20, 30, 40, 50, 60])}, ""),
        ("bag/metadata.yaml", {"scan": ("cdr", [10, 20, 30, 40, 50, 60])}, ""),
        (
            "one-topic-two-channels.mcap",
            {"scan": ("cdr", FOUR), "scan-2": ("protobuf", [30, 50])},
            "is the stream scan-2",
        ),
        (
            "colliding-topics.mcap",
            {"front_camera": ("cdr", FOUR), "front_camera-2": ("cdr", [30, 50])},
            '"/front camera"',
        ),
        ("large-metadata.mcap", {"scan": ("cdr", FOUR), "tf": ("cdr", [30, 50])}, "of tf is left out"),
    ],
)
def test_another_programs_recording_gives_a_stream_for_each_topic(host, tmp_path, name, expected, warning):
    sender, out = send(host, tmp_path, "replay", FILES / name, streams=expected)
    told = story_in(out).items()
    assert {
        key: (first["format"], [len(frame.payload) for frame in rest]) for key, (first, *rest) in told
    } == expected
    assert {stream["stream"] for stream in sender.json()["streams"]} == expected.keys()
    assert [event["event"] for event in events_in(out)].count("finished") == len(expected)
    assert warning in sender.err
    assert len(sender.err.splitlines()) == bool(warning)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("identifier: mcap", "identifier: sqlite3", 'a bag in "sqlite3" storage'),
        ('mode: ""', "mode: MESSAGE", "each of its messages is compressed"),
        ("- bag_1.mcap", "", 'does not list "bag_1.mcap"'),
        ("- bag_1.mcap", "- bag_9.mcap", 'its part "bag_9.mcap" is missing'),
        ("rosbag2_bagfile", "other", "not that of a ROS 2 bag"),
        ("version: 5", "version: [", "not that of a ROS 2 bag"),
    ],
)
def test_a_bag_that_cannot_be_replayed_gets_its_cause(bare_host, tmp_path, old, new, message):
    metadata = shutil.copytree(FILES / "bag", tmp_path / "bag") / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace(old, new))
    bare_host.start("framecast", "replay", tmp_path / "bag").fail_with(message)


def foreign(messages):
    writer = Writer(file := io.BytesIO(), compression=CompressionType.NONE, chunk_size=1000)
    writer.start()
    channels = {topic: writer.register_channel(topic, "cdr", 0) for topic in dict(messages)}
    for number, (topic, payload) in enumerate(messages):
        writer.add_message(channels[topic], number, payload, number)
    writer.finish()
    return file.getvalue()


def test_a_topic_that_is_a_valid_name_keeps_it(host, tmp_path):
    path = write(tmp_path / "in.mcap", foreign([("/a b", b"1"), ("/a_b", b"2")]))
    _, out = send(host, tmp_path, "replay", path, streams=["a_b", "a_b-2"])
    assert (payloads_in(out, "a_b"), payloads_in(out, "a_b-2")) == ([b"2"], [b"1"])


def test_a_topic_with_another_definition_is_another_stream_and_a_choice_of_one_says_so(host, tmp_path):
    writer = Writer(file := io.BytesIO())
    writer.start()
    for definition in (b"int8 x", b"float64 y"):
        channel = writer.register_channel("/s", "cdr", writer.register_schema("A", "ros2msg", definition))
        writer.add_message(channel, 0, definition, 0)
    writer.finish()
    sender, out = send(
        host, tmp_path, "replay", write(tmp_path / "in.mcap", file.getvalue()), "--stream", "s"
    )
    assert payloads_in(out) == [b"int8 x"]
    assert "is the stream s-2" in sender.err


def test_a_foreign_recording_starts_before_its_end_is_read_and_its_messages_may_grow(host, tmp_path):
    payloads = [random.Random(size).randbytes(size) for size in (2000, 10, 9000, 3, 200_000, 5)]
    content = foreign([("/s", payload) for payload in payloads])
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "got", "--json")
    first = host.start("framecast", "sub", "s", "--count", 1)
    sender = host.start("framecast", "replay", "-", "--wait-for", 2, stdin=subprocess.PIPE)
    sender.process.stdin.write(content[:5000])
    sender.process.stdin.flush()
    first.succeed()
    sender.process.communicate(content[5000:])
    sender.succeed()
    assert [account["description"]["frame_bytes"] for account in subscriber.succeed().json()["accounts"]] == [
        4096,
        16384,
        524288,
    ]
    assert (tmp_path / "got").read_bytes() == b"".join(payloads)


def test_a_long_foreign_file_is_looked_into_only_at_its_start(host, tmp_path):
    messages = [("/s", b"small"), *[("/filler", bytes(1 << 20))] * 40, ("/s", bytes(70_000))]
    path = write(tmp_path / "in.mcap", foreign(messages))
    _, out = send(host, tmp_path, "replay", path, "--stream", "s", "--loop", 2)
    assert story_in(out)["s"][0]["frame_bytes"] == 4096
    assert payloads_in(out) == [b"small", bytes(70_000)] * 2
