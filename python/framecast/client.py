"""The way in."""

import inspect
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar

from . import _core, _dtypes, _window
from ._cuda import HOST, Place, parse_memory
from ._handle import Handle, close_all, close_all_async
from ._waits import interruptibly
from .channel import Channel
from .errors import InvalidArgument
from .gather import Gather
from .parts import Part, declare
from .publisher import Publisher
from .subscriber import Subscriber
from .synchronizer import Synchronizer
from .values import Delivery, StreamInfo, Transport

C = TypeVar("C")
H = TypeVar("H", bound=Handle)
P = ParamSpec("P")


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    """A method's own arguments, as the SDK takes them. It checks the rest, and has the defaults."""
    options = dict(arguments)
    del options["self"]
    for name in ("stream", "name", "peer"):
        if not isinstance(options.get(name, ""), str | None):
            raise InvalidArgument(f"{name} must be a string")
    if options["memory"] is not None:
        options["memory"] = parse_memory(options["memory"])
    if hasattr(options.get("shape"), "__index__") and not isinstance(options["shape"], Iterable):
        options["shape"] = [options["shape"]]
    if isinstance(options.get("attributes"), Mapping):
        options["attributes"] = dict(options["attributes"])
    if isinstance(options.get("required"), str):
        options["required"] = [options["required"]]
    if isinstance(options.get("sources"), Iterable):
        options["sources"] = _sources_in(options["sources"])
    for name in options.keys() & {"part", "byte_range"}:
        options[name] = _ends_of(name, options[name])
    if options.get("dtype") is not None:
        dtype = _dtypes.parse(options["dtype"])
        options["dtype"] = dtype.wire
        if dtype.numpy.names:
            _carry_as_bytes(dtype, options)
    return options


def _carry_as_bytes(records: _dtypes.DType, options: dict[str, Any]) -> None:
    if options["shape"] is not None:
        options["shape"] = [*options["shape"], records.numpy.itemsize]
    if "attributes" not in options:  # It is a subscriber's.
        return
    if options["shape"] is None or options["strides"] is not None:
        raise InvalidArgument("frames of a structured type need a shape, and take no strides")
    options["attributes"] = {**(options["attributes"] or {}), _dtypes.DESCR: _dtypes.descr_of(records)}


def _sources_in(sources: Iterable[int]) -> list[int]:
    if not (listed := list(itertools.islice(sources, _core.limits["publishers"] + 1))):
        raise InvalidArgument("sources needs at least one source")
    return listed


def _ends_of(name: str, span: slice | range | None) -> tuple[int, int | None] | None:
    if span is None:
        return None
    if not isinstance(span, slice | range) or span.step not in (None, 1):
        raise InvalidArgument(f"{name} must be one slice with no step, such as numpy.s_[512:1024]")
    return span.start or 0, span.stop


