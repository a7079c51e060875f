#include "common/experiment/quantizer_checks.h"

#include <bit>

#include "common/quantizer/bits.h"

namespace kvlab {
namespace {

constexpr int kMaxBits = 8;
constexpr int kMaxDictionaryBits = 12;
constexpr int kMaxKeyGroups = 4096;
constexpr double kMaxTimeoutSeconds = 86400;

void CheckNoGridSettings(const CheckScope& scope, const Codec& codec, std::string_view idle) {
  const Codec plain;
  scope.Require(codec.bits == plain.bits, "bits", idle);
  scope.Require(codec.group == plain.group, "group", idle);
  scope.Require(codec.basis == plain.basis, "basis", idle);
  scope.Require(codec.axis == plain.axis, "axis", idle);
  scope.Require(codec.outliers == plain.outliers, "outliers", idle);
  scope.Require(codec.dictionary_bits == plain.dictionary_bits, "dictionary_bits", idle);
  scope.Require(codec.boost == plain.boost, "boost", idle);
  scope.Require(codec.boost_bits == plain.boost_bits, "boost_bits", idle);
  scope.Require(codec.ledger == plain.ledger, "ledger", idle);
  scope.Require(codec.ledger_groups == plain.ledger_groups, "ledger_groups", idle);
  scope.Require(codec.gain == plain.gain && codec.gain_rule == plain.gain_rule, "gain", idle);
  scope.Require(codec.hadamard_width == plain.hadamard_width, "hadamard_width", idle);
  scope.Require(codec.signs == plain.signs, "sign_seed", idle);
  scope.Require(codec.balance == plain.balance, "balance", idle);
}

void CheckGridSettings(const CheckScope& scope, const Codec& codec) {
  const GridInfo& grid = Grids()[GridIndex(codec.grid)];
  const auto check = [&](std::string_view key, int value, int fixed, int most) {
    if (fixed == 0) return scope.InRange(key, value, 1, most);
    scope.Require(value == fixed, key,
                  fmt::format("is {}; grid \"{}\" fixes it at {}", value, grid.name, fixed));
  };
  check("bits", codec.bits, grid.bits, kMaxBits);
  check("group", codec.group, grid.group, kMaxGroup);
  // A table of levels serves one width of code.
  const bool one_width = grid.bits > 0 || grid.levels != Levels::kNone;
  scope.Require(!one_width || codec.boost == 0, "boost",
                fmt::format("does not combine with grid \"{}\"", grid.name));
}

void CheckHadamard(const CheckScope& scope, const Codec& codec) {
  const int width = codec.hadamard_width;
  if (codec.basis != Basis::kHadamard) {
    scope.Require(width == 0, "hadamard_width", "needs basis \"hadamard\"");
    scope.Require(!codec.signs, "sign_seed", "needs basis \"hadamard\"");
  }
  scope.Require(width == 0 || (width >= 2 && std::has_single_bit(static_cast<unsigned>(width))),
                "hadamard_width", fmt::format("is {}; allowed: a power of two from 2", width));
  const int64_t seed = codec.signs.value_or(0);
  scope.Require(seed >= 0, "sign_seed", fmt::format("is {}; allowed: a seed from 0", seed));
}

void CheckDictionary(const CheckScope& scope, const Codec& codec) {
  if (codec.grid != kDictionaryGrid) {
    scope.Require(codec.dictionary_bits == 0, "dictionary_bits", "needs grid \"dictionary\"");
    return;
  }
  constexpr std::string_view kClash = "does not combine with grid \"dictionary\"";
  scope.InRange("dictionary_bits", codec.dictionary_bits, 1, kMaxDictionaryBits);
  scope.Require(codec.boost == 0, "boost", kClash);
  scope.Require(codec.outliers == 0, "outliers", kClash);
  scope.Require(codec.axis == Axis::kToken, "axis", fmt::format("\"channel\" {}", kClash));
  scope.Require(codec.basis != Basis::kOutput, "basis", fmt::format("\"output\" {}", kClash));
}

bool IsFittedGrid(const Codec& codec) {
  return codec.grid == kDictionaryGrid || LevelsOf(codec.grid) == Levels::kFitted;
}

void CheckBalance(const CheckScope& scope, const Codec& codec) {
  if (codec.balance == 0) return;
  scope.InRange("balance", codec.balance, 2, kMaxGroup);
  scope.Require(
      codec.axis == Axis::kToken || codec.balance == codec.group, "balance",
      fmt::format("is {}; on axis \"channel\" it is the group, {}", codec.balance, codec.group));
  scope.Require(!IsFittedGrid(codec) && codec.ledger == KeyGrouping::kNone, "balance",
                "does not combine with a fitted grid or a ledger");
}

void CheckCalibrated(const CheckScope& scope, const Codec& codec) {
  constexpr std::string_view kFitted = "is fitted on text, and the file has no [calibration]";
  scope.Require(!IsFittedGrid(codec), "grid", fmt::format("\"{}\" {}", codec.grid, kFitted));
  scope.Require(codec.ledger != KeyGrouping::kKmeans, "ledger",
                fmt::format("\"kmeans\" {}", kFitted));
  scope.Require(!NeedsCalibration(codec), "gain", kFitted);
}

void CheckCodec(const CheckScope& scope, const Codec& codec, Side side, bool has_calibration) {
  if (codec.scripted()) {
    scope.InRange("timeout", codec.timeout, 0, kMaxTimeoutSeconds);
    return CheckNoGridSettings(scope, codec, "has no meaning beside a script");
  }
  scope.Require(codec.script.empty(), "script", "has no meaning beside a grid");
  scope.Require(codec.options.empty(), "options", "needs a script");
  scope.Require(codec.timeout == 0, "timeout", "needs a script");
  scope.Require(codec.tables.empty() || TakesTables(codec), "tables",
                "has no meaning in a quantizer that has nothing to fit");
  std::vector<std::string> grids = NamesOf(Grids());
  grids.emplace(grids.begin(), kNoGrid);
  scope.OneOf("grid", codec.grid, grids);
  if (!codec.quantizes())
    return CheckNoGridSettings(scope, codec, "has no meaning on grid \"none\"");

  CheckGridSettings(scope, codec);
  scope.InRange("outliers", codec.outliers, 0, codec.group - 1);
  scope.InRange("boost", codec.boost, 0, 1);
  scope.Require(codec.boost < 1, "boost", "is 1, which leaves no direction at `bits`");
  if (codec.boost > 0) scope.InRange("boost_bits", codec.boost_bits, 1, kMaxBits);
  scope.Require(codec.boost > 0 || codec.boost_bits == 0, "boost_bits", "needs a boost");
  CheckKeyGroups(scope, "ledger_groups", codec.ledger, codec.ledger_groups);
  scope.Require(codec.ledger != KeyGrouping::kNone || codec.ledger_groups == Codec{}.ledger_groups,
                "ledger_groups", "needs a ledger");
  scope.InRange("gain", codec.gain, 0.01, 100);
  CheckDictionary(scope, codec);
  CheckHadamard(scope, codec);
  CheckBalance(scope, codec);
  if (codec.axis == Axis::kChannel) {
    constexpr std::string_view kClash = "has no meaning on axis \"channel\"";
    scope.Require(codec.boost == 0, "boost", kClash);
    scope.Require(codec.ledger == KeyGrouping::kNone, "ledger", kClash);
  }
  if (side == Side::kKeys) {
    scope.Require(codec.basis != Basis::kOutput, "basis", "\"output\" is for values only");
    scope.Require(codec.ledger == KeyGrouping::kNone, "ledger", "is for values only");
    scope.Require(codec.gain_rule != GainRule::kSearch, "gain", "\"search\" is for values only");
  }
  if (!has_calibration && codec.tables.empty()) CheckCalibrated(scope, codec);
}

void CheckCodecFitsHead(const CheckScope& scope, const Codec& codec, int head_dim) {
  if (!codec.quantizes() || codec.scripted()) return;
  scope.Require(codec.hadamard_width == 0 || head_dim % codec.hadamard_width == 0, "hadamard_width",
                fmt::format("is {}, which does not divide this model's head size of {}",
                            codec.hadamard_width, head_dim));
  if (codec.axis == Axis::kChannel) return;
  // A format that stores nothing for a block has no need of whole ones.
  const GridInfo& grid = Grids()[GridIndex(codec.grid)];
  scope.Require(grid.group == 0 || grid.side_bits == 0 || head_dim % grid.group == 0, "grid",
                fmt::format("is \"{}\", whose blocks of {} do not divide this model's head size "
                            "of {}",
                            grid.name, grid.group, head_dim));
  CheckKeyGroupsFitHead(scope, "ledger_groups", codec.ledger, codec.ledger_groups, head_dim);
  scope.Require(ShareOf(codec.boost, head_dim) < head_dim, "boost",
                fmt::format("is {}, which takes all {} directions of this model's heads",
                            codec.boost, head_dim));
  const std::vector<GroupExtent> groups = GroupLayout(codec, head_dim);
  for (const GroupExtent& group : groups) {
    const int size = group.end - group.begin;
    scope.Require(codec.outliers < size, "outliers",
                  fmt::format("is {}, but this model's head size of {} leaves a group of {} values",
                              codec.outliers, head_dim, size));
    scope.Require(codec.grid != kDictionaryGrid || size == groups.front().end, "group",
                  fmt::format("is {}, which cuts this model's head size of {} unevenly; a "
                              "dictionary needs groups of one size",
                              codec.group, head_dim));
  }
}

bool IsFittedOnText(const Codec& codec) {
  return IsFittedGrid(codec) || codec.ledger == KeyGrouping::kKmeans ||
         codec.gain_rule != GainRule::kFixed;
}

}  // namespace

bool NeedsCalibration(const Codec& codec) { return codec.tables.empty() && IsFittedOnText(codec); }

bool TakesTables(const Codec& codec) {
  return codec.scripted() || codec.basis == Basis::kOutput || IsFittedOnText(codec);
}

void CheckQuantizer(const CheckScope& scope, const Quantizer& quantizer, Side side,
                    bool has_calibration) {
  const auto& [codec, keep, before_rope] = quantizer;
  CheckCodec(scope, codec, side, has_calibration);
  scope.Require(codec.quantizes() || keep == Keep{}, "keep", "has no meaning on grid \"none\"");
  scope.Require(codec.quantizes() || !before_rope, "rope", "has no meaning on grid \"none\"");
  scope.Require(side == Side::kKeys || !before_rope, "rope", "\"before\" is for keys only");

  const CheckScope inner = scope.Inside("keep");
  inner.InRange("recent", keep.recent, 0, kMaxSpanTokens);
  inner.Require(keep.recent == 0 || keep.match_bits.empty(), "recent",
                "has no meaning beside match_bits, which sets it");
  inner.InRange("sinks", keep.sinks, 0, kMaxSpanTokens);
  inner.InRange("attended", keep.attended, 0, 1);
  inner.InRange("block", keep.block, 1, kMaxSpanTokens);
  inner.Require(side == Side::kValues || keep.attended == 0, "attended", "is for values only");
  inner.Require(keep.attended > 0 || keep.ranking == Ranking::kCausal, "ranking",
                "needs a share of `attended` tokens");
  inner.Require(codec.axis == Axis::kToken || keep.block % codec.group == 0, "block",
                fmt::format("is {}; on axis \"channel\" it is a multiple of the group, {}",
                            keep.block, codec.group));
  inner.Require(keep.block % codec.block() == 0, "block",
                fmt::format("is {}; it is a multiple of balance, {}", keep.block, codec.balance));
  const CheckScope high = inner.Inside("as");
  high.Require(keep.high.balance == 0, "balance",
               "cannot make a high copy, which is needed before its block is complete");
  high.Require(keep.high.axis == Axis::kToken, "axis",
               "\"channel\" cannot make a high copy, which is needed before its block is complete");
  CheckCodec(high, keep.high, side, has_calibration);
}

void CheckQuantizerFitsHead(const CheckScope& scope, const Quantizer& quantizer, int head_dim) {
  CheckCodecFitsHead(scope, quantizer.codec, head_dim);
  CheckCodecFitsHead(scope.Inside("keep").Inside("as"), quantizer.keep.high, head_dim);
}

void CheckKeyGroups(const CheckScope& scope, std::string_view key, KeyGrouping grouping,
                    int count) {
  scope.InRange(key, count, 1, kMaxKeyGroups);
  scope.Require(grouping != KeyGrouping::kSign || std::has_single_bit(static_cast<unsigned>(count)),
                key, fmt::format("is {}; \"sign\" groups need a power of two", count));
}

void CheckKeyGroupsFitHead(const CheckScope& scope, std::string_view key, KeyGrouping grouping,
                           int count, int head_dim) {
  const int signs = std::countr_zero(static_cast<unsigned>(count));
  scope.Require(grouping != KeyGrouping::kSign || signs <= head_dim, key,
                fmt::format("is {}, which takes {} signs; this model's head size is {}", count,
                            signs, head_dim));
}

}  // namespace kvlab
