kvlab_library(kvlab_client_output
  SOURCES compare.cc data_tables.cc frozen.cc json.cc listings.cc phrases.cc results.cc study.cc
    table.cc
  PUBLIC kvlab_common
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
