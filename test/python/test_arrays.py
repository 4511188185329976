"""Frames as arrays, in host memory."""

import array
import ctypes
import gc
import pickle
import signal

import framecast
import numpy as np
import pytest
import torch

TYPES = ["?", "u1", "u2", "u4", "<u8", "i1", "i2", "i4", "<i8", "f2", "f4", "f8", "c8", "c16", "g", "G"]
BASE = np.arange(48, dtype="f4").reshape(6, 8)


def address(view):
    return view.__array_interface__["data"][0]


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_a_frame_keeps_its_bytes_and_its_fields(pair, transport):
    publisher, subscriber = pair(
        {"transport": transport}, shape=(6, 8), dtype="float32", control_bytes=4, source=9
    )
    publisher.publish(BASE, index=2**63, capture_time_ns=-5, control=bytearray(b"abc"))
    with subscriber.next(10) as frame:
        assert np.array_equal(frame, BASE)
    fields = (frame.source, frame.epoch, frame.sequence, frame.index, frame.capture_time_ns, frame.control)
    assert fields == (9, publisher.epoch, 0, 2**63, -5, b"abc")
    assert subscriber.path().transport == transport
    with pytest.raises(framecast.InvalidArgument, match="already released"):
        frame.to_numpy()


@pytest.mark.parametrize("code", TYPES)
def test_every_numpy_type_comes_back_in_either_byte_order(pair, code):
    sent = np.arange(6).reshape(2, 3).astype(code)
    publisher, subscriber = pair(shape=sent.shape, dtype=code)
    for given in (sent, sent.astype(sent.dtype.newbyteorder())):
        publisher.publish(given)
        got = np.asarray(subscriber.next(10))
        assert got.dtype == sent.dtype
        assert np.array_equal(got, sent)


def test_types_that_numpy_lacks(client):
    sent = torch.arange(6, dtype=torch.bfloat16)
    with (
        client.publisher("a", shape=6, dtype=torch.bfloat16) as publisher,
        client.subscriber("a") as subscriber,
    ):
        publisher.publish(sent)
        frame = subscriber.next(10)
        assert torch.equal(torch.from_dlpack(frame), sent)
        assert np.asarray(frame).tobytes() == bytes(frame.raw)
    pairs = np.arange(6, dtype="i2").reshape(3, 2)
    with (
        client.publisher("b", shape=3, dtype="complex_int16") as publisher,
        client.subscriber("b") as subscriber,
    ):
        publisher.publish(pairs)
        assert np.array_equal(subscriber.next(10), pairs)
        assert subscriber.description().dtype == "complex_int16"


SOURCES = {
    "fortran": np.asfortranarray(BASE),
    "reversed": BASE[::-1, ::-1].copy()[::-1, ::-1],
    "sliced": np.repeat(BASE, 2, axis=1)[:, ::2],
    "bytes": BASE.tobytes(),
    "memoryview": memoryview(BASE),
    "list": BASE.tolist(),
    "torch": torch.tensor(BASE),
    "torch_transposed": torch.tensor(BASE.T.copy()).T,
    "torch_with_gradient": torch.nn.Parameter(torch.tensor(BASE)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_publish_takes_any_array(pair, name):
    publisher, subscriber = pair(shape=(6, 8), dtype="f4")
    publisher.publish(SOURCES[name])
    frame = subscriber.next(10)
    assert np.array_equal(frame, BASE)
    publisher.publish(frame)
    assert np.array_equal(subscriber.next(10), BASE)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (BASE.astype("f8"), r"frames are float32\[6, 8\], and this is float64\[6, 8\]"),
        (BASE.T, r"this is float32\[8, 6\]"),
        (BASE[0], r"this is float32\[8\]"),
        (np.zeros((7, 8), "f4"), "224 B, and the stream's frame_bytes is 192"),
        (bytes(193), "193 B"),
        (np.array([{}], object), "an object array"),
        (np.ma.array(BASE), "mask"),
        ("text", "cannot hold"),
    ],
)
def test_an_array_that_does_not_fit_is_refused_and_costs_no_slot(pair, given, message):
    publisher, subscriber = pair(shape=(6, 8), dtype="f4", slots=1)
    with pytest.raises(framecast.InvalidArgument, match=message) as refusal:
        publisher.publish(given)
    assert publisher.publish(BASE, timeout=10) == 0, refusal
    assert np.array_equal(subscriber.next(10), BASE)


