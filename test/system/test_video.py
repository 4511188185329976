"""Video from ffmpeg, and through GStreamer's own elements."""

import re
import signal
import subprocess

import numpy as np
import pytest
from arrays import RANDOM, refusal
from testbed import BIN, wait_until

PLUGIN = BIN.parent / "lib/gstreamer-1.0"


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    return tmp_path_factory.mktemp("gstreamer") / "registry.bin"


@pytest.fixture
def launch(bare_host, registry):
    bare_host.environment = {"GST_PLUGIN_PATH": PLUGIN, "GST_REGISTRY": registry, "GST_DEBUG": "framecast:4"}
    return lambda pipeline: bare_host.start(
        "env", "-C", bare_host.folder, "gst-launch-1.0", "-v", *pipeline.split()
    )


def counts(job):
    return tuple(map(int, re.search(r"(\d+) frames, (\d+) copied", job.succeed().err).groups()))


def buffers(job):
    """As fakesink tells them."""
    return re.findall(r"\((\d+) bytes, dts: ([^,]+), pts: ([^,]+), duration: ([^,]+),", job.out)


@pytest.mark.parametrize(
    ("pixels", "options", "shape"),
    [
        ("rgb24", "--shape 48,64,3", (48, 64, 3)),
        ("bgr24", "--shape 48,64,3 --format bgr24", (48, 64, 3)),
        ("gray16le", "--shape 48,64 --dtype uint16", (48, 64)),
        ("nv12", "--shape 48,64 --format nv12", (72 * 64,)),
        ("nv12", "--shape 72,64 --format nv12 --frame-bytes 4608", (72, 64)),
    ],
)
def test_ffmpeg_pipes_into_pub(bare_host, tmp_path, pixels, options, shape):
    script = f"""
        {BIN}/framecast sub s --out out.npy &
        ffmpeg -v error -f lavfi -i testsrc=size=64x48 -frames:v 5 -f rawvideo -pix_fmt {pixels} - |
            tee sent | {BIN}/framecast pub s - {options}
        wait $!"""
    bare_host.script(script, tmp_path).succeed()
    got = np.load(tmp_path / "out.npy")
    assert (got.shape, got.tobytes()) == ((5, *shape), (tmp_path / "sent").read_bytes())


@pytest.mark.parametrize(
    ("file", "options", "cause"),
    [
        ("raw", "--shape 4,4 --format h264", "--frame-bytes"),
        ("raw", "--shape 4,4 --dtype u17", "u17"),
        ("raw", "--shape 4,0", "above zero"),
        ("raw", "--shape 5,5", "left over"),
        ("raw", "--shape 4,4 --frame-bytes 8", "needs 16 B"),
        ("raw", "--shape 99999,99999", "limit"),
        ("in.npy", "--shape 2,8", "leave --shape"),
    ],
)
def test_a_shape_that_does_not_fit_is_refused(bare_host, tmp_path, file, options, cause):
    (tmp_path / "raw").write_bytes(bytes(64))
    np.save(tmp_path / "in.npy", np.zeros((2, 4, 4), "u2"))
    refusal(bare_host, tmp_path / file, *options.split()).fail_with(cause)


@pytest.mark.parametrize("video", ["RGB", "NV12", "Y444", "GRAY16_LE"])
def test_caps_timestamps_and_bytes_arrive_with_no_copy(launch, tmp_path, video):
    source = "videotestsrc num-buffers=40 pattern=ball timestamp-offset=3600000000000"
    made = f"{source} ! video/x-raw,format={video},width=64,height=48"
    receiver = launch("framecastsrc stream=s ! fakesink silent=false")
    writer = launch("framecastsrc stream=s ! filesink location=got")
    assert counts(launch(f"{made} ! framecastsink stream=s sync=false wait-for=2")) == (40, 0)
    assert counts(receiver) == counts(writer) == (40, 0)
    direct = launch(f"{made} ! fakesink silent=false").succeed()
    launch(f"{made} ! filesink location=direct").succeed()
    assert (tmp_path / "got").read_bytes() == (tmp_path / "direct").read_bytes()
    assert buffers(receiver) == buffers(direct) != []
    caps = [re.search(r"fakesink0.GstPad:sink: caps = (.*)", job.out)[1] for job in (receiver, direct)]
    assert caps[0] == caps[1]


def test_a_late_first_timestamp_is_due_at_once_and_frames_are_read_in_place(launch):
    receiver = launch("framecastsrc stream=s ! fakesink sync=true")
    launch(
        "videotestsrc num-buffers=9 timestamp-offset=3600000000000 ! framecastsink stream=s sync=false"
    ).succeed()
    assert counts(receiver) == (9, 0)


def test_a_source_that_can_choose_sends_shaped_frames(bare_host, launch, tmp_path):
    subscriber = bare_host.start("framecast", "sub", "s", "--out", tmp_path / "out.npy")
    launch("videotestsrc num-buffers=1 ! framecastsink stream=s").succeed()
    subscriber.succeed()
    assert np.load(tmp_path / "out.npy").shape[:3] == (1, 240, 320)


