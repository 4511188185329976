find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nanobind's split mode: the modules keep to the stable ABI, and its backend package has what depends on Python's version.
set(options NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN framecast STABLE_ABI_VERSION 3.11
  BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend)
nanobind_add_module(framecast_python ${options}
  binding/channel.cpp binding/gather.cpp binding/graph.cpp binding/loan.cpp binding/module.cpp binding/parts.cpp
  binding/publisher.cpp binding/subscriber.cpp binding/synchronizer.cpp binding/values.cpp binding/views.cpp binding/write_fault.cpp)
nanobind_add_module(framecast_python_files ${options} files/module.cpp binding/values.cpp)
set_target_properties(framecast_python_files PROPERTIES OUTPUT_NAME _files INSTALL_RPATH $ORIGIN UNITY_BUILD ON)
target_link_libraries(framecast_python_files PRIVATE framecast_files framecast::framecast)
target_link_options(framecast_python_files PRIVATE LINKER:--exclude-libs=ALL)
set_target_properties(framecast_python PROPERTIES OUTPUT_NAME _core UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(framecast_python PRIVATE FRAMECAST_VERSION="${PROJECT_VERSION}")
target_link_libraries(framecast_python PRIVATE framecast::framecast)
set_target_properties(framecast_python PROPERTIES INSTALL_RPATH $ORIGIN)

install(TARGETS framecast_python framecast_python_files framecast_shared
  LIBRARY DESTINATION framecast COMPONENT python EXCLUDE_FROM_ALL NAMELINK_SKIP)
install(TARGETS framecast-proxy DESTINATION framecast COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS framecast framecastd DESTINATION framecast/bin COMPONENT python EXCLUDE_FROM_ALL)
