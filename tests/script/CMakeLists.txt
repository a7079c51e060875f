kvlab_test(script_test SOURCES script_host_test.cc LIBRARIES kvlab_files kvlab_script)
target_compile_definitions(script_test PRIVATE KVLAB_TEST_PYTHON="${KVLAB_TEST_PYTHON}")
