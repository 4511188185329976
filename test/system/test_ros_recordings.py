"""Recordings as rosbags, Foxglove's MCAP library and Rerun see them, and ROS 2 bags as streams."""

import collections
import io

import numpy as np
import PIL.Image
import pytest
from arrays import IMAGES, RANDOM, written
from mcap.reader import make_reader
from mcap.writer import Writer as McapWriter
from mcap_files import messages_in
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

ROS = get_typestore(Stores.ROS2_JAZZY)
COLOURS = RANDOM.integers(0, 256, (3, 600, 800, 3)).astype("u1")
POINTS = RANDOM.random((3, 500, 4)).astype("f4")
RETURNS = np.zeros((3, 16, 32), np.dtype([("ring", "u2"), ("x", "f4"), ("y", "f4"), ("z", "f4")], align=True))
RETURNS["z"] = RANDOM.random(RETURNS.shape)


def by_rosbags(path):
    with AnyReader([path]) as bag:
        known = [one for one in bag.connections if one.ext.serialization_format == "cdr"]
        return [(one.topic, bag.deserialize(data, one.msgtype)) for one, _, data in bag.messages(known)]


def by_foxglove(path, topic):
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        return [decoded for *_, decoded in reader.iter_decoded_messages(topics=[topic])]


def by_rerun(path, component):
    from rerun.chunk import McapReader

    tables = [chunk.to_record_batch() for chunk in McapReader(path).stream() if chunk.entity_path == "/s"]
    return [
        row for table in tables if component in table.schema.names for row in table[component].to_pylist()
    ]


def replayed(host, path, stream, *arguments):
    subscriber = host.start("framecast", "sub", stream, "--out", host.folder / "again.npy", "--force")
    host.start("framecast", "replay", path, "--speed", "max", "--stream", stream, *arguments).succeed()
    subscriber.succeed()
    return np.load(host.folder / "again.npy")


