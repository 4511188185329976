find_package(Catch2 REQUIRED)
set(data "$ENV{FRAMECAST_DATA}")
if(NOT data)
  set(data ${PROJECT_SOURCE_DIR}/../shared/data)
endif()

add_library(framecast_test_support STATIC support/fixtures.cpp support/guarded.cpp support/guarded_gates.cpp
  support/worker.cpp support/workload.cpp)
set_source_files_properties(support/fixtures.cpp PROPERTIES
  COMPILE_DEFINITIONS FRAMECAST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_include_directories(framecast_test_support PUBLIC .)
target_link_libraries(framecast_test_support PUBLIC framecast_files)
if(FRAMECAST_HAS_CUDA)
  foreach(name kernels resident_kernels)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    framecast_nvcc(${object} support/${name}.cu -c -Xcompiler=-fPIC -I${PROJECT_SOURCE_DIR}/include)
    target_sources(framecast_test_support PRIVATE ${object})
  endforeach()
  target_sources(framecast_test_support PRIVATE support/cuda_worker.cpp)
  target_compile_definitions(framecast_test_support PUBLIC FRAMECAST_HAS_CUDA)
  target_link_libraries(framecast_test_support PUBLIC ${FRAMECAST_CUDART} ${CMAKE_DL_LIBS})
endif()

# The contract suite is linked twice: with the stand-in card, and with the real verbs.
set_source_files_properties(support/main.cpp sdk/allocation_test.cpp standin/rdmacm.cpp unit/letterbox_test.cpp
  unit/registry_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(framecast_contract OBJECT
  support/main.cpp contract/channel_test.cpp contract/every_delivery_test.cpp contract/live_test.cpp
  contract/lossy_test.cpp contract/required_test.cpp contract/worker_test.cpp)
target_link_libraries(framecast_contract PUBLIC framecast_test_support Catch2::Catch2)

# The stand-in's functions take the place of libibverbs' and librdmacm's.
add_library(framecast_standin OBJECT standin/dma.cpp standin/fabric.cpp standin/ibverbs.cpp standin/rdmacm.cpp)
target_link_libraries(framecast_standin PUBLIC framecast_test_support)

add_executable(framecast-tests
  sim/attachment.cpp sim/gather_test.cpp sim/order_test.cpp sim/packing_test.cpp sim/port.cpp sim/publisher.cpp sim/reader.cpp sim/repair_test.cpp
  sim/scenario.cpp sim/simulator.cpp sim/simulator_test.cpp sim/stripes_test.cpp sim/tree.cpp sim/tree_test.cpp
  sdk/delivery_test.cpp sdk/failure_test.cpp sdk/jam_test.cpp sdk/local_test.cpp sdk/copy_batcher_test.cpp
  sdk/many_publishers_test.cpp sdk/operations_test.cpp sdk/pipeline_test.cpp sdk/polling_test.cpp sdk/packing_test.cpp
  sdk/burst_test.cpp sdk/early_test.cpp sdk/gather_test.cpp sdk/pattern_test.cpp sdk/rc_read_test.cpp sdk/rdma_test.cpp
  sdk/recovery_test.cpp sdk/runs_test.cpp sdk/sealing_test.cpp sdk/stages_test.cpp sdk/stripes_test.cpp
  sdk/order_test.cpp sdk/slice_test.cpp
  unit/access_test.cpp unit/assembler_test.cpp unit/block_filler_test.cpp
  unit/matcher_test.cpp unit/burst_test.cpp unit/engine_test.cpp unit/files_test.cpp unit/format_test.cpp unit/framing_test.cpp
  unit/letterbox_test.cpp unit/loop_test.cpp unit/protocol_test.cpp unit/registry_test.cpp
  unit/sealing_test.cpp unit/segment_test.cpp unit/topology_test.cpp unit/tree_test.cpp unit/round_robin_test.cpp unit/wire_test.cpp)
target_link_libraries(framecast-tests PRIVATE framecast_contract framecast_standin)
if(FRAMECAST_HAS_CUDA)
  target_sources(framecast-tests PRIVATE sdk/cuda_test.cpp sdk/resident_test.cpp)
  add_library(framecast-test-profiler MODULE standin/profiler.cpp)
  target_include_directories(framecast-test-profiler SYSTEM PRIVATE ${FRAMECAST_CUDA_INCLUDE})
  set_target_properties(framecast-test-profiler PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
if(CMAKE_BUILD_TYPE STREQUAL Release)
  target_sources(framecast-tests PRIVATE sdk/allocation_test.cpp)
endif()

add_library(framecast_real_card OBJECT support/real_card.cpp)
target_link_libraries(framecast_real_card PUBLIC framecast_test_support)
target_link_options(framecast_real_card INTERFACE LINKER:--wrap=ibv_reg_mr_iova2,--wrap=ibv_query_device)

add_executable(framecast-test-peer peer/endless.cpp peer/hops.cpp peer/peer.cpp)
target_link_libraries(framecast-test-peer PRIVATE framecast_real_card framecast_sdk framecast_grpc)

add_executable(framecast-contract-tests)
target_link_libraries(framecast-contract-tests PRIVATE framecast_contract framecast_real_card)

function(framecast_test name filter)
  add_test(NAME ${name} COMMAND framecast-tests ${filter})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
    ENVIRONMENT "FRAMECAST_DATA=${data};${ARGN}")
endfunction()

framecast_test(units "~[sim]~[sdk]~[cuda]")
set(plain "[sdk]~[rdma]~[contract]~[sealing]~[stripes]~[gather]~[pattern]~[slices]~[order]~[large]~[data]")
framecast_test(sdk "${plain}~[recovery]~[early]")
framecast_test(sdk-recovery "${plain}[recovery]")
framecast_test(sdk-early "${plain}[early]~[recovery]")
framecast_test(sdk-stripes "[sdk][stripes]~[rdma]~[contract]~[sealing]~[large]~[data]")
framecast_test(sdk-combining "[sdk][gather],[sdk][pattern],[sdk][slices],[sdk][order]")
framecast_test(sdk-sealed "[sdk][sealing]")
framecast_test(sdk-rdma "[sdk][rdma]~[contract]~[large]~[data]")
framecast_test(contract "[sdk][contract]~[large]~[data]")
framecast_test(sdk-real-data "[data]" FRAMECAST_TEST_NEEDS=data)
if(CMAKE_BUILD_TYPE STREQUAL Release)
  framecast_test(simulator "[sim]" FRAMECAST_SEEDS=1000)
  framecast_test(sdk-large "[large]")
  framecast_test(sdk-gpu "[sdk]~[data],[cuda]~[fault]" FRAMECAST_TEST_MEMORY=gpu)
elseif(NOT CMAKE_CXX_FLAGS_DEBUG MATCHES sanitize=thread)  # The simulator has one thread.
  framecast_test(simulator "[seeds]" FRAMECAST_SEEDS=100)
endif()

add_executable(framecast-c-test c/calls.c)
target_link_libraries(framecast-c-test PRIVATE framecast::framecast)
set_target_properties(framecast-c-test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
