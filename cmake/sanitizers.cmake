# KVLAB_SANITIZE instruments the targets that are declared after this file is read. Protobuf's
# generated code comes before it, and is left as plain as the system library that it calls.
# docs/queue.md says why the presets run only the tests that need no gRPC.
set(KVLAB_SANITIZE "" CACHE STRING "What -fsanitize= is given, such as address,undefined or thread")
if(KVLAB_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${KVLAB_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options("-fsanitize=${KVLAB_SANITIZE}")
endif()
