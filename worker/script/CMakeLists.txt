kvlab_library(kvlab_script
  SOURCES python_process.cc script_host.cc
  PUBLIC kvlab_common
  PRIVATE nlohmann_json::nlohmann_json)
kvlab_embed(kvlab_script driver.inc look_ahead.py driver.py)
