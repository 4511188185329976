# One library a layer. Each links only those below it.

add_library(framecast_engine STATIC
  engine/checksum.cpp engine/device.cpp engine/fork.cpp engine/host.cpp engine/host_device.cpp engine/line_queue.cpp
  engine/log.cpp engine/loop.cpp engine/poller.cpp engine/shared_memory.cpp engine/signal_guard.cpp engine/text.cpp engine/topology.cpp
  engine/crypto/association.cpp engine/crypto/keyring.cpp engine/crypto/primitives.cpp engine/crypto/sealer.cpp
  engine/net/address.cpp engine/net/framed.cpp engine/net/interface.cpp engine/net/tcp.cpp engine/net/udp.cpp
  engine/net/acceptor.cpp engine/net/named_card.cpp engine/net/unix.cpp
  engine/verbs/cm.cpp engine/verbs/connection.cpp engine/verbs/device_events.cpp engine/verbs/group.cpp
  engine/verbs/inventory.cpp
  engine/verbs/loader.cpp engine/verbs/port.cpp engine/verbs/rc_stream.cpp engine/verbs/reach.cpp)
target_include_directories(framecast_engine PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(framecast_engine PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog PkgConfig::crypto PkgConfig::hwloc PkgConfig::isal ${CMAKE_DL_LIBS})
target_include_directories(framecast_engine SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
set_source_files_properties(engine/verbs/loader.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(FRAMECAST_IPSEC_MB)
  find_library(FRAMECAST_IPSEC_MB_LIBRARY IPSec_MB REQUIRED)
  target_sources(framecast_engine PRIVATE engine/crypto/aead_ipsec_mb.cpp)
  target_link_libraries(framecast_engine PRIVATE ${FRAMECAST_IPSEC_MB_LIBRARY})
else()
  target_sources(framecast_engine PRIVATE engine/crypto/aead_openssl.cpp)
endif()
if(FRAMECAST_HAS_CUDA)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/place.fatbin)
  framecast_nvcc(${image} engine/cuda/place.cu -fatbin)
  set(gate_image ${CMAKE_CURRENT_BINARY_DIR}/gate.fatbin)
  framecast_nvcc(${gate_image} engine/cuda/gate.cu -fatbin)
  target_sources(framecast_engine PRIVATE ${image} ${gate_image}
    engine/cuda/allocate.cpp engine/cuda/cuda_device.cpp engine/cuda/driver.cpp engine/cuda/flags.cpp
    engine/cuda/gates.cpp engine/cuda/placer.cpp engine/cuda/queues.cpp engine/cuda/trace.cpp)
  framecast_embed(engine/cuda/placer.cpp FRAMECAST_PLACE_IMAGE="${image}" ${image})
  framecast_embed(engine/cuda/gates.cpp FRAMECAST_GATE_IMAGE="${gate_image}" ${gate_image})
  target_include_directories(framecast_engine SYSTEM PUBLIC ${FRAMECAST_CUDA_INCLUDE})
else()
  target_sources(framecast_engine PRIVATE engine/cuda/without_cuda.cpp)
endif()

add_library(framecast_mcast STATIC
  mcast/network_receiver.cpp mcast/network_sender.cpp mcast/pool.cpp mcast/send_queue.cpp mcast/transports.cpp
  mcast/intake.cpp mcast/layout.cpp mcast/sealing.cpp mcast/wire.cpp
  mcast/stripes/receivers.cpp mcast/stripes/senders.cpp
  mcast/delivery/dispatcher.cpp mcast/delivery/slot_table.cpp mcast/delivery/worker_group.cpp
  mcast/protocol/congestion.cpp mcast/protocol/lane.cpp mcast/protocol/lane_set.cpp
  mcast/protocol/lanes.cpp mcast/protocol/stripe_lanes.cpp
  mcast/protocol/loss_detector.cpp mcast/protocol/reassembly.cpp mcast/protocol/receiver.cpp
  mcast/protocol/retransmitter.cpp mcast/protocol/membership.cpp mcast/protocol/sender.cpp mcast/protocol/session.cpp
  mcast/local/early_rows.cpp mcast/local/receiver.cpp mcast/local/sender.cpp mcast/local/view.cpp
  mcast/tcp/call_back.cpp mcast/tcp/receive_link.cpp mcast/tcp/send_link.cpp mcast/tcp/tree_links.cpp
  mcast/tree/bottlenecks.cpp mcast/tree/holders.cpp mcast/tree/shape.cpp mcast/tree/tree.cpp
  mcast/rdma/fetcher.cpp mcast/rdma/receive_link.cpp mcast/rdma/ring.cpp mcast/rdma/send_link.cpp
  mcast/rdma/registered_pool.cpp mcast/rdma/window.cpp
  mcast/udp/receive_link.cpp mcast/udp/segment_peer.cpp mcast/udp/segment_stream.cpp mcast/udp/send_link.cpp
  mcast/udp/shared_link.cpp mcast/udp/shared_sockets.cpp)
target_link_libraries(framecast_mcast PUBLIC framecast_engine)

add_library(framecast_registry STATIC
  control/access.cpp control/credentials.cpp control/description.cpp control/letterboxes.cpp
  control/key_policy.cpp control/registry.cpp control/rules.cpp control/store.cpp)
target_link_libraries(framecast_registry PUBLIC framecast_engine PRIVATE PkgConfig::crypto)

find_program(FRAMECAST_PROTOC protoc REQUIRED)
find_program(FRAMECAST_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# Adds the C++ code for proto/NAME.proto to a target.
function(framecast_protocol target name)
  set(proto ${PROJECT_SOURCE_DIR}/proto/${name}.proto)
  set(stubs ${generated}/${name}.pb.cc ${generated}/${name}.grpc.pb.cc)
  add_custom_command(
    OUTPUT ${stubs} ${generated}/${name}.pb.h ${generated}/${name}.grpc.pb.h
    COMMAND ${FRAMECAST_PROTOC} -I${PROJECT_SOURCE_DIR}/proto --cpp_out=${generated} --grpc_out=${generated}
            --plugin=protoc-gen-grpc=${FRAMECAST_GRPC_PLUGIN} ${proto}
    DEPENDS ${proto}
    VERBATIM)
  set_source_files_properties(${stubs} PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE ${stubs})
  target_include_directories(${target} SYSTEM PRIVATE ${generated})
endfunction()

add_library(framecast_grpc STATIC control/grpc/client.cpp control/grpc/convert.cpp
  control/grpc/embedded_dialler.cpp control/grpc/proxy_client.cpp control/grpc/proxy_server.cpp
  control/grpc/server.cpp control/grpc/server_dialler.cpp control/grpc/service.cpp)
framecast_protocol(framecast_grpc framecast/v1/control)
framecast_protocol(framecast_grpc proxy/proxy)
target_link_libraries(framecast_grpc PUBLIC framecast_registry PRIVATE PkgConfig::grpc)

# What only the daemon links.
find_library(FRAMECAST_GRPC_REFLECTION grpc++_reflection HINTS ${grpc_LIBRARY_DIRS} REQUIRED)
add_library(framecast_cluster STATIC control/grpc/etcd.cpp control/grpc/etcd_store.cpp control/grpc/introspection.cpp
  control/grpc/key_boxes.cpp)
framecast_protocol(framecast_cluster etcd/etcd)
framecast_protocol(framecast_cluster etcd/record)
target_link_libraries(framecast_cluster PUBLIC framecast_grpc PRIVATE ${FRAMECAST_GRPC_REFLECTION} PkgConfig::grpc PkgConfig::crypto)

# The SDK less its tie to gRPC, for which tests bring a stand-in.
add_library(framecast_pipeline STATIC
  pipeline/client.cpp pipeline/client_settings.cpp pipeline/conventions.cpp pipeline/leases.cpp pipeline/relay.cpp pipeline/runtime.cpp
  pipeline/lineage.cpp pipeline/locality.cpp pipeline/stage.cpp pipeline/window.cpp
  pipeline/graph.cpp pipeline/io_threads.cpp pipeline/stepper.cpp
  pipeline/parts.cpp pipeline/gather/aligner.cpp pipeline/gather/block_filler.cpp pipeline/gather/block_stock.cpp
  pipeline/gather/cell_offers.cpp pipeline/gather/core.cpp
  pipeline/gather/handles.cpp pipeline/synchronize/matcher.cpp pipeline/synchronize/synchronizer.cpp
  pipeline/resident/feeder.cpp pipeline/resident/slot_lender.cpp pipeline/resident/resident.cpp
  pipeline/publish/calls.cpp pipeline/publish/handles.cpp pipeline/publish/open.cpp
  pipeline/publish/pending_queue.cpp pipeline/publish/reachability.cpp pipeline/publish/poll.cpp
  pipeline/publish/bursts.cpp pipeline/publish/network_opener.cpp pipeline/publish/rdma_rail.cpp
  pipeline/subscribe/calls.cpp pipeline/subscribe/connection.cpp pipeline/subscribe/lender.cpp
  pipeline/subscribe/handles.cpp
  pipeline/subscribe/attempt.cpp pipeline/subscribe/detour.cpp pipeline/subscribe/missed_runs.cpp
  pipeline/subscribe/join.cpp pipeline/subscribe/open.cpp pipeline/subscribe/recover.cpp pipeline/subscribe/search.cpp
  pipeline/subscribe/sequencer.cpp pipeline/subscribe/event_merger.cpp pipeline/subscribe/failover.cpp
  pipeline/subscribe/sequencer_set.cpp pipeline/subscribe/rail_choice.cpp pipeline/subscribe/rights.cpp
  pipeline/subscribe/options.cpp pipeline/subscribe/pattern_core.cpp pipeline/order/ordered_core.cpp
  pipeline/order/reorderer.cpp
  pipeline/channel/core.cpp pipeline/channel/handles.cpp pipeline/channel/meeting.cpp
  pipeline/channel/block_pool.cpp pipeline/channel/rc_pipe.cpp pipeline/channel/reconnector.cpp
  pipeline/channel/tcp_pipe.cpp)
target_link_libraries(framecast_pipeline PUBLIC framecast_mcast framecast_registry)

# Frames as pictures.
add_library(framecast_images STATIC
  images/compression.cpp images/elements.cpp images/picture.cpp images/raster.cpp images/shrink.cpp)
target_link_libraries(framecast_images PUBLIC framecast_registry PRIVATE PkgConfig::files PkgConfig::images)
target_compile_options(framecast_images PRIVATE $<$<CONFIG:Release>:-O3>) # For its loops over pixels.

# Files, captures and recordings, which programs that only use the SDK do without.
add_library(framecast_files STATIC
  files/array_source.cpp files/capture_reader.cpp files/capture_source.cpp
  files/datagram_joiner.cpp files/file_kind.cpp files/file_sink.cpp
  files/fortran_reader.cpp files/frame_sink.cpp files/frame_source.cpp files/frame_stack.cpp files/input_file.cpp
  files/isolated_source.cpp
  files/npy.cpp files/output_file.cpp files/output_format.cpp files/packets.cpp
  files/sensor_port.cpp files/sensor_socket.cpp files/sensor_source.cpp files/unpack.cpp
  files/assembly/assembler.cpp files/assembly/assembly.cpp files/assembly/layout.cpp files/assembly/numbered.cpp
  files/assembly/sensor_assembly.cpp files/assembly/spead.cpp files/assembly/vdif.cpp files/assembly/vdif_file.cpp
  files/recording/foreign_topics.cpp files/recording/mcap_reader.cpp files/recording/mcap_writer.cpp
  files/recording/recording_files.cpp files/recording/recording_pass.cpp files/recording/recording_reader.cpp
  files/recording/recording_writer.cpp files/recording/ros_bag.cpp files/recording/ros_messages.cpp
  files/hdf5/column.cpp files/hdf5/dataset_choice.cpp files/hdf5/dataset_reader.cpp files/hdf5/filters.cpp
  files/hdf5/library.cpp files/hdf5/live_file.cpp files/hdf5/nexus_entry.cpp files/hdf5/nexus_sink.cpp
  files/tiff/library.cpp files/tiff/tiff_reader.cpp files/tiff/tiff_sink.cpp)
# The shared libarchive needs libxml2, and with that 30 MB of ICU, which the wheel would have to carry.
find_library(FRAMECAST_ARCHIVE NAMES libarchive.a archive HINTS ${archive_LIBRARY_DIRS} REQUIRED)
list(REMOVE_ITEM archive_STATIC_LIBRARIES acl archive xml2)
# The shared libhdf5 likewise needs libcurl, and with that 30 more libraries.
find_library(FRAMECAST_HDF5 NAMES libhdf5.a hdf5 HINTS ${hdf5_LIBRARY_DIRS} REQUIRED)
target_include_directories(framecast_files SYSTEM PRIVATE ${archive_INCLUDE_DIRS} ${hdf5_INCLUDE_DIRS} ${tiff_INCLUDE_DIRS})
target_link_libraries(framecast_files PUBLIC framecast_pipeline framecast_images nlohmann_json::nlohmann_json
  PRIVATE ${FRAMECAST_HDF5} sz PkgConfig::filters PkgConfig::files PkgConfig::isal PkgConfig::toml ${FRAMECAST_ARCHIVE}
          ${archive_STATIC_LIBRARIES} ${CMAKE_DL_LIBS})

# The whole SDK, for the programs here, which also use its insides.
add_library(framecast_sdk STATIC pipeline/connect.cpp)
target_link_libraries(framecast_sdk PUBLIC framecast_pipeline PRIVATE framecast_grpc)

# The same for everyone else. Raise SOVERSION when a public struct grows, or a symbol changes.
add_library(framecast_shared SHARED c/client.cpp c/publisher.cpp c/subscriber.cpp
  $<TARGET_OBJECTS:framecast_sdk> $<TARGET_OBJECTS:framecast_pipeline>)
add_library(framecast::framecast ALIAS framecast_shared)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(framecast_shared PROPERTIES OUTPUT_NAME framecast EXPORT_NAME framecast SOVERSION 2
  LINKER_LANGUAGE CXX LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_features(framecast_shared PUBLIC cxx_std_20)
target_include_directories(framecast_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(framecast_shared PRIVATE framecast_sdk)
target_link_options(framecast_shared PRIVATE LINKER:--version-script=${exports},--no-undefined
  LINKER:--undefined=_ZN9framecast7control14serve_as_proxyEv)

# The library starts this from its own folder.
add_executable(framecast-proxy control/proxy_main.cpp)
target_include_directories(framecast-proxy PRIVATE .)
target_link_libraries(framecast-proxy PRIVATE framecast_shared)
set_target_properties(framecast-proxy PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN)
