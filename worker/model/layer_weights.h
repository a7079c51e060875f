#pragma once

#include <string>
#include <vector>

#include "worker/checkpoint/config.h"
#include "worker/model/arena.h"

namespace kvlab {

// Layers that read the same input are stacked into one product.
struct Linear {
  Matrix weight;  // [outputs, inputs]
  const float* bias = nullptr;
};

struct AttentionWeights {
  Linear query;      // Each head's query, then its gate if it has one.
  Linear key_value;  // All keys, then all values.
  Linear output;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
};

inline int64_t ValueWidth(const DeltaNetConfig& net) {
  return int64_t{net.value_heads} * net.value_dim;
}

inline int64_t ConvChannels(const DeltaNetConfig& net) {
  return 2 * int64_t{net.key_heads} * net.key_dim + ValueWidth(net);
}

struct DeltaNetWeights {
  Linear mixed;  // All queries, all keys, all values: what the convolution reads.
  Linear gates;  // z, a, b.
  Linear output;
  const float* conv = nullptr;  // [taps, channels]
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  const float* query_scale = nullptr;  // Constants that turn RMSNorm into scaling to a length.
  const float* key_scale = nullptr;
  const float* output_norm = nullptr;
};

// A linear layer's tensor, and the rows that it is decoded into.
struct MatrixPart {
  std::string name;
  Matrix target;
};

// A small tensor, which the host turns into fp32 and transposes.
struct VectorPart {
  std::string name;  // Empty: all zeros.
  int64_t rows = 0;
  int64_t cols = 0;
  float offset = 0;  // Added to every value.
  float* target = nullptr;
};

// Where one layer's weights lie in an arena, and which tensors fill them.
struct LayerWeights {
  LayerWeights(Arena& arena, const ModelConfig& config, Type type, int layer);

  const float* mixer_norm = nullptr;
  AttentionWeights attention;  // One of these two is set.
  DeltaNetWeights delta_net;
  const float* mlp_norm = nullptr;
  Linear gate_up;
  Linear down;

  std::vector<MatrixPart> matrices;
  std::vector<VectorPart> vectors;
};

// The norm that follows the last layer.
VectorPart FinalNormPart(Arena& arena, const ModelConfig& config);

inline constexpr const char* kEmbeddingName = "embed_tokens.weight";

inline const char* OutputHeadName(const ModelConfig& config) {
  return config.tied_head ? kEmbeddingName : "lm_head.weight";
}

}  // namespace kvlab
