# KVLAB_SANITIZE instruments only the targets that are declared after this file is included. That
# leaves out Protobuf's generated code, which must match the uninstrumented system library.
# The sanitizer presets skip tests that use gRPC. Debian's gRPC is not instrumented, so its locks go
# unseen and false races are reported. Code that includes gRPC would also have to define
# GRPC_ASAN_SUPPRESSED or GRPC_TSAN_SUPPRESSED, so that its structs match those in the library.
set(KVLAB_SANITIZE "" CACHE STRING "What -fsanitize= is given, such as address,undefined or thread")
if(KVLAB_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${KVLAB_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options("-fsanitize=${KVLAB_SANITIZE}")
endif()
