kvlab_test(common_test SOURCES accounting_test.cc checks_test.cc LIBRARIES kvlab_common)
