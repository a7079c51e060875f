kvlab_test(script_test SOURCES script_host_test.cc LIBRARIES kvlab_files kvlab_script)
