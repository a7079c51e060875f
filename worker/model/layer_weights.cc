#include "worker/model/layer_weights.h"

#include <cmath>

namespace kvlab {
namespace {

float NormOffset(const ModelConfig& config) { return config.norm_adds_one ? 1 : 0; }

// Takes room for a layer's tensors and notes each one as a part to load.
class PartLister {
 public:
  struct Outputs {
    const char* module;
    int64_t count;
  };

  PartLister(Arena& arena, const ModelConfig& config, Type type, int layer, LayerWeights& weights)
      : arena_(arena),
        config_(config),
        type_(type),
        prefix_(fmt::format("layers.{}.", layer)),
        weights_(weights) {}

  Linear Stack(const std::vector<Outputs>& modules, int64_t inputs, bool biased) {
    int64_t outputs = 0;
    for (const Outputs& module : modules) outputs += module.count;
    const Matrix weight = arena_.TakeMatrix(type_, outputs, inputs);
    float* const bias = biased ? arena_.Take<float>(outputs) : nullptr;
    int64_t row = 0;
    for (const auto& [module, count] : modules) {
      weights_.matrices.push_back({prefix_ + module + ".weight", weight.Rows(row, count)});
      if (biased) {
        float* const target = bias == nullptr ? nullptr : bias + row;
        weights_.vectors.push_back({prefix_ + module + ".bias", count, 1, 0, target});
      }
      row += count;
    }
    return {weight, bias};
  }

  const float* Tensor(const char* name, int64_t rows, int64_t cols = 1) {
    return Add({prefix_ + name, rows, cols});
  }
  const float* Norm(const char* name, int64_t size) {
    return Add({prefix_ + name, size, 1, NormOffset(config_)});
  }
  const float* Constant(float value, int64_t size) { return Add({"", size, 1, value}); }

 private:
  const float* Add(VectorPart part) {
    part.target = arena_.Take<float>(part.rows * part.cols);
    return weights_.vectors.emplace_back(std::move(part)).target;
  }

  Arena& arena_;
  const ModelConfig& config_;
  Type type_;
  std::string prefix_;
  LayerWeights& weights_;
};

AttentionWeights ListAttention(PartLister& parts, const ModelConfig& config) {
  const int64_t query_width = int64_t{config.heads} * config.head_dim;
  const int64_t key_width = int64_t{config.kv_heads} * config.head_dim;
  AttentionWeights weights;
  weights.query = parts.Stack({{"self_attn.q_proj", query_width * (config.attention_gate ? 2 : 1)}},
                              config.hidden, config.qkv_bias);
  weights.key_value =
      parts.Stack({{"self_attn.k_proj", key_width}, {"self_attn.v_proj", key_width}}, config.hidden,
                  config.qkv_bias);
  weights.output =
      parts.Stack({{"self_attn.o_proj", config.hidden}}, query_width, config.output_bias);
  if (config.qk_norm) {
    weights.query_norm = parts.Norm("self_attn.q_norm.weight", config.head_dim);
    weights.key_norm = parts.Norm("self_attn.k_norm.weight", config.head_dim);
  }
  return weights;
}

DeltaNetWeights ListDeltaNet(PartLister& parts, const ModelConfig& config) {
  const DeltaNetConfig& net = config.delta_net;
  const int64_t value_width = ValueWidth(net);
  const int64_t channels = ConvChannels(net);
  const auto key_dim = static_cast<float>(net.key_dim);
  return {.mixed = parts.Stack({{"linear_attn.in_proj_qkv", channels}}, config.hidden, false),
          .gates = parts.Stack({{"linear_attn.in_proj_z", value_width},
                                {"linear_attn.in_proj_a", net.value_heads},
                                {"linear_attn.in_proj_b", net.value_heads}},
                               config.hidden, false),
          .output = parts.Stack({{"linear_attn.out_proj", config.hidden}}, value_width, false),
          .conv = parts.Tensor("linear_attn.conv1d.weight", channels, net.conv_taps),
          .a_log = parts.Tensor("linear_attn.A_log", net.value_heads),
          .dt_bias = parts.Tensor("linear_attn.dt_bias", net.value_heads),
          .query_scale = parts.Constant(1 / key_dim, net.key_dim),
          .key_scale = parts.Constant(1 / std::sqrt(key_dim), net.key_dim),
          .output_norm = parts.Tensor("linear_attn.norm.weight", net.value_dim)};
}

}  // namespace

LayerWeights::LayerWeights(Arena& arena, const ModelConfig& config, Type type, int layer) {
  PartLister parts(arena, config, type, layer, *this);
  mixer_norm = parts.Norm("input_layernorm.weight", config.hidden);
  if (config.layers[layer] == Mixer::kAttention) {
    attention = ListAttention(parts, config);
  } else {
    delta_net = ListDeltaNet(parts, config);
  }
  mlp_norm = parts.Norm("post_attention_layernorm.weight", config.hidden);
  gate_up =
      parts.Stack({{"mlp.gate_proj", config.intermediate}, {"mlp.up_proj", config.intermediate}},
                  config.hidden, config.mlp_bias);
  down = parts.Stack({{"mlp.down_proj", config.hidden}}, config.intermediate, config.mlp_bias);
}

VectorPart FinalNormPart(Arena& arena, const ModelConfig& config) {
  return {"norm.weight", config.hidden, 1, NormOffset(config), arena.Take<float>(config.hidden)};
}

}  // namespace kvlab
