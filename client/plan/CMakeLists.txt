# It counts with the engine's own code, and links no backend that computes.
kvlab_library(kvlab_client_plan
  SOURCES memory.cc plan.cc render.cc schedule.cc
  PUBLIC kvlab_client_output
  PRIVATE
    kvlab_checkpoint kvlab_eval kvlab_fetch kvlab_files kvlab_json_fields
    nlohmann_json::nlohmann_json)
