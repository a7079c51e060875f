#pragma once

#include <string>
#include <vector>

#include "common/experiment/experiment.h"

// The words of experiment files for each enumeration, in the order of its values.
namespace kvlab {

using Words = std::vector<std::string>;

inline Words Keywords(Weights) { return {"native", "nf4"}; }
inline Words Keywords(Basis) { return {"none", "hadamard", "output"}; }
inline Words Keywords(Axis) { return {"token", "channel"}; }
inline Words Keywords(KeyGrouping) { return {"none", "sign", "kmeans", "random"}; }
inline Words Keywords(Ranking) { return {"causal", "whole_run", "scored"}; }
inline Words Keywords(Demote) { return {"original", "stored"}; }
inline Words Keywords(NeedleValues) { return {"number", "uuid"}; }
inline Words Keywords(ProbeKind) { return {"co_attention", "projection_error"}; }

template <typename Enum>
std::string Keyword(Enum value) {
  return Keywords(value).at(static_cast<size_t>(value));
}

}  // namespace kvlab
