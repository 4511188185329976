"""`sub --gather`, `--ordered` and slices, `synchronize`, and `record` of a pattern."""

import signal

import h5py
import numpy as np
import pytest
from captures import ip_packets, pcap
from mcap_files import frames_in, record
from testbed import wait_until


def antenna(source, count=40):
    return np.random.default_rng(source).integers(1, 999, (count, 6, 4), np.int16)


def publish(host, tmp_path, source, array, *arguments):
    np.save(tmp_path / f"{source}.npy", array)
    return host.start("framecast", "pub", "s", tmp_path / f"{source}.npy", "--source", source, *arguments)


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_sources_lie_side_by_side_and_one_that_ends_early_is_zeros(host, tmp_path, transport):
    out = tmp_path / "out.npy"
    saver = host.start(
        "framecast",
        "sub",
        "s",
        "--gather",
        "5,1-2",
        "--deadline",
        120,
        "--out",
        out,
        "--json",
        "--transport",
        transport,
    )
    host.await_subscribers(1)
    for source, count in [(1, 40), (9, 3), (2, 25), (5, 40)]:  # Each has gone before the next comes.
        publish(host, tmp_path, source, antenna(source, count)).succeed()
    said = saver.succeed().json()
    expected = np.stack([antenna(5), antenna(1), np.pad(antenna(2, 25), [(0, 15), (0, 0), (0, 0)])], axis=1)
    assert np.load(out).dtype == np.int16
    assert np.array_equal(np.load(out), expected)
    assert (said["indices"], said["absent"], said["late"]) == (40, 15, 0)


def test_a_source_that_comes_after_the_deadline_is_a_loss(host, tmp_path):
    out = tmp_path / "out.npy"
    saver = host.start(
        "framecast", "sub", "s", "--gather", "0,1", "--deadline", 0.1, "--publishers", 2, "--out", out
    )
    publish(host, tmp_path, 0, antenna(0)).succeed()
    wait_until(lambda: out.exists() and out.stat().st_size > 2 * antenna(0).nbytes, "the blocks")
    publish(host, tmp_path, 1, antenna(1)).succeed()
    saver.lose("40 frames came too late")
    assert np.array_equal(np.load(out), np.stack([antenna(0), 0 * antenna(1)], axis=1))


def test_hdf5_says_which_frames_of_a_gather_were_present(host, tmp_path):
    out = tmp_path / "out.h5"
    saver = host.start("framecast", "sub", "s", "--gather", "5,2", "--deadline", 120, "--out", out)
    host.await_subscribers(1)
    for source, count in [(2, 25), (5, 40)]:
        publish(host, tmp_path, source, antenna(source, count)).succeed()
    saver.succeed()
    with h5py.File(out) as file:
        assert set(file["entry"]) == {"title", "program_name", "start_time", "stream", "data"}
        rows = file["entry/data"]
        assert set(rows) == {"index", "present", "data"}
        assert rows["present"].attrs["sources"] == "[5,2]"
        assert rows["present"][:].tolist() == [[True, index < 25] for index in range(40)]
        assert rows["index"][:].tolist() == list(range(40))
        assert np.array_equal(rows["data"][:25, 1], antenna(2, 25))


@pytest.mark.parametrize("gather", [[], ["--gather", "0"]])
def test_a_range_of_bytes_is_kept_and_one_past_the_end_is_refused(host, tmp_path, gather):
    savers = [
        host.start("framecast", "sub", "s", "--bytes", span, "--out", tmp_path / f"{place}.out.npy", *gather)
        for place, span in enumerate(["3:10", "40:", "40:49"])
    ]
    host.await_subscribers(3)
    publish(host, tmp_path, 0, antenna(0)).succeed()
    savers.pop().fail_with("the bytes 40:49 are not within a frame's 48")
    for place, span in enumerate([np.s_[3:10], np.s_[40:]]):
        savers[place].succeed()
        expected = antenna(0).view(np.uint8).reshape(40, 48)[:, span]
        assert np.array_equal(
            np.load(tmp_path / f"{place}.out.npy"), expected[:, None] if gather else expected
        )


