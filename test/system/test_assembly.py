"""`pub --assemble`, against JUNGFRAU's published header, a real lidar, and what baseband and spead2 send."""

import ctypes
import json
import pickle
import random
import signal
import struct
import sys
from pathlib import Path

import astropy.units as u
import baseband.data
import numpy as np
import pytest
import spead2
import spead2.send
from astropy.time import Time
from astropy.utils import iers
from baseband import vdif
from captures import ip_packets, lidar_payloads, pcap
from mcap_files import frames_in, record, story_in
from testbed import wait_until

iers.conf.auto_download = False

SEND = """
import pickle, socket, sys
sensor = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for port, datagram in pickle.load(open(sys.argv[1], "rb")):
    sensor.sendto(datagram, ("127.0.0.1", port))
"""
SMALL = """
byte_order = "big"
frame = { offset = 0, bytes = 2 }
packet = { offset = 2, bytes = 1, shift = 4, first = 1 }
payload = { offset = 3, bytes = 6 }
packets = 4
shape = [4, 3]
dtype = "uint16"
"""


class SlsDetectorHeader(ctypes.LittleEndianStructure):
    """Version 2, in the order of slsDetectorPackage's manual."""

    _fields_ = tuple(
        (name, getattr(ctypes, f"c_uint{bits}"))
        for names, bits in [
            ("frameNumber", 64),
            ("expLength packetNumber", 32),
            ("detSpec1 timestamp", 64),
            ("modId row column detSpec2", 16),
            ("detSpec3", 32),
            ("detSpec4", 16),
            ("detType version", 8),
        ]
        for name in names.split()
    )


def module_image(number, module):
    return np.random.default_rng([number, module]).integers(1, 65536, (512, 1024), np.uint16)


def jungfrau(number, module):
    rows = module_image(number, module).reshape(128, -1)
    fields = {"frameNumber": number, "modId": module, "expLength": 9, "row": 1, "detType": 3, "version": 2}
    return [
        bytes(SlsDetectorHeader(packetNumber=place, **fields)) + rows[place].tobytes() for place in range(128)
    ]


def small(number, packet):
    return struct.pack(">HB", number % 65536, (packet + 1) << 4 | 15) + bytes([number % 251, packet] * 3)


def small_frame(number):
    return b"".join(small(number, packet)[3:] for packet in range(4))


def disordered(datagrams, reach, seed=1):
    """Each moves by up to `reach` places, and a tenth come twice."""
    draw = random.Random(seed)
    placed = [
        (place + draw.uniform(0, reach), one)
        for place, one in enumerate(datagrams)
        for _ in range(1 + (draw.random() < 0.1))
    ]
    return [one for _, one in sorted(placed)]


def to_port(datagrams, port=5000):
    return [(port, datagram) for datagram in datagrams]


@pytest.fixture(params=["capture", "live"])
def assemble(request, host, tmp_path):
    """Publishes the datagrams, given with their ports. Gives `pub`, once it has ended, and its frames."""

    def run(datagrams, layout, *arguments, ports="5000"):
        recorder = record(host, tmp_path / "out.mcap", "s", "--force")
        command = ["--assemble", layout, "--json", *arguments]
        if request.param == "capture":
            packets = [packet for port, datagram in datagrams for packet in ip_packets(port, datagram)]
            (tmp_path / "in.pcap").write_bytes(pcap(packets))
            publisher = host.start("framecast", "pub", "s", tmp_path / "in.pcap", "--port", ports, *command)
        else:
            address = f"udp://127.0.0.1:{ports}"
            publisher = host.start(
                "framecast", "pub", "s", address, "--wait-for", 1, "--deadline", 60, *command
            )
            wait_until(
                lambda: any(one["transports"] for stream in host.streams() for one in stream["subscribers"]),
                "the recorder",
            )
            (tmp_path / "in.pickle").write_bytes(pickle.dumps(datagrams))
            host.start(sys.executable, "-c", SEND, tmp_path / "in.pickle").succeed()
            publisher.signal(signal.SIGINT)
        publisher.status = publisher.wait()
        publisher.said = json.loads(publisher.out)
        recorder.succeed()
        return publisher, frames_in(tmp_path / "out.mcap").get("s", [])

    return run


