kvlab_test(fetch_test
  SOURCES fetch_test.cc
  LIBRARIES kvlab_fetch kvlab_common kvlab_model_files LibArchive::LibArchive Threads::Threads)
