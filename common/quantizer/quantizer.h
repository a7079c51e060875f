#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/quantizer/grids.h"

namespace kvlab {

// The most tokens in a span or a calibration, and so the most that any setting may count.
inline constexpr int64_t kMaxSpanTokens = int64_t{1} << 22;
// The most values that may share a scale. No head is larger, so this group is the whole head.
inline constexpr int kMaxGroup = 65536;
inline constexpr int kMaxKeyGroups = 4096;

enum class Side { kKeys, kValues };
enum class Basis { kNone, kHadamard, kOutput };
enum class Axis { kToken, kChannel };
enum class KeyGrouping { kNone, kSign, kKmeans, kRandom };
enum class GainRule { kFixed, kVariance, kSearch };
enum class Ranking { kCausal, kWholeRun, kScored };
enum class Demote { kOriginal, kStored };

using Words = std::vector<std::string>;
inline Words Keywords(KeyGrouping) { return {"none", "sign", "kmeans", "random"}; }

// How one copy of a vector is quantized and dequantized, with `like` and defaults resolved. Each
// setting here and below has a descriptor in settings.cc, and docs/reference/quantizers.md defines
// it.
struct Codec {
  std::string grid{kNoGrid};
  int bits = 0;
  int group = 32;
  Basis basis = Basis::kNone;
  Axis axis = Axis::kToken;
  int outliers = 0;
  int dictionary_bits = 0;  // 0 except on the dictionary grid.
  double boost = 0;
  int boost_bits = 0;  // 0 without `boost`.
  KeyGrouping ledger = KeyGrouping::kNone;
  int ledger_groups = 64;
  GainRule gain_rule = GainRule::kFixed;
  double gain = 1;  // Used only under GainRule::kFixed.
  // The next three are for kScriptGrid, which leaves every setting at its default.
  std::string script;   // The SHA-256 of one of the experiment's scripts.
  std::string options;  // A JSON object with sorted keys.
  double timeout = 0;   // Seconds for one call; 0 for a limit that grows with the span.
  // The SHA-256 of one of the experiment's table sets, which is used instead of fitting.
  std::string tables;
  // The next two are for Basis::kHadamard.
  int hadamard_width = 0;        // 0: the largest power of two that divides the head size.
  std::optional<int64_t> signs;  // The seed of the random signs that precede the transform.
  int balance = 0;               // The tokens of a tile whose variances are evened out; 0 for none.

  // The number of tokens that are quantized together.
  int block() const { return axis == Axis::kChannel ? group : std::max(balance, 1); }
  bool quantizes() const { return grid != kNoGrid; }
  bool scripted() const { return grid == kScriptGrid; }
  bool operator==(const Codec&) const = default;
};

// Which tokens are seen at higher precision. The default keeps none.
struct Keep {
  Codec high;  // Codes the higher-precision copy. It is `as` in experiment files.
  Demote demote = Demote::kOriginal;
  int64_t recent = 0;
  int64_t sinks = 0;
  double attended = 0;
  Ranking ranking = Ranking::kCausal;
  int64_t block = 1;  // A multiple of Codec::block(), with or without `keep`.
  // Names an arm. ResolveArm() replaces it by the largest `recent` that costs no more bits than
  // that arm, so it is empty in the jobs that workers get.
  std::string match_bits;

  // Whether any query ever sees the higher-precision copy.
  bool active() const {
    return recent > 0 || sinks > 0 || attended > 0 || block > 1 || !match_bits.empty();
  }
  bool operator==(const Keep&) const = default;
};

// What happens to the keys, or to the values, of a layer that has a cache.
struct Quantizer {
  Codec codec;
  Keep keep;
  bool before_rope = false;  // Keys only: quantize before RoPE, and apply it after dequantizing.

  bool scripted() const { return codec.scripted() || keep.high.scripted(); }
  bool operator==(const Quantizer&) const = default;
};

// The side's name in experiment files, tables and scripts.
inline const char* SideName(Side side) { return side == Side::kKeys ? "keys" : "values"; }

}  // namespace kvlab
