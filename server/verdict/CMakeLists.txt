kvlab_library(kvlab_verdict
  SOURCES bars.cc context_results.cc judge.cc
  PUBLIC kvlab_common)
