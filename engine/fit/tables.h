#pragma once

#include <string>
#include <vector>

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/cache/fitted.h"

// Converts between a FittedCodec and the named tables that the coordinator sends to every worker.
namespace kvlab {

// A codec (a number format), together with the place in an experiment where it is used.
struct CodecUse {
  std::string owner;  // "arm/NAME" or "probe/NAME".
  Side side = Side::kValues;
  bool high = false;  // Whether the codec is the quantizer's precise one, `keep.high`.
  Codec codec;
  bool before_rope = false;  // Whether it quantizes the keys before RoPE.
  // Whether queries read this copy only for distant tokens, because `keep` has a precise copy of
  // the first token and the recent ones. It is set only on the trellis grid, whose fit it changes.
  bool distant = false;

  bool operator==(const CodecUse&) const = default;
};

CodecUse UseOf(const Arm& arm, Side side, bool high, int layer);
// A co-attention probe groups tokens by their keys, just as a codec's `ledger` setting does. So it
// is described as a codec with that setting, and the same code fits its centroids.
CodecUse UseOf(const Probe& probe);

// Returns the codecs of all arms and probes that may need fitted or user-given tables in `layer`.
std::vector<CodecUse> FittedUses(const Experiment& experiment, int layer);

// Returns the prefix of the names of this codec's tables, such as "values/high/".
std::string TablePrefix(const CodecUse& use);

// Both functions return one layer's tables with `owner` unset. TablesOf() takes them from `fitted`.
// GivenTables() takes them from the user's files in `sets`, and fails if one is missing or invalid.
std::vector<Table> TablesOf(const CodecUse& use, const ModelConfig& config, int layer,
                            const FittedCodec& fitted);
std::vector<Table> GivenTables(const CodecUse& use, const ModelConfig& config, int layer,
                               const std::vector<TableSet>& sets);

// Returns the checkpoint's own FP8 cache scales if the codec's grid is `fp8_scaled`, and otherwise
// an empty result. Fails if the scales are unusable.
FittedCodec FromCheckpoint(const CodecUse& use, const ModelConfig& config, int layer);

// Collects what the codec needs in `layer`: its entries of `tables`, and any FP8 scales from the
// checkpoint. Fails if a table is missing or has the wrong size.
FittedCodec FindFitted(const CodecUse& use, const ModelConfig& config, int layer,
                       const std::vector<Table>& tables);

}  // namespace kvlab
