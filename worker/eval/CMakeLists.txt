# Passes, fitting, probes and scoring, on whatever backend and weights it is handed.
kvlab_library(kvlab_eval
  SOURCES
    calibration.cc capacity.cc clustering.cc co_attention.cc dump_writer.cc fitter.cc
    job_monitor.cc job_scripts.cc level_fitter.cc output_basis.cc positions.cc probes.cc scoring.cc
    span_runner.cc tables.cc trial_copy.cc
  PUBLIC kvlab_model kvlab_script
  PRIVATE Eigen3::Eigen)
set_source_files_properties(clustering.cc PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;$<$<CONFIG:Release>:-O3;-fno-trapping-math>")

# The executor. A program that links it also links a CUDA backend: real, stub or shim.
kvlab_library(kvlab_engine
  SOURCES device.cc engine.cc prepare.cc
  PUBLIC kvlab_backend
  PRIVATE kvlab_checkpoint kvlab_eval kvlab_files kvlab_self_check kvlab_tokenizer)

kvlab_library(kvlab_hub_models
  SOURCES hub_models.cc
  PUBLIC kvlab_backend
  PRIVATE kvlab_model_files)
