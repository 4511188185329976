"""Frames as tensors on a GPU: no copies, and no stale or torn frame."""

import json
import sys
from pathlib import Path

import framecast
import numpy as np
import pytest
import torch

if framecast.cuda_device_count() == 0:
    pytest.skip("it needs a GPU", allow_module_level=True)

import cupy

SHAPE = (1024, 2048)  # 8 MiB
STALL = 100_000_000  # Cycles, which is 50 ms at 2 GHz.

READERS = {
    "torch": "import torch; view = torch.from_dlpack; address = torch.Tensor.data_ptr",
    "cupy": "import cupy; view = cupy.from_dlpack; address = lambda array: array.data.ptr",
    "cupy_asarray": "import cupy; view = cupy.asarray; address = lambda array: array.data.ptr",
    "jax": """
        import os
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax
        view = lambda frame: jax.dlpack.from_dlpack(frame, copy=False)
        address = lambda array: array.unsafe_buffer_pointer()
    """,
}
READ = """
import framecast
subscriber = framecast.connect().subscriber("s", memory="cuda")
found = []
for frame in subscriber:
    array = view(frame)
    assert address(array) == frame.address and not frame.copied
    found.append((array.min(), array.max()))
print([(int(low), int(high)) for low, high in found], subscriber.path().copies)
"""


def test_pytorch_publishes_and_four_libraries_read_in_place(client, python, start, output, tmp_path):
    readers = [python(library, READ) for library in READERS.values()]
    native = start("framecast", "sub", "s", "--memory", "cuda", "--json", "--out", tmp_path / "out.npy")
    ramp = torch.arange(SHAPE[0] * SHAPE[1], dtype=torch.int32, device="cuda").reshape(SHAPE)
    with client.publisher(
        "s", shape=SHAPE, dtype=torch.int32, memory=ramp.device, stall_limit=120
    ) as publisher:
        publisher.wait_for(5, 120)
        for number in range(40):
            slot = publisher.acquire()
            torch.add(ramp, number, out=torch.from_dlpack(slot))
            publisher.publish(slot)
    for reader in readers:
        assert output(reader) == f"{[(number, ramp.numel() - 1 + number) for number in range(40)]} 0\n"
    report = json.loads(output(native))
    assert (report["transport"], report["path"]["copies"], report["copied"]) == ("local", 0, 0)
    assert np.array_equal(
        np.load(tmp_path / "out.npy"), ramp.cpu().numpy() + np.arange(40, dtype="i4")[:, None, None]
    )


class Bench:
    """A window of one slot, so that the next frame lands on the last."""

    def __init__(self, pair, **options):
        self.publisher, self.subscriber = pair(
            **(options or {"shape": SHAPE, "dtype": "int32", "memory": "cuda", "slots": 1})
        )
        self.busy, self.idle = torch.cuda.Stream(), torch.cuda.Stream()
        self.seen = torch.zeros(SHAPE, dtype=torch.int32, device="cuda")
        self.source = torch.zeros_like(self.seen)
        # The first launch of a kernel waits for the GPU.
        torch.cuda._sleep(1)
        self.seen.copy_(self.source.fill_(1))
        cupy.asarray(self.seen).fill(1)
        cupy.copyto(cupy.asarray(self.seen), cupy.asarray(self.source))
        torch.cuda.synchronize()

    def stall(self):
        with torch.cuda.stream(self.busy):
            torch.cuda._sleep(STALL)

    def in_cupy(self):
        return cupy.cuda.Stream.from_external(self.busy)

    def publish(self, value):
        with torch.cuda.stream(self.idle):
            slot = self.publisher.acquire(30)
            torch.from_dlpack(slot).fill_(value)
            self.publisher.publish(slot)

    def received(self):
        with torch.cuda.stream(self.idle):
            return torch.from_dlpack(self.subscriber.next(30)).cpu().unique().tolist()


def by_address(payload):
    memory = cupy.cuda.UnownedMemory(payload.address, payload.nbytes, None)
    return torch.from_dlpack(cupy.ndarray(SHAPE, "int32", cupy.cuda.MemoryPointer(memory, 0)))


def write_a_view(bench):
    slot = bench.publisher.acquire()
    with torch.cuda.stream(bench.busy):
        torch.from_dlpack(slot).fill_(7)
    bench.publisher.publish(slot)


