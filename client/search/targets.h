#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace kvlab {

class Catalog;
struct Formats;

// An inference engine that a search can keep to.
struct Target {
  const char* name;
  // What its default CUDA build runs fast and right, for the catalog's model on a card of that
  // compute capability (86 for 8.6). The formats are added to the catalog.
  Formats (*formats)(Catalog& catalog, int capability);
  // The tokens that it holds in a layer with that window, in a model of that family.
  int64_t (*window_tokens)(int64_t window, const std::string& family);
  bool decodes_a_layer;  // It converts a quantized layer to f16 to attend over it.
};

std::span<const Target> Targets();

}  // namespace kvlab
