#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "common/base/json_fields.h"
#include "engine/architectures/config.h"

namespace kvlab {

// These limits exceed any published model's sizes, and keep a projection's width within an int.
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxHeads = 1 << 10;
inline constexpr int kMaxHeadDim = 1 << 12;
inline constexpr int kMaxLayers = 1 << 10;
inline constexpr int64_t kMaxPositions = int64_t{1} << 40;
inline constexpr int kMaxExperts = 1 << 12;

inline constexpr const char* kFull = "full_attention";
inline constexpr const char* kSliding = "sliding_attention";

// transformers' defaults for the keys that config.json omits. If `kv_heads` or `head_dim` is 0
// here, its default is derived from other keys.
struct ConfigDefaults {
  int vocab = 0;
  int hidden = 4096;
  int intermediate = 0;
  int layers = 32;
  int heads = 32;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  double rotary_share = 0;  // The default partial_rotary_factor, or 0 if whole heads always rotate.
  double theta = 1e4;
  std::string_view rope = "{}";  // The default `rope_parameters`, as JSON.
  // Set only for Phi-3: its default original_max_position_embeddings. Setting it also makes the
  // RoPE types "su" and "yarn" mean LongRoPE.
  int longrope_positions = 0;
  double epsilon = 1e-6;
  Activation activation = Activation::kSilu;
  bool tied = false;
  bool nests = false;  // The text model's keys may be in `text_config`.
};

// Says where config.json keeps the RoPE settings for one type of layer.
struct RopeKeys {
  JsonField parameters;
  const char* theta_key = "rope_theta";
  double theta = 0;  // The base of RoPE if config.json does not give one.
  // Whether `rope_scaling` and an experiment's `rope` apply to these layers.
  bool stretches = true;
};

// Reads the keys of config.json that architectures share. An architecture's own function calls
// Begin(), and then adds its layers to `model`.
class ConfigReader {
 public:
  ConfigReader(const JsonField& root, const RopeScaling& scaling)
      : root_(root), text_(root), scaling_(scaling) {}

  // Fills in the model-wide settings that all architectures have, such as the vocabulary size and
  // the hidden size. It adds no layers to `model`.
  void Begin(const ConfigDefaults& defaults);

  // Looks up a key in `text_config` if the model is multimodal, and otherwise at the top level.
  JsonField operator[](std::string_view key) const { return text_[key]; }
  const JsonField& root() const { return root_; }
  bool nested() const { return root_.path() != text_.path(); }
  int Size(std::string_view key, int most, std::optional<int> fallback) const;

  int LayerCount() const { return Size("num_hidden_layers", kMaxLayers, defaults_.layers); }
  // Reads `layer_types`, and refuses a type that is not `allowed`. Without that key, every
  // `period`th layer is full_attention, and the others have the last allowed type.
  std::vector<std::string> LayerTypes(const std::vector<std::string>& allowed,
                                      int period = 1) const;

  // Reads `sliding_window`. A null gives 0, and an absent key gives `fallback`.
  int64_t Window(int64_t fallback) const;

  // Reads the head counts and the head size. An argument other than 0 overrides config.json.
  AttentionSpec AttentionHeads(int own_dim = 0, int own_kv_heads = 0) const;
  AttentionSpec Attention();
  // Computes the RoPE frequencies for one type of layer. If YaRN or the experiment's `rope` scales
  // them, this also sets `model.max_positions` to the extended length.
  RopeSpec Rope(int head_dim, const RopeKeys& keys);
  JsonField RopeParameters() const;

  MlpSpec Mlp() const { return {Size("intermediate_size", kMaxWidth, defaults_.intermediate)}; }
  // Reads the mixture-of-experts sizes. A size that is 0 in `defaults` must be in config.json.
  ExpertsSpec Experts(const ExpertsSpec& defaults, const char* chosen_key = "num_experts_per_tok",
                      const char* width_key = "moe_intermediate_size");
  // Adds all the model's layers. If config.json has `layer_types`, the layers that it marks as
  // sliding get the sliding `window`. Otherwise the layers from index `first_sliding` on get it. No
  // layer gets a window that covers all of the model's positions.
  void AddLayers(const AttentionSpec& attention, const MlpSpec& mlp, int64_t window = 0,
                 int first_sliding = 0);
  // Like AddLayers(), for a family in which transformers gives every layer the sliding window.
  void AddAlikeLayers(const AttentionSpec& attention, const MlpSpec& mlp, int64_t window);
  // Replaces the MLP with `experts` in every Nth layer, where N is Qwen's `decoder_sparse_step`,
  // except in the layers that `mlp_only_layers` lists.
  void UseExpertsInSparseLayers(const ExpertsSpec& experts);
  // Returns the size of Qwen's sliding window, or 0 if `use_sliding_window` is off.
  int64_t SwitchedWindow();
  int FirstSwitchedLayer() const {
    return static_cast<int>(text_["max_window_layers"].Integer(0, kMaxLayers, 28));
  }

  // Marks these space-separated keys as unable to change a result, so that they get no warning.
  void Harmless(std::string_view keys) { harmless_ += fmt::format(" {} ", keys); }
  // Checks the keys that have been neither read nor marked harmless. It refuses those that are
  // known to change the model's arithmetic, and warns of the rest.
  void CheckUnreadKeys(std::string_view architecture);

  ModelConfig model;
  // Rope() sets this to YaRN's factor if it had to guess the length that the model was trained on.
  std::optional<double> guessed_yarn_factor;
  // Rope() sets this from YaRN's `mscale_all_dim`. Latent attention scales logits by its square.
  double all_dim_gain = 1;

 private:
  JsonField root_;
  JsonField text_;
  RopeScaling scaling_;  // The experiment's RoPE scaling, which overrides that of config.json.
  ConfigDefaults defaults_;
  std::optional<JsonFile> default_rope_;
  std::vector<JsonField> rope_tables_;
  std::string harmless_;
};

}  // namespace kvlab
