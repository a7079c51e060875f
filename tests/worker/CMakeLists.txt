kvlab_test(job_loop_test SOURCES job_loop_test.cc memory_limit_test.cc
  LIBRARIES kvlab_worker_loop kvlab_rpc_server kvlab_wire kvlab_files)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME engine_hash
  COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/engine_hash_test.py")
set_tests_properties(engine_hash PROPERTIES LABELS unit ENVIRONMENT "CMAKE=${CMAKE_COMMAND}")