@pytest.mark.parametrize(
    ("options", "given", "shape", "dtype"),
    [
        ({"shape": (6, 8), "dtype": "f4"}, BASE[:2], (2, 8), "float32"),
        ({"shape": (6, 8), "dtype": "f4"}, BASE[:0], (0, 8), "float32"),
        ({"shape": (6, 8), "dtype": "f4"}, b"12345", (5,), "uint8"),
        ({"shape": (6, 8), "dtype": "f4", "format": "bslz4"}, bytes(64), (64,), "uint8"),
        ({"shape": (6, 8), "dtype": "f4", "format": "depth"}, BASE, (6, 8), "float32"),
        ({"shape": (6, 8), "dtype": "f4", "strides": (64, 4)}, BASE, (6, 8), "float32"),
        ({"frame_bytes": 999, "dtype": "f4"}, array.array("f", [1, 2]), (2,), "float32"),
        ({"frame_bytes": 999}, BASE, (192,), "uint8"),
        ({"frame_bytes": 999}, b"", (0,), "uint8"),
        ({"shape": (), "dtype": "f8"}, 1.5, (), "float64"),
    ],
)
def test_a_frame_has_the_shape_that_its_size_allows(pair, options, given, shape, dtype):
    publisher, subscriber = pair(**options)
    publisher.publish(given)
    frame = subscriber.next(10)
    assert (frame.shape, frame.dtype) == (shape, dtype)
    sent = given if isinstance(given, bytes) else np.asarray(given).tobytes()
    assert frame.to_numpy().tobytes() == torch.from_dlpack(frame).numpy().tobytes() == sent


def test_views_are_no_copies_and_frames_are_read_only(pair):
    publisher, subscriber = pair(shape=(6, 8), dtype="f4")
    slot = publisher.acquire()
    assert address(np.asarray(slot)) == torch.from_dlpack(slot).data_ptr() == slot.address
    np.asarray(slot)[:] = BASE
    publisher.publish(slot)
    frame = subscriber.next(10)
    for view in (
        np.asarray(frame),
        np.from_dlpack(frame),
        np.asarray(memoryview(frame)),
        np.frombuffer(frame, "f4"),
    ):
        assert (address(view), view.flags.writeable) == (frame.address, False)
    assert torch.from_dlpack(frame).data_ptr() == frame.address
    assert (frame.copied, subscriber.path().copies) == (False, 0)
    assert np.array(frame).flags.writeable
    assert torch.from_dlpack(frame, copy=True).add_(1)[0, 0] == 1
    assert not hasattr(frame, "__cuda_array_interface__")
    with pytest.raises(TypeError, match="to_numpy"):
        pickle.dumps(frame)
    with pytest.raises(framecast.InvalidArgument, match="already"):
        publisher.publish(slot)


class OnlyDLPack1:
    """NumPy gives read-only memory in no older capsule."""

    def __init__(self, array):
        array.flags.writeable = False
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class BeforeDLPack1:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = lambda: array.__dlpack__(), array.__dlpack_device__


@pytest.mark.parametrize("library", [OnlyDLPack1, BeforeDLPack1])
def test_an_array_of_either_dlpack_version_is_published(pair, library):
    publisher, subscriber = pair(shape=(6, 8), dtype="f4")
    publisher.publish(library(BASE.astype("f4")))
    assert np.array_equal(subscriber.next(10), BASE)


