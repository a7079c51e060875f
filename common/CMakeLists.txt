kvlab_library(kvlab_common
  SOURCES bits.cc checks.cc figures.cc grids.cc job_plan.cc layers.cc match_bits.cc npy.cc
    quantizer_checks.cc scripts.cc spelling.cc
  PUBLIC fmt::fmt-header-only)

kvlab_library(kvlab_files
  SOURCES files.cc hash.cc
  PUBLIC kvlab_common
  PRIVATE OpenSSL::Crypto)

add_subdirectory(fetch)
add_subdirectory(wire)
