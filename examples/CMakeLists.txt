add_executable(framecast-hello hello.cpp)
target_link_libraries(framecast-hello PRIVATE framecast::framecast)
