#pragma once

#include <string>

namespace kvlab {

inline constexpr const char* kDefaultCard = "RTX 3080";

// The compute capability, times ten, of an NVIDIA card's name or of a text such as "8.6". Refuses
// what it does not know, and cards before Ampere.
int CapabilityOf(const std::string& card);

}  // namespace kvlab
