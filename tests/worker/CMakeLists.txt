kvlab_test(job_loop_test SOURCES job_loop_test.cc memory_limit_test.cc
  LIBRARIES kvlab_worker_loop kvlab_rpc_server kvlab_wire kvlab_common)

add_test(NAME engine_hash COMMAND "${PROJECT_SOURCE_DIR}/tests/with-python" unittest
  "${CMAKE_CURRENT_SOURCE_DIR}/engine_hash_test.py")
set_tests_properties(engine_hash PROPERTIES
  LABELS unit SKIP_RETURN_CODE 77 ENVIRONMENT "CMAKE=${CMAKE_COMMAND}")
