"""A client made from control.proto alone. It imports nothing of Framecast's.

    grpc_client.py ADDRESS CALL [REQUEST] [--count N] [--pad BYTES] [credentials, as the commands take them]

Prints each response as a line of JSON, or {"error": STATUS, "details": ...}.
"""

import argparse
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import control_pb2
import control_pb2_grpc
import grpc
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase


def say(value):
    print(json.dumps(value), flush=True)


def connect(address, given):
    if not given.tls_ca:
        return grpc.insecure_channel(address)
    files = [file and file.read_bytes() for file in (given.tls_ca, given.tls_key, given.tls_certificate)]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*files))


def call(channel, given, request):
    token = given.token_file and given.token_file.read_text().strip()
    request = json_format.ParseDict(request, getattr(control_pb2, f"{given.call}Request")())
    if given.pad:
        request.stream = "x" * given.pad
    method = getattr(control_pb2_grpc.ControlStub(channel), given.call)
    try:
        response = method(
            request, timeout=60, metadata=[("authorization", f"Bearer {token}")] if token else []
        )
        for each in itertools.islice(response, given.count) if given.call == "Watch" else [response]:
            yield json_format.MessageToDict(each)
    except grpc.RpcError as error:
        yield {"error": error.code().name, "details": error.details()}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("address")
    parser.add_argument("call")
    parser.add_argument("request", nargs="?", type=json.loads, default={})
    parser.add_argument("--count", type=int)
    parser.add_argument("--pad", type=int)
    for name in ("--tls-ca", "--tls-certificate", "--tls-key", "--token-file"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    channels = [connect(address, given) for address in given.address.split(",")]
    if given.call == "health":
        request = health_pb2.HealthCheckRequest(service="framecast.v1.Control")
        say(json_format.MessageToDict(health_pb2_grpc.HealthStub(channels[0]).Check(request, timeout=60)))
    elif given.call == "reflect":
        file = ProtoReflectionDescriptorDatabase(channels[0]).FindFileContainingSymbol("framecast.v1.Control")
        say([method.name for method in file.service[0].method])
    elif isinstance(given.request, list):  # All at once, to each address in turn.
        with ThreadPoolExecutor(len(given.request)) as pool:
            calls = [
                call(to, given, request) for to, request in zip(itertools.cycle(channels), given.request)
            ]
            say(list(pool.map(next, calls)))
    else:
        for response in call(channels[0], given, given.request):
            say(response)


main()
