set(protos experiment job report service)
list(TRANSFORM protos PREPEND "kvlab/v1/")
set(inputs)
set(outputs)
foreach(proto IN LISTS protos)
  list(APPEND inputs "${CMAKE_CURRENT_SOURCE_DIR}/${proto}.proto")
  list(APPEND outputs "${proto}.pb.cc" "${proto}.pb.h")
endforeach()
set(stubs kvlab/v1/service.grpc.pb.cc kvlab/v1/service.grpc.pb.h)
list(TRANSFORM stubs PREPEND "${CMAKE_CURRENT_BINARY_DIR}/")
list(TRANSFORM outputs PREPEND "${CMAKE_CURRENT_BINARY_DIR}/")

add_custom_command(OUTPUT ${outputs} ${stubs}
  COMMAND protobuf::protoc "-I${CMAKE_CURRENT_SOURCE_DIR}" --cpp_out=. --grpc_out=.
    "--plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>" ${inputs}
  DEPENDS ${inputs}
  COMMENT "Generating the gRPC API"
  VERBATIM)

# The messages are a separate library from the gRPC stubs, so that they can be used without gRPC.
kvlab_library(kvlab_messages
  SOURCES ${outputs}
  PUBLIC protobuf::libprotobuf)
set_target_properties(kvlab_messages PROPERTIES UNITY_BUILD OFF)  # protoc's static names collide.
target_compile_options(kvlab_messages PRIVATE -w)
kvlab_library(kvlab_proto
  SOURCES ${stubs}
  PUBLIC kvlab_messages gRPC::grpc++)
target_include_directories(kvlab_messages SYSTEM PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(kvlab_proto PRIVATE -w)
