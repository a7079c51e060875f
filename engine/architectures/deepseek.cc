// The families that have DeepSeek-V3's latent attention and its router.

#include <cmath>

#include "common/base/error.h"
#include "engine/architectures/config_reader.h"

namespace kvlab {
namespace {

// Reads a flag that is true if it is absent. As in transformers, a null makes it false.
bool TrueUnlessWritten(const JsonField& flag) { return flag.Flag(!flag.written()); }

AttentionSpec ReadLatentAttention(ConfigReader& config, int usual_heads, const LatentSpec& usual) {
  const JsonField query_rank = config["q_lora_rank"];
  const LatentSpec latent{
      .rank = config.Size("kv_lora_rank", kMaxHeadDim / 2, 512),
      .query_rank = static_cast<int>(
          query_rank.Integer(1, kMaxWidth, query_rank.written() ? 0 : usual.query_rank)),
      .rope_dim = config.Size("qk_rope_head_dim", kMaxHeadDim / 2, 64),
      .plain_dim = config.Size("qk_nope_head_dim", kMaxHeadDim, usual.plain_dim),
      .value_dim = config.Size("v_head_dim", kMaxHeadDim, usual.value_dim),
      .interleaved = TrueUnlessWritten(config["rope_interleave"])};
  const int heads = config.Size("num_attention_heads", kMaxHeads, usual_heads);
  const int key_dim = latent.plain_dim + latent.rope_dim;
  for (const auto& [key, implied] : {std::pair("num_key_value_heads", heads),
                                     {"head_dim", latent.rope_dim},
                                     {"qk_head_dim", key_dim}}) {
    if (config.Size(key, kMaxWidth, implied) != implied)
      config[key].Reject(fmt::format("the other sizes of latent attention imply {}", implied));
  }
  AttentionSpec spec{
      .heads = heads, .kv_heads = 1, .head_dim = latent.rope_dim + latent.rank, .latent = latent};
  spec.rope = config.Rope(latent.rope_dim, {.parameters = config.RopeParameters(), .theta = 1e4});
  spec.qkv_bias = spec.output_bias = config["attention_bias"].Flag(false);
  // The model divides attention logits by sqrt(key_dim), but the kernels divide them by
  // sqrt(head_dim). The square root here makes up the difference.
  spec.query_scale = static_cast<float>(config.all_dim_gain * config.all_dim_gain *
                                        std::sqrt(static_cast<double>(spec.head_dim) / key_dim));
  return spec;
}

ExpertsSpec ReadSigmoidExperts(ConfigReader& config, ExpertsSpec usual,
                               const SigmoidRouting& usual_routing) {
  for (const auto& [key, only] :
       {std::pair("scoring_func", "sigmoid"), {"topk_method", "noaux_tc"}}) {
    if (config[key].Text(only) != only)
      config[key].Reject(fmt::format("only {} is supported, which transformers always uses", only));
  }
  if (config.Size("moe_layer_freq", kMaxLayers, 1) != 1)
    config["moe_layer_freq"].Reject("only 1 is supported, which transformers always uses");
  usual.count = config.Size("n_routed_experts", kMaxExperts, usual.count);
  ExpertsSpec spec = config.Experts(usual);
  spec.shared_width = spec.width * static_cast<int>(config["n_shared_experts"].Integer(
                                       0, kMaxWidth / spec.width, 1));
  spec.shared_module = "mlp.shared_experts";
  spec.shared_gate = false;
  const SigmoidRouting routing{
      .groups = config.Size("n_group", kMaxExperts, usual_routing.groups),
      .chosen_groups = config.Size("topk_group", kMaxExperts, usual_routing.chosen_groups),
      .normalizes = TrueUnlessWritten(config["norm_topk_prob"]),
      .factor =
          static_cast<float>(config["routed_scaling_factor"].Number(0, 1e6, usual_routing.factor))};
  const int size = spec.count / routing.groups;
  if (spec.count % routing.groups != 0 || size < 2) {
    Refuse(
        "config.json: n_group is {}, but {} experts do not form that many equal groups of two or "
        "more",
        routing.groups, spec.count);
  }
  if (routing.chosen_groups > routing.groups || routing.chosen_groups * size < spec.chosen) {
    Refuse(
        "config.json: topk_group is {}, but there are {} groups of {} experts, and each token "
        "needs {} experts",
        routing.chosen_groups, routing.groups, size, spec.chosen);
  }
  spec.sigmoid = routing;
  return spec;
}

// Adds a layer for each entry of `sparse`, which says whether the layer has experts.
void AddLatentLayers(ConfigReader& config, const AttentionSpec& attention,
                     const ExpertsSpec& experts, const std::vector<bool>& sparse) {
  config.Harmless("auto_map aux_loss_alpha seq_aux ep_size num_mtp_layers");
  config.model.prediction_layers =
      static_cast<int>(config["num_nextn_predict_layers"].Integer(0, kMaxLayers, 1));
  const LayerSpec dense{attention, config.Mlp()};
  for (const bool has_experts : sparse)
    config.model.layers.push_back(has_experts ? LayerSpec{attention, {}, experts} : dense);
}

std::vector<bool> SparseFrom(const ConfigReader& config, int64_t first) {
  std::vector<bool> sparse(config.LayerCount());
  for (int64_t layer = first; layer < std::ssize(sparse); ++layer) sparse[layer] = true;
  return sparse;
}

}  // namespace

void ReadDeepseekV3(ConfigReader& config) {
  config.Begin({.vocab = 129280,
                .hidden = 7168,
                .intermediate = 18432,
                .layers = 61,
                .max_positions = 4096});
  const AttentionSpec attention =
      ReadLatentAttention(config, 128, {.query_rank = 1536, .plain_dim = 128, .value_dim = 128});
  const ExpertsSpec experts = ReadSigmoidExperts(config, {.count = 256, .chosen = 8, .width = 2048},
                                                 {.groups = 8, .chosen_groups = 4, .factor = 2.5F});
  AddLatentLayers(config, attention, experts,
                  SparseFrom(config, config["first_k_dense_replace"].Integer(0, kMaxLayers, 3)));
}

void ReadGlm4MoeLite(ConfigReader& config) {
  config.Begin({.vocab = 154880,
                .hidden = 2048,
                .intermediate = 10240,
                .layers = 47,
                .max_positions = 202752,
                .epsilon = 1e-5});
  const AttentionSpec attention =
      ReadLatentAttention(config, 20, {.query_rank = 768, .plain_dim = 192, .value_dim = 256});
  const ExpertsSpec experts =
      ReadSigmoidExperts(config, {.count = 64, .chosen = 4, .width = 1536}, {.factor = 1.8F});
  std::vector<bool> sparse;
  const JsonField types = config["mlp_layer_types"];
  for (const JsonField& type : types.Items()) {
    if (type.Text() != "dense" && type.Text() != "sparse") type.Reject("expected dense or sparse");
    sparse.push_back(type.Text() == "sparse");
  }
  if (!types.given()) sparse = SparseFrom(config, 1);
  if (std::ssize(sparse) != config.LayerCount()) types.Reject("expected one type for each layer");
  const JsonField first = config["first_k_dense_replace"];
  if (first.given() && sparse != SparseFrom(config, first.Integer(0, kMaxLayers)))
    first.Reject("transformers goes by mlp_layer_types instead, so make that key agree with it");
  AddLatentLayers(config, attention, experts, sparse);
}

}  // namespace kvlab
