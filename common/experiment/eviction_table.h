#pragma once

// The table of eviction methods. A row has the method's name in experiment files, the function in
// engine/cache/eviction/ that sets up its scoring of tokens, and its flags in EvictionMethod.
#define KVLAB_EVICTION_METHODS(ROW)                                                           \
  ROW("streaming_llm", StreamingLlmScorer, .sinks = true, .consecutive = true, .rolls = true) \
  ROW("knorm", KeyNormScorer, .rolls = true)                                                  \
  ROW("keydiff", KeyDiffScorer, .rolls = true)                                                \
  ROW("tova", TovaScorer, .rolls = true)                                                      \
  ROW("snapkv", SnapKvScorer, .window = true, .rolls = true)                                  \
  ROW("pyramidkv", SnapKvScorer, .window = true, .pyramid = true)                             \
  ROW("expected_attention", ExpectedAttentionScorer, .sinks = true)
