cmake_minimum_required(VERSION 3.25)
project(kvlab VERSION 0.1.0 LANGUAGES C CXX)

option(KVLAB_TESTS "Build the tests and benchmarks" ON)
option(KVLAB_WERROR "Treat compiler warnings as errors" OFF)
set(KVLAB_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO if a toolkit works")

include(cmake/toolchain.cmake)
include(cmake/cuda.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(client)
add_subdirectory(standalone)

if(KVLAB_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
