"""The GIL, Ctrl-C, exit, forks and other libraries."""

import signal
import socket
import threading
import time

import framecast
import pytest

PRELUDE = """
import asyncio, os, sys, threading, time
import numpy as np
import framecast
client = framecast.connect()
publisher = client.publisher("s", shape=4, slots=4)
subscriber = client.subscriber("s")
def fill():
    publisher.kept = publisher.acquire_batch(4)
"""

WAITS = {
    "next": "subscriber.next()",
    "iteration": "list(subscriber)",
    "busy_poll": "client.subscriber('s', busy_poll=True).next()",
    "description": "client.subscriber('t').description()",
    "acquire": "fill(); publisher.acquire()",
    "publish": "fill(); publisher.publish(b'abcd')",
    "wait_for": "publisher.wait_for(2)",
    "finish": "worker = client.subscriber('s', group='g'); publisher.publish(b'abcd'); publisher.finish()",
    "channel_send": "client.channel('a', 'b').send(b'x')",
    "channel_receive": "client.channel('a', 'b').receive()",
    "asyncio": "asyncio.run(subscriber.next_async())",
    "set_up": "framecast.connect('127.0.0.1:7999', timeout=200).publisher('t', shape=1)",
}


@pytest.mark.parametrize("name", WAITS)
def test_other_threads_run_during_a_wait_and_ctrl_c_ends_it(python, name):
    ticker = """
    def tick():
        for _ in range(300):
            time.sleep(0.001)
        print("ticked")
    threading.Thread(target=tick, daemon=True).start()
    """
    with socket.create_server(("127.0.0.1", 7999)):  # A daemon that never answers.
        process = python(
            PRELUDE,
            ticker,
            f"try:\n    {WAITS[name]}\nexcept KeyboardInterrupt:\n    print('interrupted')\n    raise",
        )
        assert process.stdout.readline() == "ticked\n"
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=8)
    assert (out, process.returncode) == ("interrupted\n", -signal.SIGINT), err
    assert err.endswith("KeyboardInterrupt\n")


def test_a_wait_never_holds_the_gil(pair):
    """Were it held for each slice of 50 ms, this thread would get only twenty turns a second."""
    publisher, subscriber = pair(shape=4)
    reading = threading.Thread(target=subscriber.next)
    reading.start()
    started = time.monotonic()
    for _ in range(400):
        time.sleep(0.0001)
    elapsed = time.monotonic() - started
    publisher.publish(b"abcd")
    reading.join()
    assert elapsed < 10


LEFT = {
    "unread": "",
    "views": "views = np.asarray(subscriber.next()), np.from_dlpack(publisher.acquire())",
    "capsule": "capsule = subscriber.next().__dlpack__()",
    "cycle": "loop = [subscriber.next(), publisher, client]; loop.append(loop); del loop",
    "leaked": "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object([subscriber.next(), publisher]))",
    "worker": "worker = client.subscriber('s', group='g'); publisher.publish(b'x'); frame = worker.next()",
    "channel": "a, b = map(client.channel, 'ab', 'ba'); a.send(b'x'); got = b.receive()",
    "lone_channel": "end = client.channel('a', 'b')",
    "generator": "frames = iter(subscriber); next(frames)",
    "handlers": "import atexit; atexit.register(subscriber.stats); atexit.register(publisher.close)",
    "busy_threads": """
        def write():
            while True:
                publisher.publish(b"abcd")
        def read():
            for frame in subscriber:
                np.asarray(frame).sum()
        def rejoin():
            while True:
                framecast.connect().subscriber("s", delivery="latest").next()
        for work in (write, read, read, rejoin):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.3)
    """,
}


@pytest.mark.parametrize("name", LEFT)
def test_exit_is_clean_whatever_is_left(python, name):
    for _ in range(5 if name == "busy_threads" else 1):
        process = python(PRELUDE, "publisher.publish(b'abcd')", LEFT[name])
        assert (process.communicate(timeout=8), process.returncode) == (("", ""), 0)


@pytest.mark.parametrize("ending", ["", "sys.exit()", "1 / 0"])
def test_exit_delivers_what_was_published_and_tells_how_it_ended(client, python, ending):
    subscriber = client.subscriber("s", transport="tcp")
    python(PRELUDE, "publisher.wait_for(2); publisher.publish(b'abcd')", ending)
    assert bytes(subscriber.next(60)) == b"abcd"
    with pytest.raises(framecast.Failed if "/" in ending else framecast.Ended, match=r"ZeroDivision|ended"):
        subscriber.next(60)


def test_a_forked_child_gets_an_error_and_harms_nothing(python, output):
    script = """
    publisher.publish(b"abcd")
    frame = subscriber.next()
    if os.fork() == 0:
        try:
            publisher.acquire()
        except framecast.Error as error:
            print(error)
        sys.exit()
    assert os.wait()[1] == 0
    publisher.publish(b"efgh")
    print(bytes(frame), bytes(subscriber.next(10)))
    """
    child, parent = output(python(PRELUDE, script)).splitlines()
    assert "forked" in child
    assert parent == "b'abcd' b'efgh'"


