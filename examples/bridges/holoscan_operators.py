"""A source and a sink for Holoscan 5, and a graph of the two that doubles a stream's frames on the GPU.

Neither copies. The source's tensors are the frames themselves, which go back when the graph drops them.
The sink lends its slot to the graph's last step, which writes its result there.
"""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import framecast
import holoscan
import torch
from holoscan import tensor

SHAPE, FRAMES, PATIENCE = (1080, 1920), 100, 60
DEFAULT_STREAM = 1  # Both operators use it, as it outlives the graph.
IMAGES: dict[str, Any] = {
    "memory_kind": tensor.MemoryKind.CUDA_DEVICE,
    "dtype": "float32",
    "rank": 2,
    "bounds": tensor.TensorBounds(max_shape=SHAPE),
}


def source_of(
    subscriber: framecast.Subscriber, seen: Callable[[framecast.Frame], object]
) -> type[holoscan.Operator]:
    class FramecastSource(holoscan.Operator):
        out = holoscan.Output("out", holoscan.Tensor)

        def setup(self, spec: Any) -> None:
            spec.output(self.out).produces_tensor(tensor.OutputSpec(storage="pass_through", **IMAGES))

        def contract(self) -> Any:
            return holoscan.Contract().trigger(holoscan.OnClock(period=timedelta(microseconds=200)))

        def compute(self, context: Any) -> None:
            try:
                frame = subscriber.next(0)
            except framecast.TimedOut:
                return
            except framecast.Ended:
                context.request_completion()
                return
            seen(frame)
            self.out.emit(
                holoscan.Tensor.from_dlpack(frame, stream=DEFAULT_STREAM),
                options=holoscan.EmitOptions(frame_id=frame.index),
            )

    return FramecastSource


def sink_of(publisher: framecast.Publisher, step: Callable[[Any, Any], object]) -> type[holoscan.Operator]:
    """`step` is given a tensor, and the slot that it must fill."""

    class FramecastSink(holoscan.Operator):
        taken = holoscan.Input("in", holoscan.Tensor)

        def setup(self, spec: Any) -> None:
            spec.input(self.taken).expects_tensor(tensor.InputSpec(**IMAGES))

        def contract(self) -> Any:
            return holoscan.Contract().trigger(holoscan.OnEach(self.taken))

        def compute(self, _context: Any) -> None:
            sample = self.taken.receive()
            slot = publisher.acquire(PATIENCE)
            step(torch.from_dlpack(sample.data), torch.from_dlpack(slot))
            publisher.publish(slot, index=sample.metadata.frame_id)

    return FramecastSink


def main() -> None:
    client = framecast.connect()
    frames: dict[str, Any] = {"shape": SHAPE, "dtype": "float32", "memory": "cuda"}
    camera, doubled = client.publisher("camera", **frames, slots=4), client.publisher("doubled", **frames)
    results = client.subscriber("doubled", memory="cuda")
    sent: list[int] = []
    reached: list[int] = []

    def double(image: torch.Tensor, out: torch.Tensor) -> None:
        reached.append(image.data_ptr())
        torch.mul(image, 2, out=out)

    def film() -> None:
        with camera:
            for index in range(FRAMES):
                camera.publish(torch.full(SHAPE, float(index), device="cuda"), PATIENCE)

    graph = holoscan.Graph("double", default_clock=holoscan.RealtimeClock)
    images = client.subscriber("camera", memory="cuda")
    source = graph.op(source_of(images, lambda frame: sent.append(frame.address)), "source")
    sink = graph.op(sink_of(doubled, double), "sink")
    # As deep as the publisher's window, so that Holoscan never has to drop a frame.
    graph.add_flow(source["out"], sink["in"], queue_depth=4)
    places = holoscan.execution.DeploymentBinding().bind_tensor_output_device(
        operator_path="source", output_port="out", device=holoscan.execution.DeviceId(0)
    )
    plan = holoscan.compile(graph, holoscan.CompileOptions(deployment=places))
    if not plan.ok:
        raise SystemExit(plan.summary())
    threading.Thread(target=film, daemon=True).start()
    with holoscan.run_async(plan) as session:
        try:
            got = [results.next(PATIENCE).to_torch().mean().item() for _ in range(FRAMES)]
        except framecast.TimedOut:
            raise SystemExit(session.summary()) from None
    right = sum(abs(mean - 2 * index) < 0.01 for index, mean in enumerate(got))
    print(
        f"{right} of {FRAMES} frames are right, and {sum(map(int.__eq__, sent, reached))} were read in place"
    )


if __name__ == "__main__":
    main()
