add_subdirectory(checkpoint)
add_subdirectory(quant)
add_subdirectory(backend)
add_subdirectory(model)
add_subdirectory(script)
add_subdirectory(eval)

kvlab_library(kvlab_worker_loop
  SOURCES dump_sender.cc heartbeat.cc job_loop.cc model_roots.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_wire spdlog::spdlog Threads::Threads)

include("${PROJECT_SOURCE_DIR}/cmake/engine_hash.cmake")

# All of the program but a CUDA backend, so that tests can link it with the shim's.
kvlab_library(kvlab_worker_main OBJECT
  SOURCES card_lock.cc device_choice.cc main.cc stop_signals.cc
  PRIVATE
    kvlab_cpu_backend kvlab_engine kvlab_engine_hash kvlab_files kvlab_hub_models kvlab_worker_loop
    CLI11::CLI11 spdlog::spdlog)
target_compile_definitions(kvlab_worker_main PRIVATE KVLAB_VERSION="${PROJECT_VERSION}")
kvlab_engine_program(kvlab-worker kvlab_worker_main kvlab_cuda_backend)
# For SpinBriefly() in main.cc. The archive comes first, so its shared twin is dropped from the link.
target_link_options(kvlab-worker PRIVATE
  LINKER:--as-needed LINKER:--whole-archive,-l:libgomp.a,--no-whole-archive)
