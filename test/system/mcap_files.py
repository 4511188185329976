"""Recordings as docs/recording.md has them, through the format's own package."""

import collections
import itertools
import json
import struct

from mcap.reader import make_reader
from mcap.writer import Writer

HEAD = struct.Struct("<IIQQQQq")
Frame = collections.namedtuple("Frame", "source epoch sequence index capture_ns control payload")


def messages_in(path):
    with path.open("rb") as file:
        return [
            (channel, message)
            for _, channel, message in make_reader(file, validate_crcs=True).iter_messages()
        ]


def parse_frame(data, linked=None):
    """`linked` is the next message, if that is not one of Framecast's own."""
    offset, control_bytes, *fields = HEAD.unpack_from(data)
    payload = data[offset:]
    if linked is not None:
        start, size = struct.unpack_from("<II", data, 56)
        payload = linked[start : start + size]
    return Frame(*fields, data[offset - control_bytes : offset], payload)


def entries_in(path):
    """Each of Framecast's own messages, with its channel: a frame, or an event."""
    messages = messages_in(path)
    for (channel, message), (next_channel, after) in itertools.pairwise([*messages, *messages[:1]]):
        if channel.message_encoding == "framecast.frame":
            linked = None if "framecast.version" in next_channel.metadata else after.data
            yield channel, parse_frame(message.data, linked)
        elif "framecast.version" in channel.metadata:
            yield channel, json.loads(message.data)


def frames_in(path):
    frames = collections.defaultdict(list)
    for channel, entry in entries_in(path):
        if isinstance(entry, Frame):
            frames[channel.topic].append(entry)
    return frames


def frames_in_cut(path):
    """The whole frames of one stream's recording that may stop anywhere, found with no reader."""

    def records(data):
        while len(data) >= 9:
            length = int.from_bytes(data[1:9], "little")
            yield data[0], data[9 : 9 + length], len(data) >= 9 + length
            data = data[9 + length :]

    chunks = [body for opcode, body, _ in records(memoryview(path.read_bytes())[8:]) if opcode == 6]
    return [
        parse_frame(bytes(body[22:]))
        for chunk in chunks
        for opcode, body, whole in records(chunk[40:])
        if opcode == 5 and whole and body[:2] == bytes(2)
    ]


def events_in(path):
    return [entry for _, entry in entries_in(path) if not isinstance(entry, Frame)]


def story_in(path):
    """For each stream, its description and then what a replay must repeat, in order."""
    story = {}
    for channel, entry in entries_in(path):
        told = story.setdefault(
            channel.topic.removesuffix("#events"), [json.loads(channel.metadata["framecast.description"])]
        )
        if isinstance(entry, Frame):
            told.append(entry._replace(epoch=0, sequence=0))
        elif (event := entry)["event"] == "marker":
            told.append({name: event[name] for name in ("event", "source", "marker", "metadata")})
        elif event["event"] == "missed":
            told.append({name: event[name] for name in ("event", "count", "lost")})
    return story


def write_story(path, story, gap_ns=1000, version="1", **options):
    with path.open("wb") as file:
        writer = Writer(file, **options)
        writer.start()
        writer.add_attachment(0, 0, "notes", "text/plain", b"passed over")
        timed = []
        for name, (description, *items) in story.items():
            metadata = {"framecast.version": version, "framecast.description": json.dumps(description)}
            frames = writer.register_channel(name, "framecast.frame", 0, metadata)
            events = writer.register_channel(name + "#events", "json", 0, metadata)
            for number, item in enumerate(items):
                if isinstance(item, Frame):
                    head = HEAD.pack(HEAD.size + len(item.control), len(item.control), *item[:5])
                    timed.append((number * gap_ns, frames, head + item.control + item.payload))
                else:
                    timed.append((number * gap_ns, events, json.dumps(item).encode()))
        for time, channel, data in sorted(timed):
            writer.add_message(channel, time, data, time)
        writer.finish()
    return path


def record(host, path, *arguments):
    return host.start("framecast", "record", *arguments, "--out", path, "--json")
