kvlab_library(kvlab_common
  SOURCES attachments.cc bits.cc checks.cc figures.cc grids.cc hash.cc job_plan.cc layers.cc
    match_bits.cc npy.cc quantizer_checks.cc scripts.cc spelling.cc warnings.cc
  PUBLIC fmt::fmt-header-only
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)

kvlab_library(kvlab_files
  SOURCES files.cc
  PUBLIC kvlab_common)

add_subdirectory(fetch)
add_subdirectory(wire)