def test_a_structured_array_is_saved_as_it_was(host, tmp_path):
    points = np.frombuffer(antenna(0).tobytes(), [("xyz", "<i2", (3,)), ("ring", ">u2")]).reshape(10, -1)
    saver = host.start("framecast", "sub", "s", "--out", tmp_path / "out.npy")
    publish(host, tmp_path, 0, points).succeed()
    saver.succeed()
    assert (tmp_path / "out.npy").read_bytes() == (tmp_path / "0.npy").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--gather", "3-1"], 2, "is not a list of up to 1024 source ids"),
        (["--gather", "0-99999999999"], 2, "is not a list of up to 1024 source ids"),
        (["--gather", "1,1"], 1, "one source twice"),
        (["--bytes", "9:9"], 2, "is not a range"),
        (["--step", "2"], 2, "--gather"),
        (["--gather", "1", "--out", "x.mcap"], 1, "a recording has whole frames"),
    ],
)
def test_wrong_arguments_are_refused(bare_host, arguments, status, cause):
    job = bare_host.start("framecast", "sub", "s", *arguments)
    assert job.wait() == status
    assert cause in job.err


@pytest.mark.parametrize("registry", ["host", "bare_host"])
def test_a_recorder_of_patterns_has_each_stream_once_and_from_its_first_frame(request, registry, tmp_path):
    host = request.getfixturevalue(registry)
    recorder = record(host, tmp_path / "out.mcap", "camera/*", "*/front", "end")
    host.await_subscribers(3)
    np.save(tmp_path / "in.npy", antenna(0))
    for stream in ("camera/front", "other", "camera/rear", "end"):
        host.start("framecast", "pub", stream, tmp_path / "in.npy", "--wait-for", 0).succeed()
    recorder.succeed()
    assert {
        stream: [frame.payload for frame in frames]
        for stream, frames in frames_in(tmp_path / "out.mcap").items()
    } == {stream: [row.tobytes() for row in antenna(0)] for stream in ("camera/front", "camera/rear", "end")}
    host.start("framecast", "replay", tmp_path / "out.mcap", "--wait-for", 0, "--speed", "max").succeed()


def test_a_pattern_is_told_of_a_run_that_passed_while_it_was_stopped(bare_host, tmp_path):
    np.save(tmp_path / "in.npy", antenna(0))
    reader = bare_host.start("framecast", "sub", "camera/*", "--publishers", 2)
    bare_host.await_subscribers(1)
    for stream, then in [("camera/1", signal.SIGSTOP), ("camera/1", signal.SIGCONT), ("camera/2", None)]:
        bare_host.start(
            "framecast", "pub", stream, tmp_path / "in.npy", "--wait-for", int(then != signal.SIGCONT)
        ).succeed()
        if then:
            reader.signal(then)
    reader.lose("camera/1: every frame of publisher")


@pytest.mark.parametrize("registry", ["host", "bare_host"])
def test_a_pattern_is_told_of_a_stream_that_came_and_went_while_it_was_stopped(request, registry, tmp_path):
    host = request.getfixturevalue(registry)
    np.save(tmp_path / "in.npy", antenna(0))
    reader = host.start("framecast", "sub", "camera/*", "--publishers", 2)
    host.await_subscribers(1)
    host.start("framecast", "pub", "camera/1", tmp_path / "in.npy").succeed()
    reader.signal(signal.SIGSTOP)
    for stream in ("camera/2", "lidar"):
        host.start("framecast", "pub", stream, tmp_path / "in.npy", "--wait-for", 0).succeed()
    reader.signal(signal.SIGCONT)
    host.start("framecast", "pub", "camera/3", tmp_path / "in.npy").succeed()
    reader.lose("camera/2: every frame of publisher")
    assert "lidar" not in reader.err


def test_some_rows_of_some_sources_are_kept(host, tmp_path):
    out = tmp_path / "out.npy"
    saver = host.start(
        "framecast", "sub", "s", "--rows", "2:5", "--sources", 2, "--publishers", 2, "--out", out, "--json"
    )
    for source in (1, 2):
        publish(host, tmp_path, source, antenna(source)).succeed()
    assert (saver.succeed().json()["skipped"], saver.json()["lost"]) == (40, 0)
    assert np.load(out).dtype == np.int16
    assert np.array_equal(np.load(out), antenna(2)[:, 2:5])


