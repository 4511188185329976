add_library(framecast_cli INTERFACE)
target_include_directories(framecast_cli INTERFACE .)
target_compile_definitions(framecast_cli INTERFACE FRAMECAST_VERSION="${PROJECT_VERSION}")
target_link_libraries(framecast_cli INTERFACE CLI11::CLI11 framecast_grpc)

add_executable(framecastd framecastd.cpp daemon/check.cpp daemon/config_file.cpp daemon/metrics.cpp daemon/settings.cpp)
target_link_libraries(framecastd PRIVATE framecast_cli framecast_cluster PkgConfig::daemon civetweb-cpp civetweb)

add_executable(framecast framecast.cpp cli/demo.cpp cli/progress.cpp cli/pub.cpp cli/publishing.cpp
  cli/record.cpp cli/relay.cpp cli/replay.cpp cli/report.cpp cli/signals.cpp cli/sub.cpp cli/top.cpp
  doctor/doctor.cpp doctor/gpus.cpp doctor/host.cpp doctor/network.cpp doctor/peer.cpp doctor/serve.cpp)
target_link_libraries(framecast PRIVATE framecast_cli framecast_sdk framecast_files ${CMAKE_DL_LIBS})
