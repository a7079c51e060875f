#include "engine/fit/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "common/base/error.h"
#include "common/base/npy.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/job/scripts.h"
#include "common/quantizer/quantizer.h"

namespace kvlab {
namespace {

constexpr std::string_view kScaledFp8Grid = "fp8_scaled";

struct Part {
  std::string name;  // The table's name in the database, such as "values/high/dictionary".
  std::vector<float> FittedCodec::*values;
  std::vector<int64_t> shape;
};

std::vector<Part> PartsOf(const CodecUse& use, const AttentionSpec& heads) {
  const Codec& codec = use.codec;
  const std::string prefix = TablePrefix(use);
  std::vector<Part> parts;
  if (codec.grid == kDictionaryGrid) {
    parts.push_back(
        {prefix + "dictionary", &FittedCodec::dictionary, {1 << codec.dictionary_bits}});
  }
  if (LevelsOf(codec.grid) == Levels::kFitted) {
    parts.push_back({prefix + "levels", &FittedCodec::levels, {1 << codec.bits}});
  }
  if (codec.packed()) {
    const int64_t dim = heads.head_dim;
    if (codec.means > 0) {
      parts.push_back({prefix + "means", &FittedCodec::means, {heads.kv_heads, codec.means, dim}});
      parts.push_back(
          {prefix + "choosers", &FittedCodec::choosers, {heads.kv_heads, codec.means, dim}});
    }
    parts.push_back({prefix + "transform", &FittedCodec::transform, {heads.kv_heads, dim, dim}});
    parts.push_back({prefix + "inverse", &FittedCodec::inverse, {heads.kv_heads, dim, dim}});
    parts.push_back({prefix + "variances", &FittedCodec::variances, {heads.kv_heads, dim}});
    if (use.side == Side::kKeys) parts.push_back({prefix + "longest", &FittedCodec::longest, {1}});
  }
  if (codec.basis == Basis::kOutput || codec.basis == Basis::kOscar) {
    parts.push_back(
        {prefix + "basis", &FittedCodec::basis, {heads.kv_heads, heads.head_dim, heads.head_dim}});
  }
  if (codec.ledger == KeyGrouping::kKmeans) {
    parts.push_back({prefix + "centroids",
                     &FittedCodec::centroids,
                     {heads.kv_heads, codec.ledger_groups, heads.head_dim}});
  }
  if (codec.gain_rule != GainRule::kFixed)
    parts.push_back({prefix + "gain", &FittedCodec::gain, {1}});
  return parts;
}

// Returns the name prefix, such as "values/low/", under which `set` has fitted arrays for `use`.
// "high" marks the quantizer of windows and sinks, and "low" the main one. Each takes the other's
// arrays if it has none. For a script, arrays in any layer count as a match, because its `fit` may
// have returned none for this layer.
std::optional<std::string> PrefixInSet(const TableSet& set, const CodecUse& use, int layer) {
  for (const bool high : {use.high, !use.high}) {
    const std::string prefix = TablePrefix({.side = use.side, .high = high});
    const auto counts = [&](const Table& table) {
      return (use.codec.scripted() || table.layer == layer) && table.name.starts_with(prefix);
    };
    if (std::ranges::any_of(set.tables, counts)) return prefix;
  }
  return std::nullopt;
}

// Returns the layer's tables whose names start with `prefix`, renamed to start as `use` expects.
std::vector<Table> TablesInSet(const TableSet& set, const std::string& prefix, const CodecUse& use,
                               int layer) {
  std::vector<Table> tables;
  for (const Table& table : set.tables) {
    if (table.layer != layer || !table.name.starts_with(prefix)) continue;
    tables.push_back({.name = TablePrefix(use) + table.name.substr(prefix.size()),
                      .layer = layer,
                      .npy = table.npy});
  }
  return tables;
}

// Decodes and checks one table. Errors have no subject, because the caller prepends the file name.
std::vector<float> ReadPart(const Part& part, const std::vector<Table>& given) {
  const auto found = std::ranges::find(given, part.name, &Table::name);
  if (found == given.end()) Refuse("is missing");
  FloatArray array = DecodeNpy(found->npy);
  if (array.shape != part.shape) {
    Refuse("has the shape [{}]; this quantizer and model need [{}]", fmt::join(array.shape, ", "),
           fmt::join(part.shape, ", "));
  }
  if (!std::ranges::all_of(array.values, [](float value) { return std::isfinite(value); })) {
    Refuse("holds a NaN or an infinity");
  }
  return std::move(array.values);
}

// A basis must be orthonormal, because kvlab uses its transpose as its inverse.
void RequireOrthonormal(const std::vector<float>& bases, int64_t dim) {
  constexpr double kTolerance = 1e-4;
  for (int64_t row = 0; row < std::ssize(bases) / dim; ++row) {
    const float* direction = &bases[row * dim];
    for (int64_t other = row - row % dim; other <= row; ++other) {
      const double cosine =
          std::inner_product(direction, direction + dim, &bases[other * dim], 0.0);
      if (std::abs(cosine - (other == row ? 1 : 0)) > kTolerance) Refuse("is not orthonormal");
    }
  }
}

// Bits are shared out on the assumption that each head's most important coordinates come first.
void RequireDescending(const std::vector<float>& variances, int64_t dim) {
  for (int64_t i = 0; i < std::ssize(variances); ++i) {
    if (variances[i] <= 0 || (i % dim > 0 && variances[i] > variances[i - 1]))
      Refuse("is not positive and in descending order");
  }
}

}  // namespace

CodecUse UseOf(const Arm& arm, Side side, bool high, int layer) {
  const Quantizer& quantizer = QuantizerAt(arm, side, layer);
  const auto& [codec, keep, before_rope] = quantizer;
  CodecUse use{TableOwner(arm), side, high, high ? keep.high : codec, before_rope};
  if (!use.codec.packed()) return use;
  constexpr int64_t kShortestWindow = 8;
  use.distant =
      !high && keep.sinks > 0 && (keep.recent >= kShortestWindow || !keep.match_bits.empty());
  if (use.codec.longest == 0) use.codec.longest = codec.longest;
  return use;
}

CodecUse UseOf(const Probe& probe) {
  const Codec key_groups{.ledger = probe.groups, .ledger_groups = probe.count};
  return {.owner = TableOwner(probe),
          .codec = probe.kind == ProbeKind::kCoAttention ? key_groups : probe.values};
}

std::vector<CodecUse> FittedUses(const Experiment& experiment, int layer) {
  std::vector<CodecUse> uses;
  for (const Arm& arm : experiment.arms) {
    for (const Side side : {Side::kKeys, Side::kValues}) {
      for (const bool high : {false, true}) uses.push_back(UseOf(arm, side, high, layer));
    }
  }
  for (const Probe& probe : experiment.probes) uses.push_back(UseOf(probe));
  std::erase_if(uses, [&](const CodecUse& use) {
    const Codec& codec = use.codec;
    return !NeedsCalibration(codec) && !NeedsMoments(codec) && codec.basis != Basis::kOutput &&
           codec.tables.empty() && !FitsByScript(codec, experiment);
  });
  return uses;
}

std::string TablePrefix(const CodecUse& use) {
  return fmt::format("{}/{}/", SideName(use.side), use.high ? "high" : "low");
}

std::vector<Table> TablesOf(const CodecUse& use, const ModelConfig& config, int layer,
                            const FittedCodec& fitted) {
  std::vector<Table> tables;
  for (const Part& part : PartsOf(use, config.attention(layer))) {
    tables.push_back({"", part.name, layer, part.shape, fitted.*part.values});
  }
  return tables;
}

std::vector<Table> GivenTables(const CodecUse& use, const ModelConfig& config, int layer,
                               const std::vector<TableSet>& sets) {
  const TableSet& set = *std::ranges::find(sets, use.codec.tables, &TableSet::sha256);
  const std::optional<std::string> prefix = PrefixInSet(set, use, layer);
  if (!prefix && use.codec.scripted()) {
    Refuse("{} has no table for {} in any layer; leave `tables` out for a side that needs none",
           set.name, SideName(use.side));
  }
  std::vector<Table> given = TablesInSet(set, prefix.value_or(TablePrefix(use)), use, layer);
  if (use.codec.scripted()) return given;
  FittedCodec fitted;
  for (const Part& part : PartsOf(use, config.attention(layer))) {
    try {
      fitted.*part.values = ReadPart(part, given);
      if (part.values == &FittedCodec::basis) RequireOrthonormal(fitted.basis, part.shape.back());
      if (part.values == &FittedCodec::variances)
        RequireDescending(fitted.variances, part.shape.back());
      if (part.values == &FittedCodec::levels && !std::ranges::is_sorted(fitted.levels)) {
        Refuse("is not in ascending order");
      }
    } catch (const Error& error) {
      Refuse("{}/layer{}/{}.npy {}", set.name, layer, part.name, error.what());
    }
  }
  return TablesOf(use, config, layer, fitted);
}

FittedCodec FromCheckpoint(const CodecUse& use, const ModelConfig& config, int layer) {
  if (use.codec.grid != kScaledFp8Grid) return {};
  const CacheScales& scales = config.attention(layer).cache_scales;
  if (!scales.fault.empty()) {
    Refuse(
        "the grid {} cannot use this checkpoint's cache scales: {}; the grid fp8 has a scale of 1",
        kScaledFp8Grid, scales.fault);
  }
  return {.scales = use.side == Side::kKeys ? scales.keys : scales.values};
}

FittedCodec FindFitted(const CodecUse& use, const ModelConfig& config, int layer,
                       const std::vector<Table>& tables) {
  FittedCodec fitted = FromCheckpoint(use, config, layer);
  for (const Part& part : PartsOf(use, config.attention(layer))) {
    const auto found = std::ranges::find_if(tables, [&](const Table& table) {
      return table.layer == layer && table.name == part.name && table.OwnedBy(use.owner);
    });
    const int64_t size =
        std::reduce(part.shape.begin(), part.shape.end(), int64_t{1}, std::multiplies());
    if (found == tables.end() || std::ssize(found->values) != size) {
      Fail(ErrorKind::kInternal, "{} has no table {} of {} values for layer {}", use.owner,
           part.name, size, layer);
    }
    fitted.*part.values = found->values;
  }
  return fitted;
}

}  // namespace kvlab
