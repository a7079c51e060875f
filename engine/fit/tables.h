#pragma once

#include <string>
#include <vector>

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/cache/fitted.h"

// What is fitted, as the tables that the coordinator stores and hands to every rig.
namespace kvlab {

// One use of a codec in an experiment.
struct CodecUse {
  std::string owner;  // TableOwner()
  Side side = Side::kValues;
  bool high = false;  // Whether it makes the high copy of a keep rule.
  Codec codec;
  bool before_rope = false;  // Whether it is given keys that have yet to be turned.

  bool operator==(const CodecUse&) const = default;
};

CodecUse UseOf(const Arm& arm, Side side, bool high, int layer);
// A co-attention probe's key groups are fitted as those of a ledger.
CodecUse UseOf(const Probe& probe);

// The uses that may have tables in that layer.
std::vector<CodecUse> FittedUses(const Experiment& experiment, int layer);

// What the names of a use's tables start with: "values/high/".
std::string TablePrefix(const CodecUse& use);

// These two give tables with no owner. The second takes them from the set that the codec names, and
// refuses one that lacks a part or has it in the wrong shape or order.
std::vector<Table> TablesOf(const CodecUse& use, const ModelConfig& config, int layer,
                            const FittedCodec& fitted);
std::vector<Table> GivenTables(const CodecUse& use, const ModelConfig& config, int layer,
                               const std::vector<TableSet>& sets);

// The part of a FittedCodec that the checkpoint gives. Refuses scales that the grid needs and
// cannot use.
FittedCodec FromCheckpoint(const CodecUse& use, const ModelConfig& config, int layer);

// That, with the use's tables. Fails if a table is missing or has the wrong size.
FittedCodec FindFitted(const CodecUse& use, const ModelConfig& config, int layer,
                       const std::vector<Table>& tables);

}  // namespace kvlab
