# One library a layer. Each links only those below it.

add_library(framecast_engine STATIC
  engine/device.cpp engine/fork.cpp engine/host.cpp engine/host_device.cpp engine/log.cpp engine/loop.cpp
  engine/poller.cpp engine/shared_memory.cpp engine/text.cpp
  engine/net/address.cpp engine/net/interface.cpp engine/net/tcp.cpp engine/net/udp.cpp engine/net/unix.cpp
  engine/verbs/cm.cpp engine/verbs/connection.cpp engine/verbs/group.cpp engine/verbs/port.cpp
  engine/verbs/reach.cpp)
target_include_directories(framecast_engine PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(framecast_engine PUBLIC fmt::fmt Threads::Threads PRIVATE spdlog::spdlog PkgConfig::verbs)
if(FRAMECAST_HAS_CUDA)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/place.fatbin)
  framecast_nvcc(${image} engine/cuda/place.cu -fatbin)
  target_sources(framecast_engine PRIVATE ${image}
    engine/cuda/allocate.cpp engine/cuda/cuda_device.cpp engine/cuda/driver.cpp engine/cuda/placer.cpp
    engine/cuda/queues.cpp)
  set_source_files_properties(engine/cuda/placer.cpp PROPERTIES
    OBJECT_DEPENDS ${image} COMPILE_DEFINITIONS FRAMECAST_PLACE_IMAGE="${image}")
  target_include_directories(framecast_engine SYSTEM PUBLIC ${FRAMECAST_CUDA_INCLUDE})
  target_link_libraries(framecast_engine PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(framecast_engine PRIVATE engine/cuda/without_cuda.cpp)
endif()

add_library(framecast_mcast STATIC
  mcast/network_inlet.cpp mcast/network_outlet.cpp mcast/send_queue.cpp mcast/transports.cpp mcast/wire.cpp
  mcast/delivery/dispatcher.cpp mcast/delivery/shelf.cpp mcast/delivery/worker_group.cpp
  mcast/protocol/congestion.cpp mcast/protocol/lane.cpp mcast/protocol/reassembly.cpp
  mcast/protocol/receiver.cpp mcast/protocol/receiver_repair.cpp mcast/protocol/roster.cpp
  mcast/protocol/sender.cpp mcast/protocol/sender_repair.cpp mcast/protocol/sender_seats.cpp mcast/protocol/session.cpp
  mcast/local/inlet.cpp mcast/local/outlet.cpp mcast/local/view.cpp
  mcast/tcp/receive_link.cpp mcast/tcp/send_link.cpp
  mcast/rdma/receive_link.cpp mcast/rdma/ring.cpp mcast/rdma/send_link.cpp
  mcast/udp/receive_link.cpp mcast/udp/send_link.cpp)
target_link_libraries(framecast_mcast PUBLIC framecast_engine)

add_library(framecast_registry STATIC control/registry.cpp control/rules.cpp)
target_link_libraries(framecast_registry PUBLIC framecast_engine)

find_program(FRAMECAST_PROTOC protoc REQUIRED)
find_program(FRAMECAST_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
set(stubs ${generated}/framecast/v1/control.pb.cc ${generated}/framecast/v1/control.grpc.pb.cc)
set(proto ${PROJECT_SOURCE_DIR}/proto/framecast/v1/control.proto)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${stubs} ${generated}/framecast/v1/control.pb.h ${generated}/framecast/v1/control.grpc.pb.h
  COMMAND ${FRAMECAST_PROTOC} -I${PROJECT_SOURCE_DIR}/proto --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=${FRAMECAST_GRPC_PLUGIN} ${proto}
  DEPENDS ${proto}
  VERBATIM)
set_source_files_properties(${stubs} PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(control/grpc/server.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(framecast_grpc STATIC ${stubs} control/grpc/client.cpp control/grpc/convert.cpp
  control/grpc/dialler.cpp control/grpc/server.cpp)
target_include_directories(framecast_grpc SYSTEM PRIVATE ${generated})
target_link_libraries(framecast_grpc PUBLIC framecast_registry PRIVATE PkgConfig::grpc)

# The SDK less its tie to gRPC, for which tests bring a stand-in.
add_library(framecast_pipeline STATIC
  pipeline/client.cpp pipeline/leases.cpp pipeline/relay.cpp pipeline/runtime.cpp pipeline/stage.cpp
  pipeline/window.cpp
  pipeline/publish/calls.cpp pipeline/publish/handles.cpp pipeline/publish/open.cpp pipeline/publish/turn.cpp
  pipeline/subscribe/calls.cpp pipeline/subscribe/feed.cpp pipeline/subscribe/handles.cpp
  pipeline/subscribe/join.cpp pipeline/subscribe/recover.cpp pipeline/subscribe/search.cpp
  pipeline/subscribe/source.cpp pipeline/subscribe/source_outage.cpp
  pipeline/channel/core.cpp pipeline/channel/handles.cpp pipeline/channel/meeting.cpp
  pipeline/channel/rc_pipe.cpp pipeline/channel/tcp_pipe.cpp)
target_link_libraries(framecast_pipeline PUBLIC framecast_mcast framecast_registry)

# Files, captures and recordings, which programs that only use the SDK do without.
add_library(framecast_files STATIC
  pipeline/files/array_source.cpp pipeline/files/capture_source.cpp pipeline/files/file_sink.cpp
  pipeline/files/fortran_reader.cpp pipeline/files/frame_source.cpp pipeline/files/input_file.cpp
  pipeline/files/npy.cpp pipeline/files/output_file.cpp pipeline/files/packets.cpp pipeline/files/sensor_source.cpp
  pipeline/recording/mcap_reader.cpp pipeline/recording/mcap_writer.cpp pipeline/recording/recording_reader.cpp
  pipeline/recording/recording_writer.cpp)
target_link_libraries(framecast_files PUBLIC framecast_pipeline nlohmann_json::nlohmann_json PRIVATE PkgConfig::files)

add_library(framecast_sdk STATIC pipeline/connect.cpp)
add_library(framecast::framecast ALIAS framecast_sdk)
target_compile_features(framecast_sdk PUBLIC cxx_std_20)
target_include_directories(framecast_sdk PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(framecast_sdk PRIVATE framecast_pipeline framecast_grpc)
