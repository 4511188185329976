# What `cmake --install` and the .deb hold. python/ says what the wheel does.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_custom_target(framecast_product DEPENDS framecast framecastd framecast-proxy framecast_gstreamer)

install(TARGETS framecast framecastd)
install(TARGETS framecast_shared EXPORT framecast INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS framecast-proxy DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(gstreamer_FOUND)
  # Under the prefix /usr, this is where GStreamer looks. The library lies one or two folders up.
  install(TARGETS framecast_gstreamer LIBRARY DESTINATION lib/${CMAKE_LIBRARY_ARCHITECTURE}/gstreamer-1.0)
endif()
install(DIRECTORY include/framecast TYPE INCLUDE)
install(DIRECTORY proto/framecast DESTINATION ${CMAKE_INSTALL_DATADIR}/framecast/proto)
install(DIRECTORY deploy docs examples TYPE DOC USE_SOURCE_PERMISSIONS
  PATTERN secrets EXCLUDE PATTERN __pycache__ EXCLUDE PATTERN CMakeLists.txt EXCLUDE)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

# Later releases keep the API, so any of them will do.
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/framecast)
install(EXPORT framecast NAMESPACE framecast:: FILE framecastConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(framecastConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/framecastConfigVersion.cmake DESTINATION ${cmake_folder})

# Its paths start at the file itself, as the prefix may be chosen at install time.
set(pkgconfig_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH headers_from_pkgconfig ${pkgconfig_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/framecast.pc.in framecast.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/framecast.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Framecast maintainers")
set(CPACK_PACKAGE_DESCRIPTION "The framecast and framecastd commands, and the C and C++ library with its headers, and the GStreamer plugin.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "librdmacm1, ibverbs-providers, libtiff6")
include(CPack)
