kvlab_test(wire_test SOURCES wire_test.cc LIBRARIES kvlab_wire)
kvlab_test(verdict_test SOURCES verdict_test.cc LIBRARIES kvlab_verdict kvlab_files)
kvlab_test(coordinator_test SOURCES coordinator_test.cc
  LIBRARIES kvlab_rpc_server kvlab_files kvlab_wire SQLiteCpp)
