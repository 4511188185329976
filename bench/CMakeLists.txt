add_executable(framecast-bench-daemon daemon.cpp)
target_include_directories(framecast-bench-daemon PRIVATE ${PROJECT_SOURCE_DIR}/services)
target_link_libraries(framecast-bench-daemon PRIVATE framecast_sdk framecast_grpc framecast_test_support)

foreach(many gather senders subscribers)
  add_executable(framecast-bench-${many} ${many}.cpp)
  target_link_libraries(framecast-bench-${many} PRIVATE framecast_sdk framecast_grpc)
endforeach()

add_executable(framecast-bench-rdma rdma/main.cpp rdma/fast_wire.cpp)
target_link_libraries(framecast-bench-rdma PRIVATE framecast_standin framecast_trials)
target_link_options(framecast-bench-rdma PRIVATE LINKER:--wrap=rdma_leave_multicast)

if(FRAMECAST_HAS_CUDA)
  add_executable(framecast-bench-placement placement.cpp)
  target_link_libraries(framecast-bench-placement PRIVATE framecast_test_support)

  framecast_nvcc(${CMAKE_CURRENT_BINARY_DIR}/hop.o hop/kernels.cu -c -Xcompiler=-fPIC -I${PROJECT_SOURCE_DIR}/include)
  add_executable(framecast-bench-hop hop/chain.cpp hop/floors.cpp hop/main.cpp hop/ways.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/hop.o)
  target_include_directories(framecast-bench-hop PRIVATE . ${PROJECT_SOURCE_DIR}/services)
  target_link_libraries(framecast-bench-hop PRIVATE framecast_sdk framecast_grpc framecast_test_support)
endif()

# The comparisons need the peers' packages, which `./dev bench` installs.
pkg_check_modules(peers QUIET IMPORTED_TARGET CycloneDDS libzmq ompi-c)
if(NOT peers_FOUND)
  message(STATUS "Building without the comparisons")
  return()
endif()
find_program(FRAMECAST_IDLC idlc REQUIRED)
find_library(FRAMECAST_ICEORYX iceoryx_binding_c REQUIRED)
file(GLOB iceoryx_headers /usr/include/iceoryx/v*)
find_path(FRAMECAST_ICEORYX_INCLUDE iceoryx_binding_c/api.h HINTS ${iceoryx_headers} REQUIRED)

enable_language(C)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(OUTPUT ${generated}/sample.c ${generated}/sample.h WORKING_DIRECTORY ${generated}
  COMMAND ${FRAMECAST_IDLC} ${CMAKE_CURRENT_SOURCE_DIR}/ways/sample.idl DEPENDS ways/sample.idl VERBATIM)
set_source_files_properties(${generated}/sample.c PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(framecast-bench-ways ways/main.cpp ways/cyclone.cpp ways/host_flag.cpp ways/iceoryx.cpp ways/raw.cpp
  ways/raw_packed.cpp ways/raw_stripes.cpp ways/zeromq.cpp ${generated}/sample.c)
# Later versions deprecate the only call for batching that Debian 12's has.
set_source_files_properties(ways/cyclone.cpp PROPERTIES
  COMPILE_OPTIONS -Wno-deprecated-declarations SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(framecast-bench-ways SYSTEM PRIVATE ${generated} ${FRAMECAST_ICEORYX_INCLUDE})
target_link_libraries(framecast-bench-ways PRIVATE framecast_trials framecast_sdk framecast_test_support
  PkgConfig::peers ${FRAMECAST_ICEORYX})
if(FRAMECAST_HAS_CUDA)
  target_sources(framecast-bench-ways PRIVATE ways/gpu.cpp)
endif()

add_executable(framecast-bench-mpi mpi.cpp)
target_compile_definitions(framecast-bench-mpi PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(framecast-bench-mpi PRIVATE framecast_trials PkgConfig::peers)
