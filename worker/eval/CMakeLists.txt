# Passes and scoring, on whatever backend and weights it is handed.
kvlab_library(kvlab_eval
  SOURCES job_monitor.cc scoring.cc span_runner.cc
  PUBLIC kvlab_model)

# The executor. A program that links it also links a CUDA backend: real, stub or shim.
kvlab_library(kvlab_engine
  SOURCES device.cc engine.cc prepare.cc
  PUBLIC kvlab_backend
  PRIVATE kvlab_checkpoint kvlab_eval kvlab_files kvlab_self_check kvlab_tokenizer)

kvlab_library(kvlab_hub_models
  SOURCES hub_models.cc
  PUBLIC kvlab_backend
  PRIVATE kvlab_model_files)
