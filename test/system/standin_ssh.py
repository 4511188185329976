"""A stand-in for ssh and its server, between test hosts: `serve`, or `HOST COMMAND`."""

import os
import socket
import subprocess
import sys
import threading

PORT = 2222


def run_for(connection, caller):
    with connection, connection.makefile("rb", buffering=0) as requests:
        settings = {"PATH": "/usr/bin", "SSH_CONNECTION": f"{caller[0]} {caller[1]} here {PORT}"}
        script = bytes.fromhex(requests.readline().decode())
        done = subprocess.run(
            ["sh", "-c", script],
            stdin=connection,
            env=settings,
            stdout=connection,
            stderr=(errors := os.memfd_create("errors")),
            check=False,
        )
        connection.sendall(b"\0%d\0" % done.returncode + os.pread(errors, 1 << 20, 0))
        connection.shutdown(socket.SHUT_RDWR)
        os.close(errors)


def serve():
    listener = socket.create_server(("", PORT))
    print("listening", flush=True)
    while True:
        threading.Thread(target=run_for, args=listener.accept(), daemon=True).start()


def call(host, script):
    def pass_on_the_end():
        os.read(0, 1)
        connection.shutdown(socket.SHUT_WR)

    connection = socket.create_connection((host, PORT))
    connection.sendall(script.encode().hex().encode() + b"\n")
    threading.Thread(target=pass_on_the_end, daemon=True).start()
    replies = connection.makefile("rb")
    while (byte := replies.read(1)) not in (b"\0", b""):
        os.write(1, byte)
    status, errors = replies.read().split(b"\0", 1)
    os.write(2, errors)
    os._exit(int(status))


serve() if sys.argv[1] == "serve" else call(*sys.argv[1:])