@pytest.mark.parametrize(
    ("array", "format", "encoding"),
    [
        (IMAGES, "", "mono16"),
        (IMAGES.astype("f4"), "", "32FC1"),
        (COLOURS, "", "rgb8"),
        (COLOURS, "bgr", "bgr8"),
        (COLOURS[..., 0], "bayer_grbg", "bayer_grbg8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_images_are_recorded_once_as_ros_images(bare_host, array, format, encoding):
    path = written(bare_host, array, "run.mcap", "--format", format)
    assert path.stat().st_size < array.nbytes + 12_000
    for messages in ([message for _, message in by_rosbags(path)], by_foxglove(path, "/s")):
        assert {(one.height, one.width, one.step, one.encoding) for one in messages} == {
            (*array.shape[1:3], array[0, 0].nbytes, encoding)
        }
        assert b"".join(bytes(one.data) for one in messages) == array.tobytes()
    assert np.array_equal(replayed(bare_host, path, "s"), array)


def test_rerun_sees_images_and_points(bare_host):
    images = by_rerun(written(bare_host, COLOURS[:, :40, :50], "images.mcap"), "Image:buffer")
    assert [bytes(row[0]) for row in images] == [image.tobytes() for image in COLOURS[:, :40, :50]]
    assert np.array_equal(
        by_rerun(written(bare_host, POINTS, "points.mcap"), "Points3D:positions"), POINTS[..., :3]
    )


@pytest.mark.parametrize(
    ("array", "size", "fields"),
    [
        (POINTS, (1, 500, 16), [("x", 0, 7), ("y", 4, 7), ("z", 8, 7), ("intensity", 12, 7)]),
        (RETURNS, (16, 32, 16), [("ring", 0, 4), ("x", 4, 7), ("y", 8, 7), ("z", 12, 7)]),
    ],
    ids=["floats", "records"],
)
def test_points_are_recorded_as_point_clouds(bare_host, array, size, fields):
    path = written(bare_host, array, "run.mcap")
    for messages in ([message for _, message in by_rosbags(path)], by_foxglove(path, "/s")):
        assert {(one.height, one.width, one.point_step) for one in messages} == {size}
        assert [(field.name, field.offset, field.datatype) for field in messages[0].fields] == fields
        assert b"".join(bytes(one.data) for one in messages) == array.tobytes()
    assert np.array_equal(replayed(bare_host, path, "s"), array)


def test_a_jpeg_is_recorded_as_a_compressed_image(bare_host):
    PIL.Image.fromarray(COLOURS[0]).save(jpeg := io.BytesIO(), "jpeg")
    path = written(bare_host, np.frombuffer(jpeg.getvalue(), "u1")[None], "run.mcap", "--format", "jpeg")
    [(_, message)] = by_rosbags(path)
    assert (message.format, bytes(message.data)) == ("jpeg", jpeg.getvalue())


def image_message(number, pixels, encoding, padding=0):
    stamp = ROS.types["builtin_interfaces/msg/Time"](1_700_000_000, number)
    rows = np.pad(pixels.reshape(len(pixels), -1).view("u1"), ((0, 0), (0, padding)))
    return ROS.types["sensor_msgs/msg/Image"](
        ROS.types["std_msgs/msg/Header"](stamp, "optical"),
        *pixels.shape[:2],
        encoding,
        int(pixels.dtype.byteorder == ">"),
        rows.shape[1],
        rows.ravel(),
    )


def write_bag(folder, topics, little_endian=True):
    with Writer(folder, version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        for topic, messages in topics.items():
            connection = bag.add_connection(topic, messages[0].__msgtype__, typestore=ROS)
            for time, message in enumerate(messages):
                bag.write(
                    connection,
                    time,
                    ROS.serialize_cdr(message, message.__msgtype__, little_endian=little_endian),
                )
    return folder


@pytest.mark.parametrize(
    ("array", "encoding", "padding"),
    [(COLOURS[:, :9, :7], "bgr8", 3), (IMAGES, "16UC1", 0), (IMAGES.astype(">u2"), "mono16", 1)],
    ids=["padded", "depth", "big-endian"],
)
def test_a_bags_images_are_shaped_frames(bare_host, tmp_path, array, encoding, padding):
    messages = [image_message(number, image.copy(), encoding, padding) for number, image in enumerate(array)]
    bag = write_bag(tmp_path / "bag", {"/cam/raw": messages}, little_endian=array.dtype.byteorder != ">")
    assert np.array_equal(replayed(bare_host, bag, "cam/raw"), array)


def by_topic(path):
    topics = collections.defaultdict(list)
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages():
            if schema:
                topics[channel.topic].append((schema.name, schema.encoding, schema.data, message.data))
    return topics


def recorded_again(host, path, *streams):
    recorder = host.start("framecast", "record", *streams, "--out", host.folder / "again.mcap")
    host.start("framecast", "replay", path, "--speed", "max").succeed()
    recorder.succeed()
    return host.folder / "again.mcap"


def test_a_bag_that_is_recorded_again_keeps_its_schemas_and_messages(bare_host, tmp_path):
    images = [
        image_message(0, IMAGES[0], "16UC1"),
        image_message(1, IMAGES[1, :9], "16UC1", 2),
        image_message(2, IMAGES[2], "a_new_encoding"),
        image_message(3, IMAGES[3], "mono16"),
    ]
    words = [ROS.types["std_msgs/msg/String"](text) for text in ("one", "two")]
    bag = write_bag(tmp_path / "bag", {"/cam/raw": images, "/chatter": words})
    again = recorded_again(bare_host, bag, "cam/raw", "chatter")
    assert by_topic(again) == by_topic(next(bag.glob("*.mcap")))
    assert [message.data for topic, message in by_rosbags(again) if topic == "/chatter"] == ["one", "two"]


def test_a_binary_schema_is_kept_too(bare_host, tmp_path):
    with (tmp_path / "in.mcap").open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        channel = writer.register_channel(
            "a pose", "protobuf", writer.register_schema("P", "protobuf", bytes(range(256)))
        )
        writer.add_message(channel, 1, b"\x08\x01", 1)
        writer.finish()
    assert by_topic(recorded_again(bare_host, tmp_path / "in.mcap", "a_pose")) == by_topic(
        tmp_path / "in.mcap"
    )


def test_a_filter_that_drops_the_payloads_is_told(bare_host, tmp_path):
    with (tmp_path / "heads.mcap").open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        for channel, message in messages_in(written(bare_host, IMAGES, "run.mcap")):
            if channel.topic == "s":
                number = writer.register_channel("s", channel.message_encoding, 0, channel.metadata)
                writer.add_message(number, message.log_time, message.data, 0)
        writer.finish()
    bare_host.start("framecast", "info", tmp_path / "heads.mcap").fail_with(
        "lacks the message with its payload"
    )
