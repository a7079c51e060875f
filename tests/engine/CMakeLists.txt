kvlab_test(engine_test
  SOURCES cpu_backend_test.cc keep_test.cc layer_rules_test.cc lloyd_max_test.cc
    machine_test.cc memory_plan_test.cc quant_test.cc span_runner_test.cc
  LIBRARIES
    hwy::hwy kvlab_checkpoint kvlab_client_experiment kvlab_cpu_backend kvlab_eval kvlab_files kvlab_reference_backend
    kvlab_engine kvlab_fetch kvlab_hub_models kvlab_random_model kvlab_self_check kvlab_tokenizer)
