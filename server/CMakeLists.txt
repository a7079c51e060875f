kvlab_library(kvlab_coordinator
  SOURCES store scheduling verdict coordinator
  PUBLIC kvlab_common
  PRIVATE kvlab_convert spdlog::spdlog SQLiteCpp)
file(GLOB migrations CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/migrations/[0-9][0-9][0-9]_*.sql")
kvlab_embed(kvlab_coordinator migrations.inc ${migrations})

kvlab_library(kvlab_rpc_server
  SOURCES access rpc
  PUBLIC kvlab_coordinator
  PRIVATE kvlab_wire gRPC::grpc++_reflection OpenSSL::Crypto)

add_executable(kvlab-server main.cc)
target_link_libraries(kvlab-server PRIVATE kvlab_rpc_server CLI11::CLI11 spdlog::spdlog)
