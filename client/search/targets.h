#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace kvlab {

class Catalog;
struct Formats;

// An inference engine whose cache formats a search can be limited to.
struct Target {
  const char* name;
  // Returns the formats that the engine's default CUDA build runs fast and correctly for this model
  // on a GPU of that compute capability (86 for 8.6), and adds them to the catalog.
  Formats (*formats)(Catalog& catalog, int capability);
  // Returns how many tokens the engine stores in a layer whose sliding window is `window` tokens.
  int64_t (*window_tokens)(int64_t window, const std::string& family);
  bool decodes_a_layer;     // Whether the engine converts a layer's cache to f16 for attention.
  int64_t context_step;     // The engine rounds the length of its cache up to a multiple of this.
  bool holds_keys_as_gguf;  // Whether it orders each key's channels as a GGUF file does.
};

std::span<const Target> Targets();

inline constexpr const char* kDefaultCard = "RTX 3080";

// Returns ten times the compute capability of an NVIDIA card. `card` is a name, such as "RTX 3080",
// or a compute capability, such as "8.6". Refuses unknown cards and those before Ampere.
int CapabilityOf(const std::string& card);

}  // namespace kvlab
