#include "engine/fit/tables.h"

#include <fmt/format.h>

#include <algorithm>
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

std::vector<CodecTable> PartsOf(const CodecUse& use, const ModelConfig& config, int layer) {
  return CodecTables(use.codec, use.side, use.high, CacheOf(config, layer));
}

// Returns the name prefix, such as "values/low/", under which `set` has fitted arrays for `use` in
// `layer`, or nothing if it has none. "high" marks the quantizer of windows and sinks, and "low"
// the main one. If only one of those two has arrays, both use them. For a script, arrays in any
// layer count as a match, because its `fit` may have returned none for this layer.
std::optional<std::string> PrefixInSet(const TableSet& set, const CodecUse& use, int layer) {
  for (const bool high : {use.high, !use.high}) {
    const std::string prefix = TablePrefix(use.side, high);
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

// Decodes and checks one table. An error's message, such as "is missing", is worded to follow the
// file's name, which the caller puts in front of it.
std::vector<float> ReadPart(const CodecTable& part, const std::vector<Table>& given) {
  const auto found = std::ranges::find(given, part.name, &Table::name);
  if (found == given.end()) Refuse("is missing");
  FloatArray array = DecodeNpy(found->npy);
  CheckTable(part, array.shape, array.values);
  return std::move(array.values);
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

std::vector<Table> TablesOf(const CodecUse& use, const ModelConfig& config, int layer,
                            const FittedCodec& fitted) {
  std::vector<Table> tables;
  for (const CodecTable& part : PartsOf(use, config, layer)) {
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
  for (const CodecTable& part : PartsOf(use, config, layer)) {
    try {
      fitted.*part.values = ReadPart(part, given);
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
  for (const CodecTable& part : PartsOf(use, config, layer)) {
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
