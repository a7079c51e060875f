#pragma once

#include <string>

#include "common/job/job.h"

// These convert structs to and from serialized Protobuf, for storage. Damaged bytes throw an Error.
namespace kvlab {

std::string Encode(const Experiment& experiment);
std::string Encode(const Prepared& prepared);
std::string Encode(const ArmBatch& batch);

Experiment DecodeExperiment(const std::string& bytes);
Prepared DecodePrepared(const std::string& bytes);

}  // namespace kvlab
