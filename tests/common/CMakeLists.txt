kvlab_test(common_test SOURCES . LIBRARIES kvlab_common)