FORKED = """
import gc, signal, subprocess

def in_child(work):
    if (child := os.fork()) == 0:
        work()
        sys.exit()
    return child

def helpers():
    listed = subprocess.check_output(["ps", "--ppid", str(os.getpid()), "-o", "pid=,comm="])
    return [int(line.split()[0]) for line in listed.splitlines() if b"framecast-proxy" in line]
"""


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
@pytest.mark.parametrize("control", ["embedded", "127.0.0.1:7471"])
def test_a_forked_child_and_its_child_open_clients_of_their_own(start, python, output, control, transport):
    if control != "embedded":
        start("framecastd", "--listen", control)
    script = f"""
    def double(name, then=None):
        with framecast.connect() as own:
            source = own.subscriber(name, transport="{transport}")
            sink = own.publisher(name + "_", shape=4)
            child = then and in_child(then)
            sink.wait_for(1, 30)
            framecast.Stage(source, sink, lambda job: np.asarray(job.input) * 2).run()
        assert not child or os.waitpid(child, 0)[1] == 0

    subscriber.close()
    while publisher.stats().subscribers:  # Or wait_for would count the one that is leaving.
        time.sleep(0.01)
    results = client.subscriber("s__")
    in_child(lambda: double("s", lambda: double("s_")))
    publisher.wait_for(1, 30)
    for number in range(50):
        publisher.publish(bytes([number] * 4), 30)
    publisher.finish(30)
    print([bytes(frame)[0] for frame in results] == list(range(0, 200, 4)), os.wait()[1])
    """
    setting = f"import os; os.environ['FRAMECAST_CONTROL'] = '{control}'"
    assert output(python(setting, PRELUDE, FORKED, script)) == "True 0\n"


def test_a_forked_childs_proxy_passes_errors_on_is_replaced_and_ends_with_its_client(python, output):
    script = """
    def work():
        try:
            framecast.connect(control="127.0.0.1:1", timeout=0.2)
        except framecast.Unreachable as error:
            print("127.0.0.1:1" in str(error), helpers())
        with framecast.connect() as own:
            try:
                own.publisher("s", shape=5)
            except framecast.Conflict:
                print("conflict")
            [proxy] = helpers()
            os.kill(proxy, signal.SIGKILL)
            os.waitid(os.P_PID, proxy, os.WEXITED | os.WNOWAIT)
            print([stream.name for stream in own.streams()])
        gc.collect()
        print(helpers())

    in_child(work)
    assert os.wait()[1] == 0
    """
    assert output(python(PRELUDE, FORKED, script)).splitlines() == ["True []", "conflict", "['s']", "[]"]


def test_children_that_are_forked_from_a_busy_process_or_after_its_last_client_can_connect(python, output):
    script = """
    def stream():
        while not done.is_set():
            publisher.publish(b"abcd")
            subscriber.next()
            client.streams()

    def work():
        with framecast.connect() as own:
            sink, source = own.publisher("t", shape=4), own.subscriber("t")
            sink.publish(b"efgh")
            assert bytes(source.next(30)) == b"efgh"

    done = threading.Event()
    (thread := threading.Thread(target=stream)).start()
    statuses = [os.waitpid(in_child(work), 0)[1] for _ in range(20)]
    done.set()
    thread.join()
    client.close()
    del client, publisher, subscriber
    print({*statuses, os.waitpid(in_child(work), 0)[1]})
    """
    assert output(python(PRELUDE, FORKED, script)) == "{0}\n"


USES = {
    "framecast": """
        import framecast
        client = framecast.connect()
        publisher, subscriber = client.publisher("s", shape=4), client.subscriber("s")
    """,
    "torch": "import torch; assert torch.ones(3).sum() == 3",
    "grpc": """
        import grpc
        from concurrent.futures import ThreadPoolExecutor
        server = grpc.server(ThreadPoolExecutor())
        echo = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t", {"echo": echo})])
        port = server.add_insecure_port("127.0.0.1:0")
        call = grpc.insecure_channel(f"127.0.0.1:{port}").unary_unary("/t/echo")
        server.start()
    """,
    "protobuf": "from google.protobuf.wrappers_pb2 import BytesValue",
}
# Every library comes in every place, and before and after every other.
ORDERS = [
    "framecast torch grpc protobuf",
    "protobuf grpc torch framecast",
    "torch framecast protobuf grpc",
    "grpc protobuf framecast torch",
]


@pytest.mark.torch
@pytest.mark.parametrize("order", ORDERS)
def test_it_works_beside_torch_grpcio_and_protobuf(python, output, order):
    together = """
    publisher.publish(torch.arange(4, dtype=torch.uint8))
    sent = BytesValue(value=bytes(subscriber.next(10))).SerializeToString()
    print(list(BytesValue.FromString(call(sent, timeout=30)).value), client.streams()[0].name)
    server.stop(0).wait()
    """
    assert output(python(*(USES[name] for name in order.split()), together)) == "[0, 1, 2, 3] s\n"
