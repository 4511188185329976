add_executable(framecast-bench-udp udp.cpp)
target_include_directories(framecast-bench-udp PRIVATE ${PROJECT_SOURCE_DIR}/services)
target_link_libraries(framecast-bench-udp PRIVATE framecast_sdk framecast_grpc framecast_test_support)

if(FRAMECAST_HAS_CUDA)
  add_executable(framecast-bench-placement placement.cpp)
  target_link_libraries(framecast-bench-placement PRIVATE framecast_test_support)
endif()
