#pragma once

#include "common/experiment/experiment.h"

// These give the word that experiment files use for each value of an enum, in numerical order.
namespace kvlab {

inline Words Keywords(Weights) { return {"native", "nf4"}; }
inline Words Keywords(NeedleValues) { return {"number", "uuid"}; }
inline Words Keywords(ProbeKind) { return {"co_attention", "projection_error"}; }

template <typename Enum>
std::string Keyword(Enum value) {
  return Keywords(value).at(static_cast<size_t>(value));
}

}  // namespace kvlab
