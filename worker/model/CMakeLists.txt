kvlab_library(kvlab_model
  SOURCES
    arm_cache.cc attention_layer.cc cache_coder.cc decoder.cc delta_net_layer.cc head_basis.cc
    head_coder.cc key_grouper.cc layer_weights.cc memory_plan.cc normal_levels.cc output_head.cc
    pass_shape.cc pins.cc weight_loading.cc work.cc workspace.cc
  PUBLIC kvlab_backend)
