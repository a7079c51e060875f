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

// Some name a window that only `use_sliding_window` turns on, and then it is refused.
inline constexpr std::string_view kSwitchedWindowKeys =
    "sliding_window use_sliding_window max_window_layers";

// What transformers takes for an absent key. A 0 stands for a value derived from the others.
struct ConfigDefaults {
  int vocab = 0;
  int intermediate = 0;
  int heads = 32;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  double rotary_share = 0;  // Of a head's directions. 0: always all.
  bool nests = false;       // The text model's keys may be in `text_config`.
};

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
  int Size(std::string_view key, int most, int fallback) const;

  int LayerCount() const { return Size("num_hidden_layers", kMaxLayers, 32); }
  // `layer_types`, which may only hold those `allowed`. Without that key every `period`th layer is
  // full_attention, and the others are the last allowed type.
  std::vector<std::string> LayerTypes(const std::vector<std::string>& allowed,
                                      int period = 1) const;

  // The heads and RoPE. `on_guessed_yarn` is told if YaRN has to take max_position_embeddings for
  // the trained positions.
  AttentionSpec Attention(const std::function<void(double factor)>& on_guessed_yarn = {});
  MlpSpec Mlp() const { return {Size("intermediate_size", kMaxWidth, defaults_.intermediate)}; }
  // For a model whose layers are all alike.
  void AddLayers(const AttentionSpec& attention, const MlpSpec& mlp);

  // Keys, between spaces, that change no figure.
  void Harmless(std::string_view keys) { harmless_ += fmt::format(" {} ", keys); }
  // Warns of all others that nothing has read.
  void WarnOfUnreadKeys(std::string_view architecture);

  ModelConfig model;

 private:
  bool nested() const { return root_.path() != text_.path(); }
  RopeSpec Rope(int head_dim, const std::function<void(double)>& on_guessed_yarn);  // rope.cc

  JsonField root_;
  JsonField text_;
  RopeScaling scaling_;  // Replaces the file's own.
  ConfigDefaults defaults_;
  std::string harmless_;
};

}  // namespace kvlab
