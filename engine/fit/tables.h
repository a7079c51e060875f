#pragma once

#include <string>
#include <vector>

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/exported/codec_tables.h"

// Converts between a FittedCodec and "tables", the named arrays that are sent to every worker.
namespace kvlab {

// A codec (a number format), together with the place in an experiment where it is used.
struct CodecUse {
  std::string owner;  // "arm/NAME" or "probe/NAME".
  Side side = Side::kValues;
  bool high = false;  // Whether the codec is for the tokens that are kept at higher precision.
  Codec codec;
  bool before_rope = false;  // Whether it quantizes the keys before RoPE.
  // Whether the sinks and a window of recent tokens are kept at higher precision, so that a query
  // sees this codec's output only for distant tokens. This changes how the trellis grid is fitted,
  // and is false for all other grids.
  bool distant = false;

  bool operator==(const CodecUse&) const = default;
};

CodecUse UseOf(const Arm& arm, Side side, bool high, int layer);
// Returns the codec that a probe (a diagnostic measurement) uses. A kCoAttention probe groups
// tokens by their keys, as the setting `ledger` does. It therefore gets a codec with that setting,
// so that the same code fits its groups.
CodecUse UseOf(const Probe& probe);

// Returns the experiment's codecs that may need fitted or user-given arrays in `layer`.
std::vector<CodecUse> FittedUses(const Experiment& experiment, int layer);

// Returns the prefix of the names of this codec's tables, such as "values/high/".
inline std::string TablePrefix(const CodecUse& use) { return TablePrefix(use.side, use.high); }

// Both functions return the codec's tables for one layer, and leave it to the caller to set
// Table::owner, the arm or probe that uses them. TablesOf() takes them from `fitted`. GivenTables()
// takes them from the user's files in `sets`, and fails if one is missing or invalid.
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
