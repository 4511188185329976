"""A stand-in for a daemon of a later release, on 127.0.0.1:7461. It knows another element type."""

from concurrent.futures import ThreadPoolExecutor

import control_pb2
import control_pb2_grpc
import grpc


class Later(control_pb2_grpc.ControlServicer):
    def Report(self, request, context):
        return control_pb2.ReportResponse()

    def List(self, request, context):
        streams = [
            {
                "name": name,
                "description": {"element_type": kind, "frame_bytes": 2},
                "publishers": [{"id": kind}],
            }
            for name, kind in (("known", 1), ("later", 99))
        ]
        return control_pb2.ListResponse(streams=streams)


server = grpc.server(ThreadPoolExecutor(1))
control_pb2_grpc.add_ControlServicer_to_server(Later(), server)
server.add_insecure_port("127.0.0.1:7461")
server.start()
print("listening", flush=True)
server.wait_for_termination(240)
