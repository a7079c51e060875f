kvlab_library(kvlab_client_data
  SOURCES dump_draft.cc dump_files.cc staged_folder.cc table_files.cc
  PUBLIC kvlab_client_experiment
  PRIVATE kvlab_client_output nlohmann_json::nlohmann_json)
