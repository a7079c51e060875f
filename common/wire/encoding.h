#pragma once

#include <string>

#include "common/job/job.h"

// Structs as the bytes of their messages, for storage. Decoding fails on damaged bytes.
namespace kvlab {

std::string Encode(const Experiment& experiment);
std::string Encode(const Prepared& prepared);
std::string Encode(const ArmBatch& batch);

Experiment DecodeExperiment(const std::string& bytes);
Prepared DecodePrepared(const std::string& bytes);

}  // namespace kvlab
