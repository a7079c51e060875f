add_subdirectory(store)
add_subdirectory(verdict)

kvlab_library(kvlab_coordinator
  SOURCES coordinator.cc outcome_checks.cc pace.cc roster.cc scheduler.cc
  PUBLIC kvlab_store
  PRIVATE kvlab_verdict kvlab_files spdlog::spdlog)

kvlab_library(kvlab_rpc_server
  SOURCES rpc_server.cc
  PUBLIC kvlab_coordinator
  PRIVATE kvlab_wire)

add_executable(kvlab-server main.cc)
target_link_libraries(kvlab-server PRIVATE kvlab_rpc_server kvlab_files CLI11::CLI11 spdlog::spdlog)
target_compile_definitions(kvlab-server PRIVATE KVLAB_VERSION="${PROJECT_VERSION}")
