kvlab_library(kvlab_verdict
  SOURCES added_arms.cc bars.cc context_results.cc doubts.cc judge.cc
  PUBLIC kvlab_common)