@pytest.fixture
def small_layout(tmp_path):
    """As an editor on Windows saves it."""
    (tmp_path / "small.toml").write_text(SMALL, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "small.toml"


def test_each_jungfrau_module_on_a_port_is_a_source(assemble, tmp_path):
    datagrams = [one for number in (7, 8, 9) for module in (3, 4) for one in jungfrau(number, module)]
    publisher, frames = assemble(to_port(disordered(datagrams, 300)), "jungfrau")
    assert publisher.status in (0, 130)
    assert sorted((frame.source, frame.index) for frame in frames) == [
        (module, number) for module in (3, 4) for number in (7, 8, 9)
    ]
    assert all(frame.payload == module_image(frame.index, frame.source).tobytes() for frame in frames)
    described = story_in(tmp_path / "out.mcap")["s"][0]
    assert (described["shape"], described["dtype"]) == ([512, 1024], "u16")
    assert publisher.said["assembly"]["repeated_or_late_packets"] > 0


def test_a_detector_that_starts_again_with_no_pause_loses_no_image(assemble):
    runs = [[one[:-1] + bytes([run]) for one in jungfrau(number, 0)] for run in (1, 2) for number in (1, 2)]
    publisher, frames = assemble(to_port([one for image in runs for one in image]), "jungfrau")
    assert [(frame.index, frame.payload[-1]) for frame in frames] == [(1, 1), (2, 1), (1, 2), (2, 2)]
    assert publisher.said["assembly"]["restarts"] == 1


def test_two_sensors_with_one_source_are_a_loss(assemble):
    publisher, _ = assemble(
        to_port([one[:-1] + end for one in jungfrau(1, 0) for end in (b"a", b"b")]), "jungfrau"
    )
    assert publisher.status == 3
    assert "the numbers of others but other bytes" in publisher.err


def test_eight_ports_make_one_image_which_says_what_it_lacks(assemble):
    datagrams = [
        (5000 + module, one)
        for number in (1, 2, 3)
        for module in range(8)
        for one in jungfrau(number, module)
    ]
    del datagrams[1024 + 5 * 128 + 17]
    publisher, frames = assemble(
        disordered(datagrams, 1500), "jungfrau", "--incomplete", "keep", ports="5000-5007"
    )
    expected = np.array([[module_image(number, module) for module in range(8)] for number in (1, 2, 3)])
    expected[1, 5, 4 * 17 : 4 * 18] = 0
    assert [frame.payload == image.tobytes() for frame, image in zip(frames, expected, strict=True)] == [
        True
    ] * 3
    lacking = [
        np.flatnonzero(np.unpackbits(np.frombuffer(frame.control, "u1"), bitorder="little")).tolist()
        for frame in frames
    ]
    assert lacking == [[], [5 * 128 + 17], []]
    assert (publisher.said["assembly"]["incomplete_frames"], publisher.said["lost"]) == (1, 0)


def test_frames_that_lack_packets_are_declared_dropped_across_a_wrap(assemble, small_layout):
    numbers = range(65500, 65600)
    missing = {(65510, 2), *((65540, packet) for packet in range(4))}
    datagrams = [
        small(number, packet) for number in numbers for packet in range(4) if (number, packet) not in missing
    ]
    publisher, frames = assemble(
        to_port([*disordered(datagrams, 12), b"short"]), small_layout, "--reorder", 8
    )
    kept = [number for number in numbers if number not in (65510, 65540)]
    assert [(frame.index, frame.payload) for frame in frames] == [
        (number, small_frame(number)) for number in kept
    ]
    assert [frame.sequence for frame in frames] == [number - 65500 for number in kept]
    assert (publisher.status, publisher.said["lost"], publisher.said["assembly"]["unfit_packets"]) == (
        3,
        2,
        1,
    )
    assert "a datagram of 5 B is shorter than the layout's packets" in publisher.err


def test_a_dead_port_holds_no_frame_back_for_long(host, small_layout, tmp_path):
    recorder = record(host, tmp_path / "out.mcap", "s")
    arguments = ["--assemble", small_layout, "--incomplete", "keep", "--reorder", 4, "--wait-for", 1]
    publisher = host.start(
        "framecast", "pub", "s", "udp://127.0.0.1:5000-5002", *arguments, "--count", 200, "--deadline", 3
    )
    wait_until(lambda: any(stream["publishers"] for stream in host.streams()), "the publisher")
    datagrams = [
        (port, small(number, packet)) for number in range(200) for port in (5000, 5002) for packet in range(4)
    ]
    (tmp_path / "in.pickle").write_bytes(pickle.dumps(datagrams))
    for job in (host.start(sys.executable, "-c", SEND, tmp_path / "in.pickle"), publisher, recorder):
        job.succeed()
    assert [(frame.payload, frame.control) for frame in frames_in(tmp_path / "out.mcap")["s"]] == [
        (small_frame(number) + bytes(24) + small_frame(number), b"\xf0\0") for number in range(200)
    ]


def test_each_sender_in_a_capture_is_a_source(host, small_layout, tmp_path):
    packets = [
        packet[:12] + bytes([10, 0, 0, sender]) + packet[16:]
        for place in range(8)
        for sender in (1, 2)
        for packet in ip_packets(5000, small(place // 4, place % 4))
    ]
    (tmp_path / "in.pcap").write_bytes(pcap(packets))
    recorder = record(host, tmp_path / "out.mcap", "s")
    publisher = host.start(
        "framecast", "pub", "s", tmp_path / "in.pcap", "--assemble", small_layout
    ).succeed()
    recorder.succeed()
    assert sorted((frame.source, frame.index) for frame in frames_in(tmp_path / "out.mcap")["s"]) == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    ]
    assert "10.0.0.2 sends to this port too, and is source 1" in publisher.err


def test_a_real_lidars_packets_make_its_scans(host, inputs, tmp_path):
    (tmp_path / "ouster.toml").write_text(
        "frame = { offset = 2, bytes = 2 }\n"
        "packet = { offset = 40, bytes = 2, step = 16 }\n"
        "payload = { offset = 32, bytes = 8384 }\n"
        "packets = 64\n"
        "shape = [1024, 524]\n"
    )
    saver = host.start("framecast", "sub", "s", "--out", tmp_path / "out.npy")
    host.start(
        "framecast",
        "pub",
        "s",
        inputs("lidar"),
        "--port",
        7502,
        "--assemble",
        tmp_path / "ouster.toml",
        "--loop",
        2,
    ).succeed()
    saver.succeed()
    scans = np.load(tmp_path / "out.npy")
    assert scans.tobytes() == 2 * b"".join(
        payload[32:-32] for payload in lidar_payloads(inputs("lidar"), 7502)
    )
    assert np.array_equal(scans[..., 8:10].copy().view("<u2")[..., 0], np.tile(np.arange(1024), (6, 1)))


def spead_packets(heaps, flavour):
    stream = spead2.send.BytesStream(spead2.ThreadPool(), spead2.send.StreamConfig(max_packet_size=1000))
    for heap in heaps:
        stream.send_heap(heap)
    data, packets = stream.getvalue(), []
    while data:
        pointers = struct.unpack_from(f">{int.from_bytes(data[6:8])}Q", data, 8)
        low = flavour.heap_address_bits
        [length] = [pointer % 2**low for pointer in pointers if pointer >> low == (1 << 63 >> low) + 4]
        size = 8 + 8 * len(pointers) + length
        packets.append(data[:size])
        data = data[size:]
    return packets


@pytest.mark.parametrize("address_bits", [40, 48])
def test_spead_heaps_give_their_items_without_descriptors(assemble, address_bits):
    flavour = spead2.Flavour(4, 64, address_bits, 0)
    items = spead2.send.ItemGroup(flavour=flavour)
    voltages = items.add_item(0x4300, "voltages", "", (700, 2), np.int16)
    gains = items.add_item(0x4301, "gains", "", (5,), np.float32)
    heaps, expected = [items.get_start()], []
    for number in range(6):
        voltages.value = np.random.default_rng(number).integers(-999, 999, (700, 2), np.int16)
        gains.value = np.full(5, number, np.float32)
        heaps.append(items.get_heap())
        expected.append((number + 2, voltages.value.tobytes() + gains.value.tobytes()))
    packets = spead_packets([*heaps, items.get_end()], flavour)
    del packets[-6], expected[-2]
    publisher, frames = assemble(to_port(disordered(packets, 8)), "spead")
    assert [(frame.index, frame.payload) for frame in frames] == expected
    assert (publisher.status, publisher.said["lost"]) == (3, 1)


def test_spead_items_give_the_index_and_the_source(assemble, tmp_path):
    (tmp_path / "feng.toml").write_text(
        'protocol = "spead"\nframe = { item = 0x1600, step = 4096 }\n'
        'source = { item = 0x4101 }\nshape = [900]\ndtype = "i16"\n'
    )
    flavour = spead2.Flavour(4, 64, 48, 0)
    items = spead2.send.ItemGroup(flavour=flavour)
    timestamp, antenna = (
        items.add_item(key, f"item{key}", "", (), format=[("u", 48)]) for key in (0x1600, 0x4101)
    )
    voltages = items.add_item(0x4300, "voltages", "", (900,), np.int16)
    heaps, expected = [items.get_heap(descriptors="all", data="none")], []
    for number in range(8):
        timestamp.value, antenna.value, voltages.value = (
            4096 * (number // 2),
            number % 2,
            np.full(900, number, np.int16),
        )
        heaps.append(items.get_heap(descriptors="none", data="all"))
        heaps[-1].repeat_pointers = True
        expected.append((antenna.value, timestamp.value, voltages.value.tobytes()))
    publisher, frames = assemble(
        to_port(disordered(spead_packets(heaps, flavour), 5)), tmp_path / "feng.toml"
    )
    assert sorted((frame.source, frame.index, frame.payload) for frame in frames) == sorted(expected)
    assert publisher.said["lost"] == publisher.said["assembly"]["unfit_packets"] == 0


def vdif_frames(path):
    """As baseband reads them."""
    data, frames = path.read_bytes(), []
    with vdif.open(path, "rb") as file:
        while (start := file.tell()) < len(data):
            frame = file.read_frame()
            frames.append((frame.header, data[start : file.tell()]))
    return frames


def write_vdif(path, edv, start="2016-12-31T23:59:59.9"):
    """Two threads at 100 frames a second, for 1.2 s from just before a leap second."""
    shape = {"samples_per_frame": 1000, "nchan": 4, "bps": 2, "complex_data": edv == 1}
    with vdif.open(
        path, "ws", edv=edv, sample_rate=100 * u.kHz, nthread=2, time=Time(start), station="Ef", **shape
    ) as file:
        file.write(
            np.random.default_rng(1).normal(size=(120_000, 2, 4)).astype(complex if edv == 1 else float)
        )
    return path


@pytest.mark.parametrize("edv", [False, 0, 1])
def test_a_vdif_files_threads_are_sources_and_its_indices_count_time(host, tmp_path, edv):
    sent = vdif_frames(write_vdif(tmp_path / "in.vdif", edv))
    recorder = record(host, tmp_path / "out.mcap", "s")
    host.start("framecast", "pub", "s", tmp_path / "in.vdif", "--assemble", "vdif").succeed()
    recorder.succeed()
    got = frames_in(tmp_path / "out.mcap")["s"]
    since_2000 = round((Time("2016-12-31T23:59:59.9") - Time("2000-01-01")).sec * 100)
    for thread in (0, 1):
        frames = [frame for frame in got if frame.source == thread]
        own = [(header, data) for header, data in sent if header["thread_id"] == thread]
        assert [frame.payload for frame in frames] == [data[header.nbytes :] for header, data in own]
        first = since_2000 if edv == 1 else 90
        assert [frame.index for frame in frames] == list(range(first, first + 120))
        assert [frames[0].capture_ns, frames[-1].capture_ns] == [
            1483228799_900_000_000,
            1483228800_090_000_000,
        ]


def test_vdif_packets_with_serial_numbers_and_invalid_frames(assemble, tmp_path):
    sent = vdif_frames(write_vdif(tmp_path / "in.vdif", 0))
    datagrams = [struct.pack("<Q", place) + data for place, (_, data) in enumerate(sent)]
    datagrams[30] = datagrams[30][:11] + bytes([datagrams[30][11] | 128]) + datagrams[30][12:]
    del datagrams[41]
    publisher, frames = assemble(
        to_port(disordered(datagrams, 9)), "vdif", "--frames-per-second", 100, "--source", 10
    )
    kept = [
        (10 + header["thread_id"], data[32:])
        for place, (header, data) in enumerate(sent)
        if place not in (30, 41)
    ]
    assert [
        (frame.source, frame.payload)
        for frame in sorted(frames, key=lambda frame: (frame.index, frame.source))
    ] == kept
    assert publisher.said["lost"] == 2


def test_basebands_own_sample_gathers_into_one_array(host, tmp_path):
    saver = host.start("framecast", "sub", "s", "--gather", "0-7", "--out", tmp_path / "out.npy", "--json")
    host.start("framecast", "pub", "s", baseband.data.SAMPLE_VDIF, "--assemble", "vdif").succeed()
    assert saver.succeed().json()["absent"] == 0
    expected = np.zeros((2, 8, 5000), np.uint8)
    for header, data in vdif_frames(Path(baseband.data.SAMPLE_VDIF)):
        expected[header["frame_nr"], header["thread_id"]] = np.frombuffer(data[32:], np.uint8)
    assert np.array_equal(np.load(tmp_path / "out.npy"), expected)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("packets = 4", "packets = 4 4", "small.toml:6: this is not TOML"),
        ("packets = 4", "packet_count = 4", "packet_count is not known here; use protocol"),
        ("packets = 4", "packets = 16", "packet has 4 bits, too few for the last packet's 16"),
        ("packets = 4", "", "packets must be a whole number from 1"),
        ("bytes = 2", "bytes = 9", "small.toml:3: frame.bytes must be a whole number from 1 to 8"),
        ("frame = { offset = 0, bytes = 2 }", "", "frame must be given, as in frame = {"),
        ("offset = 3", "offset = -3", "payload.offset must be"),
        ("[4, 3]", "[4, 4]", "shape gives a frame 32 B, but 4 packets of 6 B hold 24"),
        ("[4, 3]", "12", "shape must be a list"),
        ('"uint16"', '"u12"', "use one of u8, u16"),
        ('"big"', '"network"', 'byte_order must be "little" or "big"'),
    ],
)
def test_a_bad_layout_is_refused_with_its_line(bare_host, tmp_path, old, new, cause):
    assert old in SMALL
    (tmp_path / "small.toml").write_text(SMALL.replace(old, new))
    bare_host.start(
        "framecast", "pub", "s", "udp://127.0.0.1:5000", "--assemble", tmp_path / "small.toml"
    ).fail_with(cause)


def test_a_file_that_cannot_be_assembled_is_refused_before_any_frame(bare_host, tmp_path):
    capture, array = tmp_path / "in.pcap", tmp_path / "in.npy"
    capture.write_bytes(pcap([*ip_packets(5000, small(0, 0))]))
    np.save(array, np.zeros((2, 2)))
    cut = write_vdif(tmp_path / "cut.vdif", 0)
    cut.write_bytes(cut.read_bytes()[:-5])
    for arguments, cause in [
        ([capture, "--assemble", "jungfrau"], "the first, of 9 B, is shorter than the layout's packets"),
        ([capture, "--assemble", "spead"], "is not a packet of SPEAD version 4"),
        ([capture, "--assemble", "eiger"], '"eiger" is not jungfrau, spead, vdif or a layout\'s file'),
        ([capture, "--port", "5000-5001"], "a range of ports needs --assemble"),
        ([array, "--assemble", "vdif"], "has no packets to assemble"),
        ([cut, "--assemble", "vdif"], "it is cut short"),
        ([cut], "give --assemble vdif"),
        (["udp://127.0.0.1:5000-6000", "--assemble", "jungfrau"], "up to 64 ports"),
    ]:
        bare_host.start("framecast", "pub", "s", *arguments).fail_with(cause)
