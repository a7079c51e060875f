#pragma once

#include <string>
#include <vector>

#include "common/job.h"
#include "worker/checkpoint/config.h"
#include "worker/model/fitted.h"

// What is fitted, as the tables that the coordinator stores and hands to every rig.
namespace kvlab {

// One use of a codec in an experiment.
struct CodecUse {
  std::string owner;  // TableOwner()
  Side side = Side::kValues;
  bool high = false;  // Whether it makes the high copy of a keep rule.
  Codec codec;
};

CodecUse UseOf(const Arm& arm, Side side, bool high);
// A co-attention probe's key groups are fitted as those of a ledger.
CodecUse UseOf(const Probe& probe);

// The uses that have tables.
std::vector<CodecUse> FittedUses(const Experiment& experiment);

void AddTables(const CodecUse& use, const ModelConfig& config, int layer, const FittedCodec& fitted,
               std::vector<Table>& tables);

// Fails if a table is missing or has the wrong size.
FittedCodec FindFitted(const CodecUse& use, const ModelConfig& config, int layer,
                       const std::vector<Table>& tables);

}  // namespace kvlab
