# Script quantizers need numpy and the API's example gRPC, which the first python3 may lack.
function(has_modules result python)
  execute_process(
    COMMAND "${python}" -c "import google.protobuf, grpc, numpy, sys; assert sys.version_info >= (3, 11)"
    RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(KVLAB_TEST_PYTHON python3 VALIDATOR has_modules DOC "A Python with those, for tests")

add_subdirectory(common)
add_subdirectory(fetch)
add_subdirectory(checkpoint)
add_subdirectory(script)
add_subdirectory(engine)
add_subdirectory(cuda)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(client)
add_subdirectory(process)
add_subdirectory(fuzz)
