kvlab_library(kvlab_worker_loop
  SOURCES loop
  PUBLIC kvlab_common
  PRIVATE kvlab_wire spdlog::spdlog Threads::Threads)

include("${PROJECT_SOURCE_DIR}/cmake/engine_hash.cmake")

# This leaves out the CUDA backend, so that tests can link the program with an emulated GPU.
kvlab_library(kvlab_worker_main OBJECT
  SOURCES . device
  PRIVATE
    kvlab_cpu_backend kvlab_engine kvlab_engine_hash kvlab_model_files kvlab_worker_loop
    CLI11::CLI11 spdlog::spdlog)
kvlab_engine_program(kvlab-worker kvlab_worker_main kvlab_cuda_backend)
# Link libgomp statically, so that SpinBriefly() in main.cc runs before libgomp reads its settings.
target_link_options(kvlab-worker PRIVATE
  LINKER:--as-needed LINKER:--whole-archive,-l:libgomp.a,--no-whole-archive)
