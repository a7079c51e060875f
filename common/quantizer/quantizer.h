#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/quantizer/grids.h"

namespace kvlab {

// The most tokens in a span or a calibration text. It also limits settings that count tokens.
inline constexpr int64_t kMaxSpanTokens = int64_t{1} << 22;
// The most values that may share a scale. A group of this size always covers the whole head.
inline constexpr int kMaxGroup = 65536;
inline constexpr int kMaxKeyGroups = 4096;
// The first is the fewest bits per value that the trellis grid allows. The second is the largest
// head size that the trellis grid, or a packed cache on any grid, allows.
inline constexpr double kFewestPackedBits = 0.25;
inline constexpr int kLargestPackedHead = 1024;

enum class Side { kKeys, kValues };
enum class Basis { kNone, kHadamard, kOutput, kFitted, kOscar };
enum class Axis { kToken, kChannel };
enum class KeyGrouping { kNone, kSign, kKmeans, kRandom };
enum class GainRule { kFixed, kVariance, kSearch };
enum class Ranking { kCausal, kWholeRun, kScored };
enum class Demote { kOriginal, kStored };

using Words = std::vector<std::string>;
inline Words Keywords(KeyGrouping) { return {"none", "sign", "kmeans", "random"}; }

// Says how a vector is quantized and dequantized. docs/reference/quantizers.md defines the settings
// of this struct and of those below, and each setting has a row in settings.cc.
struct Codec {
  std::string grid{kNoGrid};
  int bits = 0;
  int group = 32;
  Basis basis = Basis::kNone;
  Axis axis = Axis::kToken;
  int outliers = 0;
  int dictionary_bits = 0;  // It is 0 unless the grid is "dictionary".
  double boost = 0;
  int boost_bits = 0;  // It is 0 unless `boost` is set.
  KeyGrouping ledger = KeyGrouping::kNone;
  int ledger_groups = 64;
  GainRule gain_rule = GainRule::kFixed;
  double gain = 1;  // Used only under GainRule::kFixed.
  // `script`, `options` and `timeout` are for a Python quantizer, whose grid is kScriptGrid.
  std::string script;   // The SHA-256 of one of the experiment's scripts.
  std::string options;  // A JSON object with sorted keys.
  double timeout = 0;   // The seconds allowed per call. If 0, the limit grows with the span.
  // If set, this is the hash of saved parameters (a TableSet) to use instead of fitting new ones.
  std::string tables;
  // `hadamard_width` and `signs` apply only with Basis::kHadamard.
  int hadamard_width = 0;  // If 0, the largest power of two that divides the head size is used.
  std::optional<int64_t> signs;  // The seed of the random signs that precede the transform.
  // If not 0, each run of this many tokens is rescaled to even out token and channel variances.
  int balance = 0;
  // The next six members apply only to trellis-coded quantization.
  double fraction = 0;  // The fractional part of the bits per value, such as 0.5 for 2.5.
  int states = 8;       // The number of trellis states. With 1, values are rounded one by one.
  // How many mean vectors are fitted. Before a vector is coded, the nearest mean is subtracted.
  int means = 16;
  bool equal_widths = false;
  bool token_signs = true;
  int64_t longest = 0;  // The sequence length to fit keys for. 0 means the longest sample's.
  // If set, a key's channels i and i + dim / 2 are made neighbours before any rotation of the
  // basis. It does not apply to the trellis grid.
  bool in_pairs = false;

  // Returns the number of consecutive tokens that must be quantized together.
  int block() const { return axis == Axis::kChannel ? group : std::max(balance, 1); }
  bool quantizes() const { return grid != kNoGrid; }
  bool scripted() const { return grid == kScriptGrid; }
  // Whether this is trellis-coded quantization, which packs each vector into a string of bytes.
  bool packed() const { return grid == kTrellisGrid; }
  // The setting `bits`, with its fraction.
  double rate() const { return bits + fraction; }
  void set_rate(double rate) {
    bits = static_cast<int>(rate);
    fraction = rate - bits;
  }
  bool operator==(const Codec&) const = default;
};

// Says which tokens are kept at higher precision than the rest. By default, none is.
struct Keep {
  Codec high;  // The quantizer for those tokens. Experiment files call it `as`.
  Demote demote = Demote::kOriginal;
  int64_t recent = 0;
  int64_t sinks = 0;
  double attended = 0;
  Ranking ranking = Ranking::kCausal;
  // How many tokens leave the `recent` window together. It is always a multiple of Codec::block().
  int64_t block = 1;
  // If this names an arm, `recent` is to be as large as it can be without taking more bits than
  // that arm. ResolveArm() sets `recent` and clears this name before a worker gets the job.
  std::string match_bits;

  // Whether any token is ever read at the higher precision.
  bool active() const {
    return recent > 0 || sinks > 0 || attended > 0 || block > 1 || !match_bits.empty();
  }
  bool operator==(const Keep&) const = default;
};

// Says how a layer's keys, or its values, are compressed.
struct Quantizer {
  Codec codec;
  Keep keep;
  bool before_rope = false;  // Keys only: quantize before RoPE, and apply it after dequantizing.

  bool scripted() const { return codec.scripted() || keep.high.scripted(); }
  bool operator==(const Quantizer&) const = default;
};

inline const char* SideName(Side side) { return side == Side::kKeys ? "keys" : "values"; }

}  // namespace kvlab