def test_video_is_shaped_frames_to_other_subscribers(bare_host, launch, tmp_path):
    subscriber = bare_host.start("framecast", "sub", "s", "--out", tmp_path / "out.npy")
    padded = "video/x-raw,format=RGB,width=66,height=48"
    launch(f"videotestsrc num-buffers=3 pattern=red ! {padded} ! framecastsink stream=s").succeed()
    subscriber.succeed()
    assert np.array_equal(np.load(tmp_path / "out.npy"), np.broadcast_to([255, 0, 0], (3, 48, 66, 3)))


@pytest.mark.parametrize("width", [64, 65])
def test_an_array_is_video_to_gstreamer(bare_host, launch, tmp_path, width):
    frames = RANDOM.integers(0, 256, (4, 48, width, 3)).astype("u1")
    np.save(tmp_path / "in.npy", frames)
    receiver = launch(
        "framecastsrc stream=s ! videoconvert ! video/x-raw,format=BGRx ! filesink location=got"
    )
    bare_host.start("framecast", "pub", "s", tmp_path / "in.npy").succeed()
    assert counts(receiver) == (4, 0 if width % 4 == 0 else 4)
    assert np.array_equal(np.fromfile(tmp_path / "got", "u1").reshape(4, 48, width, 4)[..., 2::-1], frames)


@pytest.mark.parametrize(("encoder", "decoder"), [("jpegenc", "jpegdec"), ("vp8enc deadline=1", "vp8dec")])
def test_encoded_video_decodes_as_it_does_directly(launch, tmp_path, encoder, decoder):
    made = f"videotestsrc num-buffers=20 pattern=ball ! video/x-raw,format=I420 ! {encoder}"
    receiver = launch(f"framecastsrc stream=s ! {decoder} ! filesink location=got")
    launch(f"{made} ! framecastsink stream=s sync=false").succeed()
    launch(f"{made} ! {decoder} ! filesink location=direct").succeed()
    receiver.succeed()
    assert (tmp_path / "got").read_bytes() == (tmp_path / "direct").read_bytes() != b""


def test_elements_that_keep_many_buffers_stop_nothing_and_see_no_change(launch, tmp_path):
    made, hoard = (
        "videotestsrc num-buffers=60 pattern=ball ! video/x-raw,format=RGB",
        "queue min-threshold-buffers=20 max-size-time=0",
    )
    receiver = launch(f"framecastsrc stream=s ! {hoard} ! filesink location=got")
    sender = launch(f"{made} ! {hoard} ! framecastsink stream=s slots=6 sync=false")
    launch(f"{made} ! filesink location=direct").succeed()
    assert 0 < counts(sender)[1] < 60
    assert 0 < counts(receiver)[1] < 60
    assert (tmp_path / "got").read_bytes() == (tmp_path / "direct").read_bytes()


def test_new_caps_are_a_new_run(launch):
    receiver = launch("framecastsrc stream=s ! fakesink silent=false")
    parts = (
        f"videotestsrc num-buffers=3 ! video/x-raw,format=GRAY8,width={width},height=8 ! c."
        for width in (8, 16)
    )
    launch(f"concat name=c ! framecastsink stream=s sync=false {' '.join(parts)}").succeed()
    assert [int(size) for size, *_ in buffers(receiver.succeed())] == [64] * 3 + [128] * 3


def test_a_publishers_failure_is_the_pipelines_error(bare_host, launch):
    receiver = launch("framecastsrc stream=s ! fakesink")
    publisher = bare_host.start("framecast", "pub", "s", "-", "--shape", "4,4", stdin=subprocess.PIPE)
    publisher.process.communicate(bytes(20))
    assert receiver.wait() == 1
    assert "truncated" in receiver.err


def test_a_pipelines_error_is_the_streams_failure(bare_host, launch):
    subscriber = bare_host.start("framecast", "sub", "s")
    assert launch("videotestsrc ! identity error-after=5 ! framecastsink stream=s").wait() == 1
    subscriber.fail_with("its GStreamer pipeline failed")


def test_a_source_with_no_caps_is_bytes(bare_host, launch, tmp_path):
    (tmp_path / "sent").write_bytes(RANDOM.bytes(3_000_000))
    subscriber = bare_host.start("framecast", "sub", "s", "--out", tmp_path / "got.raw")
    launch("filesrc location=sent ! framecastsink stream=s").succeed()
    subscriber.succeed()
    assert (tmp_path / "got.raw").read_bytes() == (tmp_path / "sent").read_bytes()


@pytest.mark.parametrize(
    "pipeline", ["framecastsrc stream=s ! fakesink", "videotestsrc ! framecastsink stream=s"]
)
def test_an_element_that_waits_stops_at_ctrl_c(bare_host, launch, pipeline):
    job = launch(pipeline)
    wait_until(bare_host.streams, "the element to register")
    job.signal(signal.SIGINT)
    job.wait(60)
    assert "Freeing pipeline" in job.out


def test_an_element_with_no_stream_says_so(launch):
    job = launch("videotestsrc ! framecastsink")
    assert job.wait() != 0
    assert "stream=NAME" in job.err
