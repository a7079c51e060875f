# Passes and scoring, on whatever backend and weights it is handed.
kvlab_library(kvlab_eval
  SOURCES job_monitor.cc scoring.cc span_runner.cc
  PUBLIC kvlab_model)

# The executor: finds models and opens a device.
kvlab_library(kvlab_engine
  SOURCES engine.cc prepare.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_checkpoint kvlab_cpu_backend kvlab_eval kvlab_files kvlab_model_files kvlab_tokenizer)
