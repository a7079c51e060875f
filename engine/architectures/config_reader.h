#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json_fields.h"
#include "engine/architectures/config.h"

namespace kvlab {

// Far above any published model, and low enough that a projection's width fits an int.
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxHeads = 1 << 10;
inline constexpr int kMaxHeadDim = 1 << 12;
inline constexpr int kMaxLayers = 1 << 10;
inline constexpr int64_t kMaxPositions = int64_t{1} << 40;
inline constexpr int kMaxExperts = 1 << 12;

inline constexpr const char* kFull = "full_attention";
inline constexpr const char* kSliding = "sliding_attention";

// What transformers takes for an absent key. A 0 stands for a value derived from the others.
struct ConfigDefaults {
  int vocab = 0;
  int hidden = 4096;
  int intermediate = 0;
  int layers = 32;
  int heads = 32;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  double rotary_share = 0;  // Of a head's directions. 0: always all.
  double theta = 1e4;
  std::string_view rope = "{}";  // `rope_parameters`, as JSON.
  int longrope_positions = 0;    // Of a family in which each scaling is LongRoPE.
  double epsilon = 1e-6;
  Activation activation = Activation::kSilu;
  bool tied = false;
  bool nests = false;  // The text model's keys may be in `text_config`.
};

// Where config.json has the RoPE of one kind of layer.
struct RopeKeys {
  JsonField parameters;
  const char* theta_key = "rope_theta";
  double theta = 0;       // If no key gives it.
  bool stretches = true;  // Whether `rope_scaling` and an experiment's `rope` apply.
};

using OnGuessedYarn = std::function<void(double factor)>;

// The keys of config.json that architectures share. A reader calls Begin(), then adds its layers to
// `model`.
class ConfigReader {
 public:
  ConfigReader(const JsonField& root, const RopeScaling& scaling)
      : root_(root), text_(root), scaling_(scaling) {}

  // Reads all of `model` but its layers.
  void Begin(const ConfigDefaults& defaults);

  // A key of the text model.
  JsonField operator[](std::string_view key) const { return text_[key]; }
  const JsonField& root() const { return root_; }
  bool nested() const { return root_.path() != text_.path(); }
  int Size(std::string_view key, int most, std::optional<int> fallback) const;

  int LayerCount() const { return Size("num_hidden_layers", kMaxLayers, defaults_.layers); }
  // `layer_types`, which may only hold those `allowed`. Without that key every `period`th layer is
  // full_attention, and the others are the last allowed type.
  std::vector<std::string> LayerTypes(const std::vector<std::string>& allowed,
                                      int period = 1) const;

  // `sliding_window`, which is 0 if it is null.
  int64_t Window(int64_t fallback) const;

  // The heads. Arguments that are not 0 replace those of the file.
  AttentionSpec AttentionHeads(int own_dim = 0, int own_kv_heads = 0) const;
  // The heads and RoPE. `on_guessed_yarn` is told if YaRN has to take max_position_embeddings for
  // the trained positions.
  AttentionSpec Attention(const OnGuessedYarn& on_guessed_yarn = {});
  // These two are in rope.cc. Rope() also stretches the model's positions.
  RopeSpec Rope(int head_dim, const RopeKeys& keys, const OnGuessedYarn& on_guessed_yarn = {});
  JsonField RopeParameters() const;

  MlpSpec Mlp() const { return {Size("intermediate_size", kMaxWidth, defaults_.intermediate)}; }
  // A size that is 0 in `defaults` must be given.
  ExpertsSpec Experts(const ExpertsSpec& defaults, const char* chosen_key = "num_experts_per_tok",
                      const char* width_key = "moe_intermediate_size");
  // For layers that differ at most in having the `window`: by `layer_types`, or else from
  // `first_sliding` on.
  void AddLayers(const AttentionSpec& attention, const MlpSpec& mlp, int64_t window = 0,
                 int first_sliding = 0);
  // The same for a family in which transformers gives every layer the window.
  void AddAlikeLayers(const AttentionSpec& attention, const MlpSpec& mlp, int64_t window);
  // Of a window that `use_sliding_window` turns on.
  int64_t SwitchedWindow();
  int FirstSwitchedLayer() const {
    return static_cast<int>(text_["max_window_layers"].Integer(0, kMaxLayers, 28));
  }

  // Keys, between spaces, that change no figure.
  void Harmless(std::string_view keys) { harmless_ += fmt::format(" {} ", keys); }
  // Of the others that nothing has read, it refuses those known to change the arithmetic, and warns
  // of the rest. It is in unread_keys.cc.
  void CheckUnreadKeys(std::string_view architecture);

  ModelConfig model;

 private:
  // `part` is the file's root or its text_config. It is in quantization.cc.
  void ReadQuantization(const JsonField& part);

  JsonField root_;
  JsonField text_;
  RopeScaling scaling_;  // Replaces the file's own.
  ConfigDefaults defaults_;
  std::optional<JsonFile> default_rope_;
  std::vector<JsonField> rope_tables_;
  std::string harmless_;
};

}  // namespace kvlab