def test_results_that_come_twice_are_saved_once(host, tmp_path):
    out = tmp_path / "out.npy"
    saver = host.start("framecast", "sub", "s", "--ordered", "--publishers", 2, "--out", out, "--json")
    for source, count in [(1, 5), (2, 40)]:
        publish(host, tmp_path, source, antenna(0)[:count]).succeed()
    assert (saver.succeed().json()["delivered"], saver.json()["skipped"]) == (40, 5)
    assert np.array_equal(np.load(out), antenna(0))


@pytest.mark.parametrize(("transport", "ipv6"), [("udp", False), ("udp", True), ("tcp", False)])
def test_each_of_eight_hosts_receives_only_its_partition(make_network, tmp_path, transport, ipv6):
    network = make_network(9, 9000, ipv6)
    network.snoop()
    frames = np.random.default_rng(1).integers(0, 256, (40, 8, 125_001), np.uint8)
    np.save(tmp_path / "in.npy", frames)
    savers = [
        host.start("framecast", "sub", "s", "--rows", f"{row}:{row + 1}", "--out", tmp_path / f"{row}.npy")
        for row, host in enumerate(network.hosts[1:])
    ]
    network.hosts[0].start(
        "framecast",
        "pub",
        "s",
        tmp_path / "in.npy",
        "--partitions",
        8,
        "--wait-for",
        8,
        "--transport",
        transport,
    ).succeed()
    for row, saver in enumerate(savers):
        saver.succeed()
        assert np.array_equal(np.load(tmp_path / f"{row}.npy"), frames[:, row : row + 1])
        assert frames.nbytes / 8 < network.bytes_received_by(row + 2) < 1.2 * frames.nbytes / 8
    assert network.bytes_sent_by(1) < 1.2 * frames.nbytes


def publish_captured(host, tmp_path, stream, count, gap_ms):
    """Each frame is its time in milliseconds."""
    packets = [one for number in range(count) for one in ip_packets(5000, bytes([number * gap_ms]))]
    (tmp_path / f"{stream}.pcap").write_bytes(pcap(packets, gap_ns=gap_ms * 1_000_000))
    return host.start("framecast", "pub", stream, tmp_path / f"{stream}.pcap")


def test_frames_that_were_captured_together_are_saved_in_step(host, tmp_path):
    outs = ["--out", tmp_path / "camera.npy", "--out", tmp_path / "lidar.raw"]
    saver = host.start(
        "framecast", "synchronize", "camera", "lidar", "--within=0.004", "--patience=60", "--json", *outs
    )
    senders = [publish_captured(host, tmp_path, *plan) for plan in [("camera", 25, 10), ("lidar", 10, 25)]]
    assert all(sender.succeed() for sender in senders)
    counts = [(one["matched"], one["unmatched"]) for one in saver.succeed().json()["streams"]]
    assert counts == [(5, 20), (5, 5)]
    assert np.load(tmp_path / "camera.npy").tobytes() == (tmp_path / "lidar.raw").read_bytes()
    assert list((tmp_path / "lidar.raw").read_bytes()) == [0, 50, 100, 150, 200]


def test_hdf5_shows_which_frames_were_matched_and_claims_no_list_of_losses(host, tmp_path):
    outs = ["--out", tmp_path / "camera.h5", "--out", tmp_path / "lidar.h5"]
    saver = host.start(
        "framecast", "synchronize", "camera", "lidar", "--within=0.004", "--patience=60", *outs
    )
    senders = [publish_captured(host, tmp_path, *plan) for plan in [("camera", 25, 10), ("lidar", 10, 25)]]
    assert all(job.succeed() for job in [*senders, saver])
    with h5py.File(tmp_path / "camera.h5") as file:
        assert file["entry/data/sequence"][:].tolist() == [0, 5, 10, 15, 20]
        assert "missed" not in file["entry"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a"], "at least two streams"),
        (["a", "a"], "each once"),
        (["a", "b", "--out", "x.npy"], "an --out of its own"),
        (["a", "b", "--out", "x.npy", "--out", "./x.npy"], "an --out of its own"),
        (["a", "b", "--out", "x.mcap", "--out", "y.npy"], "a recording has every frame"),
        (["a", "b", "--timeout", "0.1"], "waiting for frames that match on a, b"),
    ],
)
def test_a_synchronizer_says_what_is_wrong(bare_host, arguments, cause):
    bare_host.start("framecast", "synchronize", *arguments, "--within=1").fail_with(cause)
