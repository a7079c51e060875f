kvlab_library(kvlab_client_stats OPTIMIZED
  SOURCES intervals.cc statistics.cc worst.cc
  PUBLIC kvlab_common)
