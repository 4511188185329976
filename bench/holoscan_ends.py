"""Holoscan's ends for torch_hop.py: its channel clients, which pass CUDA tensors between processes."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import holoscan
import torch
from holoscan import tensor, topics

DEPTH, PATIENCE, DEFAULT_STREAM = 8, 60, 1
TRANSFER = tensor.TensorTransferPolicy(foreign_emit_policy=tensor.InterfaceTensorEmitPolicy.COPY_IF_NEEDED)
Ends = tuple[Callable[[torch.Tensor], object], Callable[[], torch.Tensor], Callable[[], object]]


def catalog(source: str, sink: str, words: int) -> topics.EndpointCatalog:
    """Clients may publish `source`, and read `sink`. Only a graph gives a catalog. It never runs."""
    memory, bounds = tensor.MemoryKind.CUDA_DEVICE, tensor.TensorBounds(max_shape=(words,))
    frames: dict[str, Any] = {"memory_kind": memory, "dtype": "int32", "rank": 1, "bounds": bounds}

    class Between(holoscan.Operator):
        taken, given = holoscan.Input("in", holoscan.Tensor), holoscan.Output("out", holoscan.Tensor)

        def setup(self, spec: Any) -> None:
            spec.input(self.taken).expects_tensor(tensor.InputSpec(**frames))
            pool = tensor.OutputSpec(storage="runtime_pool", transfer=TRANSFER, **frames)
            spec.output(self.given).produces_tensor(pool)

        def contract(self) -> Any:
            return holoscan.Contract().trigger(holoscan.OnEach(self.taken))

        def compute(self, _context: Any) -> None:
            raise NotImplementedError

    layout = tensor.TensorRepresentation(
        memory_kind=memory,
        dtype=tensor.DLDataType(tensor.DLDataTypeCode.DLINT, 32, 1),
        rank=1,
        strides=tensor.TensorStridePolicy.CONTIGUOUS_ONLY,
    )
    contract = tensor.TensorBoundaryContract(representation=layout, bounds=bounds, transfer=TRANSFER)
    graph, kind = holoscan.Graph("hop", default_clock=holoscan.RealtimeClock), holoscan.payload.TensorType
    loans = topics.EndpointBounds(publisher=topics.PublisherEndpointBounds(max_loaned_samples=DEPTH))
    queue = topics.SubscriberEndpointBounds(queue_depth=DEPTH, max_borrowed_samples=DEPTH)
    borrows = topics.EndpointBounds(subscriber=queue)
    first = graph.import_topic(
        f"holomq://{source}", kind, endpoint_name=source, tensor=contract, bounds=loans
    )
    last = graph.export_topic(f"holomq://{sink}", kind, endpoint_name=sink, tensor=contract, bounds=borrows)
    between = graph.op(Between, "between")
    graph.add_flow(first.output, between["in"], queue_depth=DEPTH)
    graph.add_flow(between["out"], last.input, queue_depth=DEPTH)
    gpu = holoscan.execution.DeviceId(0)
    places = holoscan.execution.DeploymentBinding().bind_imported_topic_device(
        endpoint_name=source, device=gpu
    )
    places = places.bind_tensor_output_device(operator_path="between", output_port="out", device=gpu)
    plan = holoscan.compile(graph, holoscan.CompileOptions(deployment=places))
    if not plan.ok:
        raise SystemExit(plan.json())
    return plan.endpoint_catalog


def poll(attempt: Callable[[], Any]) -> Any:
    """Its buffers come back only once the GPU has finished with them."""
    limit = time.monotonic() + PATIENCE
    while time.monotonic() < limit:
        try:
            if (result := attempt()) is not None:
                return result
        except (holoscan.errors.ResourceExhaustedError, holoscan.errors.BackpressuredError):
            continue
    raise SystemExit("Holoscan's other end has stopped")


@contextlib.contextmanager
def open_ends(out: str, back: str, words: int, meet: Callable[[], object], *, loans: bool) -> Iterator[Ends]:
    """With `loans` the sum is written in Holoscan's buffer. Otherwise Holoscan copies it there."""
    with holoscan.channel.Runtime() as runtime:
        publisher = runtime.publisher(catalog(out, back, words), out)
        meet()
        subscriber = runtime.subscriber(catalog(out, back, words), back)
        publisher.wait_for_subscribers(PATIENCE)
        subscriber.refresh_connections()

        def send(frame: torch.Tensor) -> None:
            poll(lambda: publisher.emit(frame))

        def take() -> torch.Tensor:
            return torch.from_dlpack(poll(subscriber.try_receive).data)

        def add_in_place() -> None:
            loan = poll(lambda: publisher.loan((words,), "int32"))
            with loan.write(stream=DEFAULT_STREAM) as slot:
                torch.add(take(), 1, out=torch.from_dlpack(slot))
            publisher.emit(loan)

        yield send, take, add_in_place if loans else lambda: send(take() + 1)
