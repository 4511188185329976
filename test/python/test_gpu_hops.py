"""Early frames, graphs and writable frames, from PyTorch and CuPy."""

import threading

import framecast
import pytest
import torch

if framecast.cuda_device_count() == 0:
    pytest.skip("it needs a GPU", allow_module_level=True)

import cupy

STREAM = {"shape": (64, 256), "dtype": "float32", "memory": "cuda"}
STALL = 400_000_000  # Cycles, which is 0.2 s at 2 GHz.


def filled(value):
    return torch.full(STREAM["shape"], float(value), device="cuda")


@pytest.fixture
def busy():
    """A stream, once every kernel is loaded, as a first launch waits for the GPU."""
    torch.cuda._sleep(1)
    cupy.asarray(filled(0).clone() + 1).copy()
    torch.cuda.synchronize()
    yield torch.cuda.Stream()
    torch.cuda.synchronize()


def publish_late(publisher, busy, value):
    with torch.cuda.stream(busy):
        torch.cuda._sleep(STALL)
        publisher.publish(filled(value))


READS = {
    "to_torch": lambda frame: frame.to_torch().clone(),
    "from_dlpack": lambda frame: torch.from_dlpack(frame).clone(),
    "cupy": lambda frame: cupy.from_dlpack(frame).copy(),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_any_stream_that_views_an_early_frame_waits_for_it(pair, busy, read):
    publisher, subscriber = pair({"early": True}, **STREAM)
    assert subscriber.path().early
    publish_late(publisher, busy, 7)
    frame = subscriber.next(30)
    other = torch.cuda.Stream()
    with torch.cuda.stream(other), cupy.cuda.Stream.from_external(other):
        seen = read(frame)
    assert not busy.query()
    frame.wait(30)
    other.synchronize()
    assert (float(seen.min()), float(seen.max())) == (7, 7)


def test_an_early_publisher_does_not_overwrite_a_frame_that_is_being_read(pair, busy):
    publisher, subscriber = pair({"early": True}, slots=1, early=True, **STREAM)
    publisher.publish(filled(1))
    with torch.cuda.stream(busy):
        view = subscriber.next(30).to_torch()
        torch.cuda._sleep(STALL)
        seen = view.clone()
        del view
    publisher.publish(filled(2), 30)
    assert not busy.query()
    assert subscriber.next(30).to_numpy().min() == 2
    assert seen.unique().tolist() == [1]


def test_what_is_made_of_a_void_frame_is_lost_and_not_delivered(client, pair, busy):
    publisher, subscriber = pair({"early": True, "restart_limit": 0}, **STREAM)
    output, results = client.publisher("results", **STREAM), client.subscriber("results", memory="cuda")
    publish_late(publisher, busy, 7)
    with subscriber.next(30) as frame:
        output.publish(frame.to_torch() + 1)
        publisher.abort()
        with pytest.raises(framecast.FramesLost, match="void"):
            frame.wait(30)
    assert subscriber.receive(30).voided
    output.finish(30)
    with pytest.raises(framecast.FramesLost):
        results.next(30)
    assert (results.stats().delivered, results.stats().lost) == (0, 1)


def add_in_place(job):
    torch.add(job.input.to_torch(), 1, out=job.output.to_torch())


WORKS = {
    "torch returns": lambda job: (
        torch.fft.fft(torch.from_dlpack(job.input)).real[:, :1] / 256 + job.input.to_torch() * 0 + 1
    ),
    "torch in place": add_in_place,
    "cupy": lambda job: cupy.from_dlpack(job.input) * 2 - cupy.from_dlpack(job.input) + 1,
}


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("work", WORKS.values(), ids=WORKS)
def test_a_chain_of_stages_runs_in_one_thread(client, work, graph):
    source = client.publisher("s", **STREAM)
    calls = []

    def counted(job):
        calls.append(job.input.sequence)
        return work(job)

    stages = [
        framecast.Stage(
            client.subscriber(name, memory="cuda", early=True),
            client.publisher(name + "_", **STREAM),
            counted,
        )
        for name in ("s", "s_", "s__")
    ]
    results = client.subscriber("s___", memory="cuda")
    for stage in stages if graph else ():
        stage.use_graph()
    for number in range(50):
        source.publish(filled(number), index=3 * number)
    source.finish(30)
    framecast.Stage.run_together(stages)
    got = [(frame.index, frame.to_torch().round().unique().tolist()) for frame in results]
    assert got == [(3 * number, [number + 3]) for number in range(50)]
    assert len(calls) == (6 if graph else 150)


def test_a_stage_runs_as_a_graph_of_cupy_alone(client, python, output):
    source, results = client.publisher("s", **STREAM), client.subscriber("results", memory="cuda")
    stage = python(f"""
        import cupy, framecast
        client = framecast.connect()
        input = client.subscriber("s", memory="cuda", early=True)
        output = client.publisher("results", **{STREAM})
        framecast.Stage(input, output, lambda job: cupy.from_dlpack(job.input) * 2 + 1).run_as_graph()
    """)
    source.wait_for(1, 60)
    for number in range(20):
        source.publish(filled(number))
    source.finish(60)
    assert [frame.to_torch().unique().tolist() for frame in results] == [
        [2 * number + 1] for number in range(20)
    ]
    output(stage)


def test_graphs_that_the_user_captures_publish_and_read(pair):
    publisher, subscriber = pair({"early": True}, slots=4, **STREAM)
    source, sink = framecast.Graph(None, publisher), framecast.Graph(subscriber)
    count, total = filled(0), filled(0)
    writing, reading = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(writing), source.capturing():
        source.output.to_torch().copy_(count.add_(1))
    with torch.cuda.graph(reading), sink.capturing():
        total += sink.input.to_torch()
    reader = threading.Thread(target=sink.run, args=[reading])
    reader.start()
    for _ in range(1000):
        source.replay(writing, 30)
    publisher.finish(30)
    reader.join(30)
    assert total.unique().tolist() == [500_500]


def test_a_writable_frame_on_a_gpu_takes_an_in_place_operation(client, pair):
    publisher, subscriber = pair({"writable": True}, **STREAM)
    other = client.subscriber("s", memory="cuda")
    publisher.publish(filled(1))
    assert torch.from_dlpack(subscriber.next(30)).add_(1).unique().tolist() == [2]
    assert other.next(30).to_torch().unique().tolist() == [1]


def test_a_kernel_that_writes_to_a_frame_has_its_cause_named(client, python):
    publisher = client.publisher("s", **STREAM)
    reader = python("""
        import framecast, torch
        for frame in framecast.connect().subscriber("s", memory="cuda"):
            torch.from_dlpack(frame).add_(1)
            torch.cuda.synchronize()
    """)
    publisher.wait_for(1, 60)
    publisher.publish(filled(1))
    assert "if a kernel wrote to a frame of s, that is the cause" in reader.communicate(timeout=60)[1]
