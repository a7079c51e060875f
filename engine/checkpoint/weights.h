#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/architectures/config.h"
#include "engine/quant/stored_matrix.h"

namespace kvlab {

// Selects one matrix from a tensor that stacks `count` of them along its first dimension, as the
// experts of a layer may be stored.
struct TensorPart {
  int index = 0;
  int count = 1;
  bool transposed = false;  // As in StoredMatrix. MXFP4 ignores it, since it is stored by rows.
  bool interleaved = false;
};

// A model's configuration and weights. Tensors have the names that transformers gives them, without
// the prefix of the text model: "embed_tokens.weight", "layers.3.mlp.up_proj.weight", and
// "lm_head.weight" unless the head is tied. A returned matrix stays valid as long as this object.
// It is not thread-safe.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  virtual const ModelConfig& config() const = 0;

  // Returns the tensor as its file holds it, as a matrix of [first dimension, all the others].
  // Refuses a tensor that is missing, has another shape or is in an unknown encoding.
  virtual StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                              const TensorPart& part = {}) = 0;

  // The same for a linear layer. If the experiment asks for NF4, this quantizes a weight that is
  // not yet quantized, once, and keeps the result.
  virtual StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                              const TensorPart& part = {}) = 0;

  virtual bool Has(const std::string& /*name*/) const { return false; }

  // Call this after asking for every tensor that a pass needs. It returns the configuration's
  // warnings and one about unused tensors, and refuses an unused one that would change the model.
  virtual std::vector<std::string> Warnings() const { return {}; }

  // Lets the weights that have been read leave this process's memory. They can still be read.
  virtual void ReleasePages() {}
};

}  // namespace kvlab
