#include "worker/eval/tables.h"

#include <algorithm>
#include <numeric>

#include "common/checks.h"
#include "common/error.h"

namespace kvlab {
namespace {

struct Part {
  std::string name;  // Stored in the database: "values/high/dictionary".
  std::vector<float> FittedCodec::*values;
  std::vector<int64_t> shape;
};

std::vector<Part> PartsOf(const CodecUse& use, const ModelConfig& config) {
  const Codec& codec = use.codec;
  const std::string prefix =
      fmt::format("{}/{}/", use.side == Side::kKeys ? "keys" : "values", use.high ? "high" : "low");
  std::vector<Part> parts;
  if (codec.grid == kDictionaryGrid) {
    parts.push_back(
        {prefix + "dictionary", &FittedCodec::dictionary, {1 << codec.dictionary_bits}});
  }
  if (codec.basis == Basis::kOutput) {
    parts.push_back({prefix + "basis",
                     &FittedCodec::basis,
                     {config.kv_heads, config.head_dim, config.head_dim}});
  }
  if (codec.ledger == KeyGrouping::kKmeans) {
    parts.push_back({prefix + "centroids",
                     &FittedCodec::centroids,
                     {config.kv_heads, codec.ledger_groups, config.head_dim}});
  }
  if (codec.gain_rule != GainRule::kFixed)
    parts.push_back({prefix + "gain", &FittedCodec::gain, {1}});
  return parts;
}

}  // namespace

CodecUse UseOf(const Arm& arm, Side side, bool high) {
  return {TableOwner(arm), side, high, high ? arm.side(side).keep.high : arm.side(side).codec};
}

CodecUse UseOf(const Probe& probe) {
  const Codec key_groups{.ledger = probe.groups, .ledger_groups = probe.count};
  return {.owner = TableOwner(probe),
          .codec = probe.kind == ProbeKind::kCoAttention ? key_groups : probe.values};
}

std::vector<CodecUse> FittedUses(const Experiment& experiment) {
  std::vector<CodecUse> uses;
  for (const Arm& arm : experiment.arms) {
    for (const Side side : {Side::kKeys, Side::kValues}) {
      for (const bool high : {false, true}) uses.push_back(UseOf(arm, side, high));
    }
  }
  for (const Probe& probe : experiment.probes) uses.push_back(UseOf(probe));
  std::erase_if(uses, [](const CodecUse& use) {
    return !NeedsCalibration(use.codec) && use.codec.basis != Basis::kOutput;
  });
  return uses;
}

void AddTables(const CodecUse& use, const ModelConfig& config, int layer, const FittedCodec& fitted,
               std::vector<Table>& tables) {
  for (const Part& part : PartsOf(use, config)) {
    tables.push_back({use.owner, part.name, layer, part.shape, fitted.*part.values});
  }
}

FittedCodec FindFitted(const CodecUse& use, const ModelConfig& config, int layer,
                       const std::vector<Table>& tables) {
  FittedCodec fitted;
  for (const Part& part : PartsOf(use, config)) {
    const auto found = std::ranges::find_if(tables, [&](const Table& table) {
      return table.layer == layer && table.name == part.name && table.owner == use.owner;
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
