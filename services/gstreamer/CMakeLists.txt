# A plugin, so that nothing else needs GStreamer.
pkg_check_modules(gstreamer IMPORTED_TARGET gstreamer-base-1.0 gstreamer-video-1.0)
if(NOT gstreamer_FOUND)
  message(WARNING "The GStreamer plugin is not built; install libgstreamer-plugins-base1.0-dev for it")
  add_custom_target(framecast_gstreamer)
  return()
endif()

add_library(framecast_gstreamer MODULE caps.cpp plugin.cpp sink.cpp slot_pool.cpp source.cpp)
target_include_directories(framecast_gstreamer PRIVATE ..)
target_compile_definitions(framecast_gstreamer PRIVATE FRAMECAST_VERSION="${PROJECT_VERSION}")
target_link_libraries(framecast_gstreamer PRIVATE framecast::framecast framecast_images PkgConfig::gstreamer)
target_link_options(framecast_gstreamer PRIVATE LINKER:--exclude-libs=ALL,--no-undefined)
set_target_properties(framecast_gstreamer PROPERTIES OUTPUT_NAME gstframecast CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gstreamer-1.0 INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../..")
install(TARGETS framecast_gstreamer LIBRARY DESTINATION framecast/gstreamer-1.0 COMPONENT python EXCLUDE_FROM_ALL)
