kvlab_test(wire_test SOURCES wire_test.cc
  LIBRARIES kvlab_rpc_server kvlab_common kvlab_wire SQLiteCpp)
kvlab_test(verdict_test SOURCES verdict_test.cc LIBRARIES kvlab_coordinator kvlab_common)
# coordinator_test must not link gRPC, which causes false reports under the sanitizers.
kvlab_test(coordinator_test
  SOURCES batch_test.cc coordinator_test.cc dump_relay_test.cc faults_test.cc queue_model_test.cc
    scripts_test.cc sharing_test.cc storage_test.cc upgrade_test.cc
  LIBRARIES kvlab_coordinator kvlab_convert kvlab_common SQLiteCpp)
kvlab_test(access_test SOURCES access_test.cc LIBRARIES kvlab_rpc_server kvlab_common kvlab_wire)