def write_on_the_current_stream(bench):
    slot = bench.publisher.acquire()
    view = torch.from_dlpack(slot)
    with torch.cuda.stream(bench.busy):
        view.fill_(7)
        bench.publisher.publish(slot)


def write_with_cupy(bench):
    slot = bench.publisher.acquire()
    with bench.in_cupy():
        cupy.asarray(slot).fill(7)
    bench.publisher.publish(slot)


def write_on_a_named_stream(bench, named=True):
    slot = bench.publisher.acquire()
    view = by_address(slot)
    with torch.cuda.stream(bench.busy):
        view.fill_(7)
    bench.publisher.publish(slot, stream=bench.busy.cuda_stream if named else None)


def publish_a_tensor(bench):
    with torch.cuda.stream(bench.busy):
        bench.publisher.publish(bench.source.fill_(7))
        bench.source.fill_(8)


def publish_a_tensor_of_another_stream(bench):
    with torch.cuda.stream(bench.busy):
        bench.source.fill_(7)
    bench.publisher.publish(bench.source, stream=bench.busy)


def publish_on_another_stream_than_the_tensors(bench):
    with torch.cuda.stream(bench.busy):
        bench.publisher.publish(bench.source.fill_(7), stream=bench.idle)
        bench.source.fill_(8)


def publish_a_cupy_array(bench):
    source = cupy.asarray(bench.source)
    with bench.in_cupy():
        source.fill(7)
        bench.publisher.publish(source)
        source.fill(8)


def publish_a_batch(bench):
    slots = bench.publisher.acquire_batch(4)
    with torch.cuda.stream(bench.busy):
        torch.from_dlpack(slots[0]).fill_(7)
    bench.publisher.publish_batch(slots)


WRITES = [
    write_a_view,
    write_on_the_current_stream,
    write_with_cupy,
    write_on_a_named_stream,
    publish_a_tensor,
    publish_a_tensor_of_another_stream,
    publish_on_another_stream_than_the_tensors,
    publish_a_cupy_array,
    publish_a_batch,
]


@pytest.mark.parametrize("write", WRITES)
def test_a_frame_is_published_behind_a_kernel_with_no_host_wait(pair, write):
    bench = Bench(pair)
    bench.stall()
    write(bench)
    assert not bench.busy.query()
    assert bench.received() == [7]


def test_an_adopted_tensor_is_published_behind_a_kernel(pair):
    window = torch.zeros((2, *SHAPE), dtype=torch.int32, device="cuda")
    bench = Bench(pair, window=window)
    bench.stall()
    with torch.cuda.stream(bench.busy):
        slot = bench.publisher.acquire()
        window[slot.index].fill_(7)
        bench.publisher.publish(slot)
    assert (slot.index, bench.publisher.memory, bench.busy.query()) == (0, "cuda:0", False)
    assert bench.received() == [7]


def read_a_view(bench):
    with torch.cuda.stream(bench.busy):
        bench.seen.copy_(torch.from_dlpack(bench.subscriber.next(30)))


def read_on_two_streams(bench):
    frame = bench.subscriber.next(30)
    for stream in (bench.busy, bench.idle):
        with torch.cuda.stream(stream):
            (bench.seen if stream is bench.busy else bench.source).copy_(torch.from_dlpack(frame))


def read_on_the_current_stream(bench):
    frame = bench.subscriber.next(30)
    view = torch.from_dlpack(frame)
    with torch.cuda.stream(bench.busy), frame:
        bench.seen.copy_(view)


def read_with_cupy(bench, view=cupy.from_dlpack):
    seen = cupy.asarray(bench.seen)
    with bench.in_cupy():
        cupy.copyto(seen, view(bench.subscriber.next(30)))


def read_by_the_cuda_array_interface(bench):
    read_with_cupy(bench, cupy.asarray)


def read_on_a_named_stream(bench, named=True):
    frame = bench.subscriber.next(30, stream=bench.busy if named else None)
    view = by_address(frame)
    with torch.cuda.stream(bench.busy):
        bench.seen.copy_(view)


def read_a_batch(bench):
    frames = bench.subscriber.next_batch(4, 30)
    with torch.cuda.stream(bench.busy):
        bench.seen.copy_(torch.from_dlpack(frames[0]))
    framecast.done(frames)


