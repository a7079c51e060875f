kvlab_test(engine_test SOURCES .
  LIBRARIES
    hwy::hwy kvlab_cpu_backend kvlab_engine kvlab_fetch kvlab_model_files kvlab_random_model
    kvlab_reader kvlab_reference_backend kvlab_self_check)