def flags_of(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dlpack_gives_the_version_the_copy_and_the_device_that_are_asked_for(pair, dtype):
    sent = torch.arange(4).to(dtype)
    publisher, subscriber = pair(shape=4, dtype=dtype)
    publisher.publish(sent)
    frame = subscriber.next(10)
    read_only, copied = 1, 2
    assert flags_of(frame.__dlpack__(max_version=(1, 0))) == read_only
    assert flags_of(frame.__dlpack__(max_version=(1, 0), copy=True)) == copied
    assert '"dltensor"' in repr(frame.__dlpack__(copy=True))
    assert torch.from_dlpack(frame, copy=False).data_ptr() == frame.address
    assert torch.equal(torch.from_dlpack(frame, copy=True).add_(1), sent + 1)
    assert torch.equal(torch.from_dlpack(frame), sent)
    for copy in (None, False, True):
        with pytest.raises(BufferError, match="only there or to the host"):
            frame.__dlpack__(dl_device=(2, 0), copy=copy)


@pytest.mark.parametrize(
    "view", [np.asarray, np.from_dlpack, memoryview, torch.from_dlpack, lambda frame: np.asarray(frame)[1:]]
)
def test_a_view_keeps_its_slot_until_it_goes(pair, view):
    publisher, subscriber = pair(shape=(6, 8), dtype="f4", slots=1)
    publisher.publish(BASE)
    with subscriber.next(10) as frame:
        kept = view(frame)
    with pytest.raises(TimeoutError):
        publisher.acquire(0.1)
    assert np.asarray(kept)[-1, -1] == 47
    del kept
    assert publisher.acquire(10).index == 0


def test_views_outlive_everything_else():
    with framecast.connect() as client:
        publisher, subscriber = client.publisher("s", shape=(6, 8), dtype="f4"), client.subscriber("s")
        slot = publisher.acquire()
        written = np.asarray(slot)
        written[:] = BASE
        publisher.publish(slot)
        read = np.asarray(subscriber.next(10))
    del client, publisher, subscriber, slot
    gc.collect()
    assert np.array_equal(written, BASE)
    assert np.array_equal(read, BASE)


def test_a_loop_that_keeps_its_last_view_reads_a_window_of_two(pair):
    publisher, subscriber = pair(shape=(6, 8), dtype="f4", slots=2)
    before = None
    for number in range(6):
        publisher.publish(BASE + number, timeout=10)
        view = np.asarray(subscriber.next(10))
        assert view[0, 0] == number
        assert before is None or before[0, 0] == number - 1
        before = view


WINDOWS = {
    "numpy": lambda: np.zeros((3, 6, 8), "f4"),
    "padded": lambda: np.zeros((3, 7, 16), "f4")[:, :6, :8],
    "torch": lambda: torch.zeros(3, 6, 8),
    "buffers": lambda: [np.zeros((6, 8), "f4") for _ in range(3)],
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_users_array_becomes_the_window(pair, name):
    window = WINDOWS[name]()
    publisher, subscriber = pair(window=window)
    assert (publisher.description.shape, publisher.description.dtype) == ((6, 8), "float32")
    slots = publisher.acquire_batch(9)
    assert [slot.address for slot in slots] == [address(np.asarray(window[slot.index])) for slot in slots]
    assert len(slots) == 3
    for slot in slots:
        np.asarray(window[slot.index])[:] = BASE + slot.index
    del window
    gc.collect()
    for slot in reversed(slots):
        publisher.publish(slot)
        assert np.array_equal(subscriber.next(10), BASE + slot.index)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": np.zeros((3, 4), order="F")}, "one after another"),
        ({"window": np.zeros((3, 4))[::-1]}, "negative"),
        ({"window": np.zeros((3, 4), ">f4")}, "little-endian"),
        ({"window": bytes(8)}, "writable"),
        ({"window": [np.zeros(3), np.zeros(4)]}, "all alike"),
        ({"window": np.zeros((3, 4)), "memory": "cuda"}, "in host memory"),
        ({"window": np.zeros((3, 4)), "shape": 5}, "shape needs 40 B"),
    ],
)
def test_an_unfit_window_is_refused(client, options, message):
    with pytest.raises(framecast.InvalidArgument, match=message):
        client.publisher("s", **options)


@pytest.mark.parametrize("named", [{"shape": (6, 8)}, {"dtype": "f4"}, {"shape": (6, 8), "dtype": "f4"}])
def test_a_padded_window_keeps_its_strides_whatever_is_named(client, pair, named):
    window = WINDOWS["padded"]()
    publisher, subscriber = pair(window=window, **named)
    slot = publisher.acquire()
    window[slot.index] = BASE
    publisher.publish(slot)
    assert np.array_equal(subscriber.next(10), BASE)
    with pytest.raises(framecast.InvalidArgument, match="needs its strides"):
        client.publisher("other", window=window, shape=48)


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_a_writable_frame_takes_an_in_place_operation_and_no_other_sees_it(client, pair, transport):
    publisher, subscriber = pair({"writable": True, "transport": transport}, shape=4, dtype="int32")
    other = client.subscriber("s", transport=transport)
    publisher.publish(np.arange(4, dtype="int32"))
    frame = subscriber.next(30)
    frame.to_torch().add_(1)
    np.asarray(frame)[0] = 9
    assert torch.from_dlpack(frame).tolist() == [9, 2, 3, 4]
    untouched = np.asarray(other.next(30))
    assert (untouched.tolist(), untouched.flags.writeable) == ([0, 1, 2, 3], False)


@pytest.mark.parametrize(
    ("crash", "named"), [("torch.from_dlpack(frame).add_(1)", True), ("ctypes.string_at(8)", False)]
)
def test_a_write_to_a_frame_names_its_cause_and_another_crash_does_not(python, crash, named):
    program = python(f"""
        import ctypes, faulthandler, framecast, torch
        faulthandler.enable()
        client = framecast.connect()
        publisher, subscriber = client.publisher("s", shape=4), client.subscriber("s")
        publisher.publish(b"1234")
        frame = subscriber.next(30)
        {crash}
    """)
    said = program.communicate(timeout=120)[1]
    assert (program.returncode, "writable=True" in said) == (-signal.SIGSEGV, named)
    assert "Segmentation fault" in said
