# Finds nvcc. The library uses it only to make a fat binary, which the driver loads at run time, so CMake's
# own CUDA language is not needed and a toolkit from Python packages will do.
set(FRAMECAST_HAS_CUDA OFF)
if(FRAMECAST_CUDA)
  find_program(FRAMECAST_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  # Failing the host's own, which suits its driver: the one that pip has fetched for the build.
  find_program(FRAMECAST_NVCC nvcc PATH_SUFFIXES nvidia/cu13/bin)
endif()
if(NOT FRAMECAST_CUDA OR NOT FRAMECAST_NVCC)
  message(STATUS "Building without CUDA")
  return()
endif()

execute_process(COMMAND ${FRAMECAST_NVCC} --version OUTPUT_VARIABLE nvcc_banner)
if(NOT nvcc_banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
  message(WARNING "Building without CUDA: ${FRAMECAST_NVCC} is not version 12 or later")
  return()
endif()

file(REAL_PATH ${FRAMECAST_NVCC} nvcc)
cmake_path(GET nvcc PARENT_PATH cuda_bin)
find_path(FRAMECAST_CUDA_INCLUDE cuda.h HINTS ${cuda_bin}/../include REQUIRED)
find_library(FRAMECAST_CUDART libcudart_static.a HINTS ${cuda_bin}/../lib64 ${cuda_bin}/../lib REQUIRED)
set(FRAMECAST_HAS_CUDA ON)
message(STATUS "Building with CUDA: ${nvcc}")

# Compiles `source` to `output`, with machine code for Turing to Hopper. Its PTX is for the oldest of
# those, so that it also serves a GPU between them that runs no other's code, such as a Jetson Orin.
function(framecast_nvcc output source)
  set(architectures -gencode=arch=compute_75,code=compute_75)
  foreach(sm 75 80 90)
    list(APPEND architectures -gencode=arch=compute_${sm},code=sm_${sm})
  endforeach()
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${FRAMECAST_NVCC} ${ARGN} -std=c++20 -O2 -lineinfo ${architectures}
            $<$<BOOL:${CMAKE_COMPILE_WARNING_AS_ERROR}>:-Werror=all-warnings>
            -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/test
            -MD -MF ${output}.d -o ${output} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source}
    DEPFILE ${output}.d
    COMMAND_EXPAND_LISTS
    VERBATIM)
endfunction()
