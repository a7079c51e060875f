add_subdirectory(checkpoint)
add_subdirectory(quant)
add_subdirectory(backend)
add_subdirectory(model)
add_subdirectory(eval)

kvlab_library(kvlab_worker_loop
  SOURCES heartbeat.cc job_loop.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_wire spdlog::spdlog Threads::Threads)

add_executable(kvlab-worker main.cc)
target_link_libraries(kvlab-worker
  PRIVATE kvlab_worker_loop kvlab_engine kvlab_files CLI11::CLI11 spdlog::spdlog)
target_compile_definitions(kvlab-worker PRIVATE KVLAB_VERSION="${PROJECT_VERSION}")
