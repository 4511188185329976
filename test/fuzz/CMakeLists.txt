# Only the `fuzz` preset links these, with clang's libFuzzer. It compiles no more of the product than they use.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB protocol CONFIGURE_DEPENDS ${src}/mcast/delivery/*.cpp ${src}/mcast/protocol/*.cpp)
add_library(framecast_decoders STATIC ${protocol} ${src}/mcast/wire.cpp ${src}/mcast/local/inlet.cpp
  ${src}/mcast/local/view.cpp ${src}/control/description.cpp ${src}/control/rules.cpp ${src}/pipeline/files/npy.cpp
  ${src}/pipeline/files/capture_reader.cpp ${src}/pipeline/files/datagram_joiner.cpp ${src}/pipeline/files/packets.cpp
  ${src}/pipeline/recording/foreign_topics.cpp ${src}/pipeline/recording/mcap_reader.cpp ${src}/pipeline/recording/recording_reader.cpp
  ${src}/engine/cuda/without_cuda.cpp ${src}/engine/fork.cpp ${src}/engine/host_device.cpp ${src}/engine/poller.cpp
  ${src}/engine/shared_memory.cpp ${src}/engine/net/address.cpp ${src}/engine/net/framed.cpp ${src}/engine/net/tcp.cpp
  ${src}/engine/net/unix.cpp ${src}/engine/text.cpp entry.cpp)
set_source_files_properties(entry.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(framecast_decoders PUBLIC ${PROJECT_SOURCE_DIR}/include ${src} ..)
target_link_libraries(framecast_decoders PUBLIC fmt::fmt PkgConfig::files Threads::Threads)

foreach(name capture channel npy packets receiver recording sender shared wire)
  add_executable(fuzz-${name} ${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE framecast_decoders)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
