"""The bridges in examples/. The detector is a stand-in, made from DECTRIS's description of Stream V2."""

import datetime
import importlib.util
import io
import json
import signal
import sys
import time
from pathlib import Path

import cbor2
import framecast
import h5py
import hdf5plugin
import numpy as np
import pytest
import zmq
from cyclonedds.core import Policy, Qos
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.util import duration
from rosbags.typesys import Stores, get_typestore

BRIDGES = Path(__file__).parents[2] / "examples/bridges"
IMAGES = np.random.default_rng(1).poisson(3, (4, 60, 70)).astype("u2")
ROS = get_typestore(Stores.ROS2_JAZZY)
RELIABLE = Qos(Policy.Reliability.Reliable(duration(seconds=10)), Policy.History.KeepAll)


def series_messages(numbers):
    """Tag 55799 marks CBOR, 40 a shaped array, 69 its 16-bit elements and 56500 their compression."""
    date = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
    messages = [
        {
            "type": "start",
            "series_id": 7,
            "number_of_images": 4,
            "count_time": 0.5,
            "channels": ["threshold_1"],
        }
    ]
    with h5py.File(io.BytesIO(), "w") as file:
        data = file.create_dataset("d", data=IMAGES, chunks=(1, 60, 70), **hdf5plugin.Bitshuffle())
        for number in numbers:
            chunk = cbor2.CBORTag(56500, ["bslz4", 2, data.id.read_direct_chunk((number, 0, 0))[1]])
            array = cbor2.CBORTag(40, [[60, 70], cbor2.CBORTag(69, chunk)])
            times = {"series_date": date, "start_time": [number * 25, 50]}
            messages.append({"type": "image", "image_id": number, "data": {"threshold_1": array}, **times})
    return [cbor2.dumps(cbor2.CBORTag(55799, message)) for message in [*messages, {"type": "end"}]]


def test_a_dectris_series_reaches_hdf5_with_its_gap_told(start, output, tmp_path):
    with zmq.Context() as context, context.socket(zmq.PUSH) as detector:
        address = f"tcp://127.0.0.1:{detector.bind_to_random_port('tcp://127.0.0.1')}"
        writer = start("framecast", "sub", "eiger", "--out", tmp_path / "run.h5", "--name", "writer")
        start(sys.executable, BRIDGES / "dectris.py", address, "eiger", "--require", "writer")
        detector.sndtimeo = 60_000
        for message in series_messages([0, 1, 3]):
            detector.send(message)
        output(writer)
    with h5py.File(tmp_path / "run.h5") as file:
        assert np.array_equal(file["entry/data/data"], IMAGES[[0, 1, 3]])
        assert np.diff(file["entry/data/time"]).tolist() == [5 * 10**8, 10**9]
        assert (list(file["entry/missed/first"]), list(file["entry/missed/count"])) == ([2], [1])
        assert json.loads(file["entry/markers/metadata"][0])["count_time"] == "0.5"


@pytest.fixture(scope="module")
def ros2():
    spec = importlib.util.spec_from_file_location("ros2", BRIDGES / "ros2.py")
    sys.modules["ros2"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def await_match(matched):
    deadline = time.monotonic() + 60
    while not matched():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_ros_images_become_frames(client, start, ros2):
    """The messages' bytes are rosbags', so they do not depend on the bridge's own definition."""
    subscriber = client.subscriber("camera")
    bridge = start(sys.executable, BRIDGES / "ros2.py", "from-ros", "/camera/image_raw", "camera")
    writer = DataWriter(*ros2.join("camera/image_raw"), RELIABLE)
    await_match(writer.get_matched_subscriptions)
    header = ROS.types["std_msgs/msg/Header"](ROS.types["builtin_interfaces/msg/Time"](9, 5), "optical")
    for image in [*IMAGES, IMAGES[0, :7]]:
        rows = np.pad(image.astype(">u2").view("u1"), ((0, 0), (0, 4)))
        message = ROS.types["sensor_msgs/msg/Image"](header, *image.shape, "mono16", 1, 144, rows.ravel())
        writer.write(ros2.Image.deserialize(bytes(ROS.serialize_cdr(message, message.__msgtype__))))
        frame = subscriber.next(60)
        assert np.array_equal(frame, image)
        assert (frame.capture_time_ns, frame.description.attributes["ros.frame_id"]) == (
            9_000_000_005,
            "optical",
        )
    bridge.send_signal(signal.SIGINT)
    with pytest.raises(framecast.Ended):
        subscriber.next(60)


def test_frames_become_ros_images(client, start, output, ros2):
    reader = DataReader(*ros2.join("out"), RELIABLE)
    colours = IMAGES[:3].transpose(1, 2, 0).astype("u1")
    with client.publisher("camera", shape=colours.shape, format="bgr") as camera:
        bridge = start(sys.executable, BRIDGES / "ros2.py", "to-ros", "camera", "/out")
        camera.wait_for(1, 60)
        got = []
        # DDS drops what is written before both ends have matched.
        await_match(
            lambda: (camera.publish(colours, capture_time_ns=9_000_000_005), got.extend(reader.take()), got)[
                2
            ]
        )
    output(bridge)
    message = ROS.deserialize_cdr(got[0].serialize(), "sensor_msgs/msg/Image")
    assert (message.height, message.width, message.encoding, message.step) == (60, 70, "bgr8", 210)
    assert (message.header.stamp.sec, message.header.frame_id, bytes(message.data)) == (
        9,
        "camera",
        colours.tobytes(),
    )
