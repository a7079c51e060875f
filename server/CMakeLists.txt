add_subdirectory(access)
add_subdirectory(store)
add_subdirectory(verdict)

kvlab_library(kvlab_coordinator
  SOURCES coordinator.cc coordinator_clients.cc coordinator_data.cc coordinator_tokens.cc
    coordinator_workers.cc dump_relay.cc frozen_cache.cc group_commit.cc limits.cc
    outcome_checks.cc pace.cc placement.cc reuse_key.cc roster.cc scheduler.cc
  PUBLIC kvlab_store
  PRIVATE kvlab_convert kvlab_verdict kvlab_files spdlog::spdlog)
set_source_files_properties(coordinator_clients.cc PROPERTIES
  COMPILE_DEFINITIONS KVLAB_VERSION="${PROJECT_VERSION}")

kvlab_library(kvlab_rpc_server
  SOURCES rpc_server.cc
  PUBLIC kvlab_access kvlab_coordinator
  PRIVATE kvlab_wire gRPC::grpc++_reflection)

add_executable(kvlab-server main.cc)
target_link_libraries(kvlab-server PRIVATE kvlab_rpc_server kvlab_files CLI11::CLI11 spdlog::spdlog)
target_compile_definitions(kvlab-server PRIVATE KVLAB_VERSION="${PROJECT_VERSION}")
