add_library(framecast_cli INTERFACE)
target_include_directories(framecast_cli INTERFACE .)
target_compile_definitions(framecast_cli INTERFACE FRAMECAST_VERSION="${PROJECT_VERSION}")
target_link_libraries(framecast_cli INTERFACE CLI11::CLI11 framecast_grpc)

add_executable(framecastd framecastd.cpp daemon/check.cpp daemon/config_file.cpp daemon/metrics.cpp daemon/reloader.cpp daemon/settings.cpp)
target_link_libraries(framecastd PRIVATE framecast_cli framecast_cluster PkgConfig::daemon PkgConfig::toml civetweb-cpp civetweb)

# What `framecast bench` shares with the comparisons in bench/.
add_library(framecast_trials STATIC bench/follow.cpp bench/lead.cpp bench/line.cpp bench/payloads.cpp bench/sdk_kit.cpp)
target_include_directories(framecast_trials PUBLIC .)
target_link_libraries(framecast_trials PUBLIC framecast_pipeline nlohmann_json::nlohmann_json)

add_executable(framecast framecast.cpp bench/command.cpp cli/assemble.cpp cli/replayed_stream.cpp cli/demo.cpp cli/gather.cpp
  cli/info.cpp cli/listing.cpp cli/mps.cpp cli/parser_streams.cpp cli/parser_tools.cpp
  cli/process.cpp cli/progress.cpp cli/pub.cpp
  cli/publishing.cpp cli/record.cpp cli/relay.cpp cli/replay.cpp cli/report.cpp cli/signals.cpp cli/sub.cpp
  cli/synchronize.cpp cli/top.cpp doctor/doctor.cpp doctor/gpus.cpp doctor/host.cpp doctor/network.cpp doctor/peer.cpp doctor/secrecy.cpp doctor/serve.cpp
  doctor/small_frames.cpp doctor/trees.cpp qualify/command.cpp qualify/direction.cpp qualify/job.cpp qualify/summary.cpp
  view/command.cpp view/page.cpp view/preview.cpp view/watcher.cpp)
file(GLOB page CONFIGURE_DEPENDS view/page/*)
framecast_embed(view/page.cpp FRAMECAST_PAGE="${CMAKE_CURRENT_SOURCE_DIR}/view/page/" ${page})
target_link_libraries(framecast PRIVATE framecast_cli framecast_sdk framecast_files framecast_trials PkgConfig::web ${CMAKE_DL_LIBS})
