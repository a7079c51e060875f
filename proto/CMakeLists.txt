set(protos experiment job report service)
list(TRANSFORM protos PREPEND "kvlab/v1/")
set(inputs)
set(outputs)
foreach(proto IN LISTS protos)
  list(APPEND inputs "${CMAKE_CURRENT_SOURCE_DIR}/${proto}.proto")
  list(APPEND outputs "${proto}.pb.cc" "${proto}.pb.h")
endforeach()
list(APPEND outputs kvlab/v1/service.grpc.pb.cc kvlab/v1/service.grpc.pb.h)
list(TRANSFORM outputs PREPEND "${CMAKE_CURRENT_BINARY_DIR}/")

add_custom_command(OUTPUT ${outputs}
  COMMAND protobuf::protoc "-I${CMAKE_CURRENT_SOURCE_DIR}" --cpp_out=. --grpc_out=.
    "--plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>" ${inputs}
  DEPENDS ${inputs}
  COMMENT "Generating the gRPC API"
  VERBATIM)

kvlab_library(kvlab_proto
  SOURCES ${outputs}
  PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(kvlab_proto SYSTEM PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(kvlab_proto PRIVATE -w)
