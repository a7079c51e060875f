kvlab_test(job_loop_test SOURCES job_loop_test.cc memory_limit_test.cc
  LIBRARIES kvlab_worker_loop kvlab_rpc_server kvlab_wire kvlab_files)