READS = [
    read_a_view,
    read_on_two_streams,
    read_on_the_current_stream,
    read_with_cupy,
    read_by_the_cuda_array_interface,
    read_on_a_named_stream,
    read_a_batch,
]


def read_ahead_of_a_kernel(pair, read):
    bench = Bench(pair)
    bench.publish(7)
    bench.idle.synchronize()
    bench.stall()
    read(bench)
    assert not bench.busy.query()
    bench.publish(8)
    assert bench.received() == [8]
    torch.cuda.synchronize()
    return bench.seen.unique().tolist()


@pytest.mark.parametrize("read", READS)
def test_a_frame_is_released_ahead_of_a_kernel_with_no_host_wait(pair, read):
    assert read_ahead_of_a_kernel(pair, read) == [7]


def test_a_frame_is_released_ahead_of_jaxs_work(pair, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    @jax.jit
    def read_late(frame, ballast):
        for _ in range(40):
            ballast = jax.numpy.tanh(ballast @ ballast)
        return frame + ballast.sum().astype("int32")

    bench, ballast = Bench(pair), jax.numpy.zeros((8192, 8192))
    for value in (5, 6, 7):
        bench.publish(value)
        seen = read_late(jax.dlpack.from_dlpack(bench.subscriber.next(30), copy=False), ballast)
        waited = seen.is_ready()
        bench.publish(8)
        assert bench.received() == [8]
        assert np.unique(seen).tolist() == [value]
    assert not waited


def test_a_write_on_a_stream_that_framecast_cannot_know_is_seen_to_be_stale(pair):
    bench = Bench(pair)
    bench.publish(6)
    bench.received()
    bench.stall()
    write_on_a_named_stream(bench, named=False)
    assert bench.received() == [6]
    torch.cuda.synchronize()


def test_a_read_on_a_stream_that_framecast_cannot_know_is_seen_to_be_torn(pair):
    assert read_ahead_of_a_kernel(pair, lambda bench: read_on_a_named_stream(bench, named=False)) == [8]


def test_a_cupy_stream_may_be_dropped_before_its_frame(pair):
    bench = Bench(pair)
    for value in range(20):
        bench.publish(value)
        with cupy.cuda.Stream(non_blocking=True):
            view = cupy.from_dlpack(bench.subscriber.next(30))
        assert int(view.max()) == value
        del view


def jax_array(values):
    import jax

    return jax.device_put(values)


class OnlyTheInterface:
    def __init__(self, values):
        self.owner = cupy.array(values)
        self.__cuda_array_interface__ = self.owner.__cuda_array_interface__


SOURCES = {
    "numpy": np.asfortranarray,
    "bytes": np.ndarray.tobytes,
    "torch": lambda values: torch.tensor(values, device="cuda", requires_grad=True),
    "torch_transposed": lambda values: torch.tensor(values.T.copy(), device="cuda").T,
    "torch_pinned": lambda values: torch.tensor(values).pin_memory(),
    "cupy_sliced": lambda values: cupy.array(np.repeat(values, 2, axis=1))[:, ::2],
    "jax": jax_array,
    "interface": OnlyTheInterface,
}


@pytest.mark.parametrize("memory", ["cuda", "pinned", "host"])
def test_any_array_goes_into_any_memory(pair, monkeypatch, memory):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    values = np.arange(48, dtype="f4").reshape(6, 8)
    publisher, subscriber = pair(shape=(6, 8), dtype="f4", memory=memory)
    for number, (name, make) in enumerate(SOURCES.items()):
        publisher.publish(make(values + number))
        frame = subscriber.next(30)
        assert np.array_equal(frame.to_numpy(), values + number), name
    publisher.publish(frame)
    assert torch.equal(torch.from_dlpack(subscriber.next(30)), torch.from_dlpack(frame))


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_copy_of_a_gpu_frame_is_writable_and_holds_no_slot(pair, monkeypatch, library):
    view = {"torch": torch, "cupy": cupy}[library].from_dlpack
    if library == "cupy":
        monkeypatch.setitem(sys.modules, "torch", None)
    publisher, subscriber = pair(shape=4, memory="cuda", slots=1)
    publisher.publish(b"abcd")
    with subscriber.next(30) as frame:
        copy = view(frame, copy=True)
        assert np.from_dlpack(frame, device="cpu").tobytes() == b"abcd"
        with pytest.raises(BufferError, match="only a copy"):
            np.from_dlpack(frame, device="cpu", copy=False)
    publisher.publish(b"wxyz", timeout=30)
    assert subscriber.next(30).to_numpy().tobytes() == b"wxyz"
    copy += 1
    assert bytes(copy.tolist()) == b"bcde"


def test_what_a_gpu_frame_refuses(pair):
    publisher, subscriber = pair(shape=4, memory="cuda")
    publisher.publish(b"abcd")
    frame = subscriber.next(30)
    with pytest.raises(BufferError, match="to_numpy"):
        np.asarray(frame)
    assert frame.__cuda_array_interface__["data"] == (frame.address, True)
    try:
        print("torch.as_tensor:", torch.as_tensor(frame, device="cuda").data_ptr() == frame.address)
    except TypeError as refusal:
        print("torch.as_tensor:", refusal)


def test_a_stage_and_a_worker_take_streams_in_turn(client, pair):
    publisher, worker = pair({"group": "pool"}, shape=4, dtype="f4", memory="cuda")
    output, reader = client.publisher("t", shape=4, dtype="f4", memory="cuda"), client.subscriber("t")

    def square(job):
        assert torch.cuda.current_stream() == job.stream
        torch.cuda._sleep(STALL // 10)
        return torch.from_dlpack(job.input) ** 2

    for number in range(10):
        publisher.publish(np.full(4, number, "f4"))
    with pytest.raises(TimeoutError):
        publisher.finish(0)
    framecast.Stage(worker, output, square, [torch.cuda.Stream(), torch.cuda.Stream()]).run()
    assert [np.asarray(frame)[3] for frame in reader] == [number**2 for number in range(10)]
    assert publisher.groups()[0].delivered == 10


def test_a_channel_carries_tensors(client):
    one, other = (client.channel(*names, memory="cuda") for names in ("ab", "ba"))
    table = torch.arange(12.0, device="cuda").reshape(3, 4).T
    one.send(table, 30)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.equal(torch.from_dlpack(other.receive(30)).view(torch.float32), table.flatten())


def test_exit_is_clean_with_tensors_and_kernels_left(python):
    script = f"""
    import cupy, torch, framecast
    client = framecast.connect()
    publisher = client.publisher("s", window=torch.zeros(4, 1000, device="cuda"))
    subscriber = client.subscriber("s", memory="cuda")
    for _ in range(3):
        publisher.publish(torch.ones(1000, device="cuda"))
    views = torch.from_dlpack(subscriber.next()), cupy.asarray(subscriber.next())
    torch.cuda._sleep({STALL})
    publisher.publish(views[0])
    """
    process = python(script)
    assert (process.communicate(timeout=120), process.returncode) == (("", ""), 0)


def test_holoscans_operators_copy_nothing(start, output):
    pytest.importorskip("holoscan")
    example = Path(__file__).parents[2] / "examples/bridges/holoscan_operators.py"
    assert "100 of 100 frames are right, and 100 were read in place" in output(start(sys.executable, example))


def test_a_frame_on_the_gpu_shows_in_a_notebook(client):
    image, pictures = np.arange(4096, dtype="f4").reshape(64, 64), []
    for memory in ("host", "cuda"):
        with client.publisher(memory, shape=image.shape, dtype="f4", memory=memory) as publisher:
            subscriber = client.subscriber(memory, memory=memory)
            publisher.publish(image)
            pictures.append(subscriber.next(60)._repr_png_())
    assert pictures[0] == pictures[1] is not None


@pytest.mark.parametrize("suffix", ["h5", "mcap"])
def test_images_go_from_the_gpu_to_a_file_and_back(client, start, output, tmp_path, suffix):
    images, path = torch.rand(5, 600, 700, device="cuda"), tmp_path / f"run.{suffix}"
    writer = start("framecast", "sub", "s", "--out", path, "--memory", "cuda")
    with client.publisher("s", shape=(600, 700), dtype="f4", memory="cuda") as publisher:
        publisher.wait_for(1, 60)
        for image in images:
            publisher.publish(image)
    output(writer)
    subscriber = client.subscriber("s", memory="cuda")
    sender = start("framecast", *(["pub", "s"] if suffix == "h5" else ["replay"]), path, "--memory", "cuda")
    assert torch.equal(torch.stack([frame.to_torch().clone() for frame in subscriber]), images)
    output(sender)
