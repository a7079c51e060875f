kvlab_test(script_test SOURCES script_host_test.cc LIBRARIES kvlab_common kvlab_eval)