class Client:
    """A connection to the registry, and the I/O threads that move its streams' frames.

    Threads may share it.

    What it opens keeps it alive. At the end of a `with` block, it closes all that is still open. A forked
    child cannot use its parent's client, and opens its own.

    Args:
        control: The daemon's HOST:PORT, or several with commas between. By default $FRAMECAST_CONTROL, or
            else a registry that this user's processes on this host share with no daemon.
        interface: The network interface for frames, or several with commas between, of which each stream
            takes the nearest to its GPU. By default $FRAMECAST_INTERFACE, or else the nearest RDMA card and,
            for sockets, as the route goes.
        timeout: For each call to the registry. By default 4 s.
        tls_ca: A PEM file that vouches for the daemon. With it, calls use TLS. This and the rest default to
            the variables of their names, such as $FRAMECAST_TLS_CA.
        tls_certificate: A PEM file by which the daemon knows this client.
        tls_key: Its private key.
        token: A secret by which the daemon knows this client. It crosses a network only with TLS.
        token_file: A file that holds one.
        gpu_direct_send_limit: The largest frame, in bytes, that is sent by GPUDirect rather than through
            pinned memory. With no variable either, it follows from what lies between the GPU and the card.
        gpu_direct_receive_limit: The same for frames that are received.
        ports: Such as "7500-7599": the TCP and UDP ports on which to take peers' traffic. By default, any.
        advertise: The host or address that peers are told to call, where NAT forwards those ports from it.
    """

    def __init__(
        self,
        control: str | None = None,
        *,
        interface: str | None = None,
        timeout: float | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        tls_certificate: str | os.PathLike[str] | None = None,
        tls_key: str | os.PathLike[str] | None = None,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        gpu_direct_send_limit: int | None = None,
        gpu_direct_receive_limit: int | None = None,
        ports: str | None = None,
        advertise: str | None = None,
    ) -> None:
        files = {
            "tls_ca": tls_ca,
            "tls_certificate": tls_certificate,
            "tls_key": tls_key,
            "token_file": token_file,
        }
        options = {
            "control": control,
            "interface": interface,
            "timeout": timeout,
            "token": token,
            "gpu_direct_send_limit": gpu_direct_send_limit,
            "gpu_direct_receive_limit": gpu_direct_receive_limit,
            "ports": ports,
            "advertise": advertise,
            **{
                name: os.fspath(file) if isinstance(file, os.PathLike) else file
                for name, file in files.items()
            },
        }
        self._core: _core.Client | None = interruptibly(lambda: _core.Client(options))
        self._handles: weakref.WeakSet[Handle] = weakref.WeakSet()

    @classmethod
    def connect(cls: Callable[P, C], /, *args: P.args, **kwargs: P.kwargs) -> C:
        """The same as `Client(...)`."""
        return cls(*args, **kwargs)

    def _connected(self) -> _core.Client:
        if self._core is None:
            raise InvalidArgument("this client was closed")
        return self._core

    def _open(self, make: Callable[[_core.Client], H]) -> H:
        core = self._connected()
        handle = interruptibly(lambda: make(core))
        self._handles.add(handle)
        return handle

    def publisher(
        self,
        stream: str,
        *,
        shape: int | Sequence[int] | None = None,
        dtype: Any = None,
        strides: Sequence[int] | None = None,
        format: str | None = None,
        frame_bytes: int | None = None,
        control_bytes: int | None = None,
        attributes: Mapping[str, str] | None = None,
        memory: object = None,
        slots: int | None = None,
        window: Any = None,
        transport: Transport = "auto",
        source: int | None = None,
        name: str | None = None,
        stall_limit: float | None = None,
        mtu: int | None = None,
        require_gpu_direct: bool = False,
        history: int | None = None,
        required: Sequence[str] | None = None,
        busy_poll: bool = False,
        repair_budget: float | None = None,
        live: bool = False,
        patient: bool = False,
        early: bool = False,
        threads: int | None = None,
        parts: Mapping[str, Part] | None = None,
        partitions: int | None = None,
    ) -> Publisher:
        """Opens a stream, or joins its publishers. Give `shape`, `frame_bytes`, `window` or `parts`.

        Subscribers that are waiting get up to 5 s to join before this returns.

        Args:
            stream: Its name, such as "camera/front".
            shape: Of a frame. An empty one is a scalar.
            dtype: A NumPy or PyTorch type or its name, "bfloat16", "complex_int8", "complex_int16",
                "complex_int32" or "complex_float16". It may be a structured type. By default uint8.
            strides: In bytes. By default packed.
            format: Such as "nv12" or "bslz4", where frames are not plain elements.
            frame_bytes: The largest frame. By default what the shape needs.
            control_bytes: The largest control block. Every packet carries this much.
            attributes: Text for subscribers.
            memory: "host" (the default), "pinned[:N]", "cuda[:N]" or a `torch.device`.
            slots: Frames in the window. By default about 64 MiB of them, from 4 to 1,024. A live
                publisher has about 256 MiB, up to 16,384.
            window: Your own memory to publish from: an array with a frame for each slot along its first axis,
                or a list of arrays. It gives the shape, type and memory. Fill `window[slot.index]` after
                `acquire`.
            transport: By default all that this host has are offered.
            source: Yours to choose, and to keep across restarts. Subscribers see it.
            name: For `framecast ls` and messages.
            stall_limit: A subscriber that holds the stream back for this long is dropped. By default 10 s.
            mtu: Makes packets smaller than the interface allows.
            require_gpu_direct: Fail rather than stage GPU memory through the host.
            history: The newest frames to keep for late joiners.
            required: Subscribers, by name, that must miss nothing. Each frame is kept until they have
                released it, and goes again to the next of that name. While one is missing, no slot is lent.
            busy_poll: Waits spin, and never sleep.
            repair_budget: Packets that a subscriber may be sent again, for each sent once. By default 0.5.
            live: For a source that cannot wait. Only required subscribers hold it back; any other that falls
                a window behind loses frames, and is told which.
            patient: Waits for a stalled lossless subscriber for as long as it lives.
            early: For a small window on a GPU. `acquire` gives a slot as soon as early subscribers have
                released it, and the streams that use it wait for their kernels.
            threads: On the network, each frame is cut into this many stripes, with a thread each. By default
                one for each MiB of the largest frame, up to 8, and to half of the cores; but none on
                rdma with one card.
            parts: In place of a shape and a type: the named arrays that each frame is made of.
            partitions: Sends each frame as this many equal parts of the largest, up to 16. A subscriber to a
                range of rows or bytes is sent only those that hold it.
        """
        options = _options(locals())
        if parts is not None:
            options["attributes"] = options["attributes"] or {}
            options["parts"] = declare(parts, options["attributes"])
        arrays = [] if window is None else _window.adopt(window, options)
        if options["shape"] is not None and len(options["shape"]) == 0 and not options["frame_bytes"]:
            options["frame_bytes"] = _dtypes.BY_WIRE[options["dtype"] or "u8"].numpy.itemsize
        if options["shape"] is None and options["frame_bytes"] is None and parts is None:
            raise InvalidArgument("a publisher needs a shape, frame_bytes or a window, or else parts")
        place = options["memory"] or Place(HOST)
        return self._open(
            lambda core: Publisher(_core.Publisher(core, stream, options, arrays), stream, place, early)
        )

    def subscriber(
        self,
        stream: str,
        *,
        memory: object = None,
        delivery: Delivery = "lossless",
        slots: int | None = None,
        transport: Transport = "auto",
        name: str | None = None,
        shape: int | Sequence[int] | None = None,
        dtype: Any = None,
        silence_limit: float | None = None,
        require_gpu_direct: bool = False,
        deadline: float | None = None,
        group: str | None = None,
        attempts: int | None = None,
        history: int | None = None,
        publishers: int | None = None,
        busy_poll: bool = False,
        restart_limit: float | None = None,
        persistent: bool = False,
        early: bool = False,
        writable: bool = False,
        threads: int | None = None,
        forward: bool = True,
        sources: Iterable[int] | None = None,
        part: slice | range | None = None,
        byte_range: slice | range | None = None,
        ordered: bool = False,
        patience: float | None = None,
    ) -> Subscriber:
        """Joins the stream's publishers, and later ones as they come. The stream need not exist yet.

        Args:
            stream: Its name, or a pattern such as "camera/*", for each stream that matches as it appears.
            memory: Where frames land: "host" (the default), "pinned[:N]", "cuda[:N]" or a `torch.device`.
            delivery: "lossless" gets every frame, and holds the publisher back. "best-effort" gets them in
                order up to a deadline, and "latest" the newest.
            slots: Frames of each publisher that can be arriving, waiting or held at once. By default about 64
                MiB of them, or 2 for a worker. Across a network they then share one pool, where about 128
                MiB may wait.
            transport: By default the first of local, rdma, udp and tcp that works.
            name: For `framecast ls` and messages.
            shape: If given, a stream of another shape is refused.
            dtype: Likewise.
            silence_limit: A publisher that is stopped or cut off for this long has crashed. By default 60 s.
            require_gpu_direct: Fail rather than stage GPU memory through the host.
            deadline: How long best-effort waits for a frame. By default 0.2 s.
            group: Makes it a worker. Each frame goes to one of the group, and on to another unless it is
                marked done.
            attempts: The rejections and deaths after which a worker's frame is given up. By default 3.
            history: The most frames to take from a publisher's history. By default all.
            publishers: The stream does not end until this many have come and gone.
            busy_poll: Waits spin, and never sleep.
            restart_limit: How long to wait for a crashed publisher to start again. By default 10 s.
            persistent: Stays subscribed after the stream's end. One wait raises that, and later ones are for
                the next run.
            early: A wait gives a frame as soon as it is published, and the streams that use it are held back
                until it is written. If its publisher dies first, the frame is void, and a `missed` event
                follows. It takes effect for a lossless subscriber on the publisher's GPU, as `path()` shows.
            writable: Frames are this subscriber's own, and may be changed. By local, that costs a copy.
            threads: The most that receive a publisher's stripes, or many publishers' frames by udp and tcp.
                By default up to 8, and to half of the cores.
            forward: By tcp, subscribers pass packets on to each other, so that a frame leaves its publisher
                once. That costs this host up to twice the stream's rate in sending.
            sources: If given, frames of other sources are skipped.
            part: Keeps these rows of each frame, along its first axis. If the publisher has `partitions`,
                only those that hold them cross the network.
            byte_range: Or these, as bytes.
            ordered: For the results of a pool of workers: gives them in the order of their indices, each
                index once. A `missed` event, whose `first` is an index, stands for those that never come.
            patience: How long later results wait for one that is missing. By default 20 s.
        """
        options = _options(locals())
        place = options["memory"] or Place(HOST)
        return self._open(
            lambda core: Subscriber(
                _core.Subscriber(core, stream, options), stream, place, "worker" if group else delivery, early
            )
        )

    def gather(
        self,
        stream: str,
        sources: Iterable[int],
        *,
        depth: int = 1,
        step: int | None = None,
        deadline: float | None = None,
        blocks: int | None = None,
        memory: object = None,
        **reading: Any,
    ) -> Gather:
        """Joins a stream, to put its sources' frames side by side in blocks, aligned by index.

        Args:
            stream: Its name.
            sources: Their ids, in the order that a block has them. Others are passed over.
            depth: Indices in a block.
            step: From one index to the next. By default as the sources' first frames show.
            deadline: How long a block waits for the other sources once one is past it. By default 1 s. A live
                source cuts that short, rather than lose frames.
            blocks: How many can be filling or held at once. By default about 64 MiB of them, from 4 to 1,024.
            memory: Where blocks lie, as for `subscriber`.
            **reading: Other options of `subscriber`, such as `part` for some rows of each frame.
        """
        bound = inspect.signature(Client.subscriber).bind(self, stream, memory=memory, **reading)
        bound.apply_defaults()
        subscribing = _options(bound.arguments)
        options = {
            "sources": _sources_in(sources),
            "depth": depth,
            "step": step,
            "deadline": deadline,
            "blocks": blocks,
        }
        place = subscribing["memory"] or Place(HOST)
        return self._open(
            lambda core: Gather(_core.Gather(core, stream, options, subscribing), stream, place)
        )

    def synchronize(
        self,
        streams: Sequence[str | Subscriber],
        *,
        within: float,
        patience: float | None = None,
        **reading: Any,
    ) -> Synchronizer:
        """Joins several streams, to give tuples of frames whose capture times match.

        Args:
            streams: Names, or subscribers with options of their own, which it takes over.
            within: The most by which a tuple's capture times differ.
            patience: How long a silent stream may hold up the others, once they have no slots left. By
                default 1 s. It never holds up a live source, or a lossy subscriber.
            **reading: Options of `subscriber`, for the streams that are given by name.
        """
        if isinstance(streams, str):
            raise InvalidArgument("streams must be a list of names or subscribers")
        inputs = [one if isinstance(one, Subscriber) else self.subscriber(one, **reading) for one in streams]
        return self._open(lambda _: Synchronizer(inputs, within, patience))

    def channel(
        self,
        name: str,
        peer: str,
        *,
        memory: object = None,
        transport: Transport = "auto",
        silence_limit: float | None = None,
    ) -> Channel:
        """One end, called `name`, of a channel to the end called `peer`. They connect in the background.

        Args:
            memory: Where received messages lie.
            transport: "rdma" or "tcp". By default rdma, where both ends have it.
            silence_limit: It fails if the peer is not heard for this long. By default 10 s.
        """
        options = _options(locals())
        place = options["memory"] or Place(HOST)
        return self._open(lambda core: Channel(_core.Channel(core, name, peer, options), place))

    def streams(self) -> list[StreamInfo]:
        """Every stream that the registry knows, by name. Counters are up to a second old."""
        return [StreamInfo._of(stream) for stream in interruptibly(self._connected().streams)]

    def close(self) -> None:
        """Closes all that it has opened."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._core = None
        close_all(list(self._handles), cause)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._core = None
        await close_all_async(list(self._handles), cause)
