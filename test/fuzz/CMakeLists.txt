# Only the `fuzz` preset links these, with clang's libFuzzer. It compiles no more of the product than they use.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB protocol CONFIGURE_DEPENDS ${src}/mcast/delivery/*.cpp ${src}/mcast/protocol/*.cpp ${src}/mcast/tree/*.cpp)
set(engine checksum.cpp cuda/without_cuda.cpp device.cpp fork.cpp host.cpp host_device.cpp line_queue.cpp log.cpp poller.cpp shared_memory.cpp signal_guard.cpp text.cpp
  crypto/aead_openssl.cpp crypto/association.cpp crypto/keyring.cpp crypto/primitives.cpp crypto/sealer.cpp
  net/acceptor.cpp net/address.cpp net/framed.cpp net/interface.cpp net/named_card.cpp net/tcp.cpp net/unix.cpp verbs/loader.cpp)
list(TRANSFORM engine PREPEND ${src}/engine/)
add_library(framecast_decoders STATIC ${protocol} ${src}/mcast/layout.cpp ${src}/mcast/sealing.cpp ${src}/mcast/wire.cpp
  ${src}/mcast/local/receiver.cpp
  ${src}/mcast/local/early_rows.cpp ${src}/mcast/local/view.cpp ${src}/mcast/udp/segment_stream.cpp
  ${src}/control/description.cpp ${src}/control/rules.cpp ${src}/files/npy.cpp
  ${src}/files/capture_reader.cpp ${src}/files/datagram_joiner.cpp ${src}/files/packets.cpp
  ${src}/files/assembly/assembler.cpp ${src}/files/assembly/numbered.cpp ${src}/files/assembly/spead.cpp ${src}/files/assembly/vdif.cpp
  ${src}/files/recording/foreign_topics.cpp ${src}/files/recording/mcap_reader.cpp ${src}/files/recording/recording_reader.cpp
  ${src}/files/recording/ros_messages.cpp
  ${src}/images/compression.cpp ${src}/images/elements.cpp ${src}/images/picture.cpp ${src}/images/raster.cpp ${src}/images/shrink.cpp
  ${src}/pipeline/channel/block_pool.cpp ${engine} entry.cpp)
set_source_files_properties(entry.cpp ${src}/engine/verbs/loader.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(framecast_decoders PUBLIC ${PROJECT_SOURCE_DIR}/include ${src} ..)
target_link_libraries(framecast_decoders PUBLIC fmt::fmt spdlog::spdlog PkgConfig::crypto PkgConfig::files PkgConfig::images PkgConfig::isal Threads::Threads)

foreach(name assembly capture channel npy packets picture receiver recording sealed segments sender shared wire)
  add_executable(fuzz-${name} ${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE framecast_decoders)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
