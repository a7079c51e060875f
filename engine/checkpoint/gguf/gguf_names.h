#pragma once

#include <functional>
#include <optional>
#include <string>

#include "engine/architectures/config.h"
#include "engine/checkpoint/gguf/gguf_file.h"

namespace kvlab {

// Maps an index in transformers' layout to the index in the file. A null IndexMap leaves every
// index unchanged.
using IndexMap = std::function<int64_t(int64_t)>;

// Says where llama.cpp's converter puts one of transformers' tensors, and what it does to it.
struct GgufPlace {
  std::string name;
  int expert = 0;  // The tensor is number `expert` in a stack of `experts`.
  int experts = 1;
  // If `stored_rows` is not 0, the file's tensor has that many rows, and holds other matrices too.
  int64_t stored_rows = 0;
  int64_t first_row = 0;  // This is added to the result of `row`.
  IndexMap row;
  IndexMap column;
  bool negated_exp = false;  // The file holds -exp(x) for each x.
};

// `name` is the tensor's name in transformers, such as "layers.3.mlp.up_proj.weight". Returns
// nothing if GGUF has no name for that tensor. The result may name a tensor that `tensors` lacks.
std::optional<GgufPlace> PlaceInGguf(const ModelConfig& config, const GgufTensors& tensors,
                                     const std::string& name);

}  // namespace kvlab
