#pragma once

#include <string>
#include <vector>

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/cache/fitted.h"

// Converts between what a codec has fitted and the tables that the coordinator gives every worker.
namespace kvlab {

// One use of a codec in an experiment.
struct CodecUse {
  std::string owner;  // TableOwner()
  Side side = Side::kValues;
  bool high = false;  // Whether it makes the high copy of a keep rule.
  Codec codec;
  bool before_rope = false;  // Whether it quantizes the keys before RoPE.

  bool operator==(const CodecUse&) const = default;
};

CodecUse UseOf(const Arm& arm, Side side, bool high, int layer);
// A co-attention probe's key groups are fitted as those of a ledger.
CodecUse UseOf(const Probe& probe);

// The uses that may have tables in that layer.
std::vector<CodecUse> FittedUses(const Experiment& experiment, int layer);

// What the names of a use's tables start with: "values/high/".
std::string TablePrefix(const CodecUse& use);

// Both leave the tables' owner empty. GivenTables() reads them from the user's folder that the
// codec names, and refuses one that is missing or malformed.
std::vector<Table> TablesOf(const CodecUse& use, const ModelConfig& config, int layer,
                            const FittedCodec& fitted);
std::vector<Table> GivenTables(const CodecUse& use, const ModelConfig& config, int layer,
                               const std::vector<TableSet>& sets);

// The FP8 scales that the checkpoint gives a codec. Refuses scales that its grid cannot use.
FittedCodec FromCheckpoint(const CodecUse& use, const ModelConfig& config, int layer);

// Those scales and the use's fitted tables. Fails if a table is missing or has the wrong size.
FittedCodec FindFitted(const CodecUse& use, const ModelConfig& config, int layer,
                       const std::vector<Table>& tables);

}  // namespace kvlab
