kvlab_library(kvlab_client_output
  SOURCES compare.cc data_tables.cc frozen.cc json.cc listings.cc phrases.cc results.cc study.cc
    stats_tables.cc table.cc token_tables.cc
  PUBLIC kvlab_client_stats kvlab_common
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
