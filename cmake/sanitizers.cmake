# KVLAB_SANITIZE instruments the targets that are declared after this file is read. Protobuf's
# generated code comes before it, and is left as plain as the system library that it calls.
# The presets run only tests that need no gRPC: Debian's gRPC and Abseil are not instrumented, so
# their locks go unseen and races are reported falsely. Code that includes gRPC would also need
# GRPC_ASAN_SUPPRESSED or GRPC_TSAN_SUPPRESSED, to keep the library's layout.
set(KVLAB_SANITIZE "" CACHE STRING "What -fsanitize= is given, such as address,undefined or thread")
if(KVLAB_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${KVLAB_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options("-fsanitize=${KVLAB_SANITIZE}")
endif()
