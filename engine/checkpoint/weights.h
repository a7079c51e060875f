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
  bool transposed = false;   // It is stored column by column. MXFP4 ignores this.
  bool interleaved = false;  // Stored rows alternate between the matrix's first and second halves.
};

// A model's configuration and weights. Tensors have the names that transformers gives them, without
// the prefix of the text model: "embed_tokens.weight", "layers.3.mlp.up_proj.weight", and
// "lm_head.weight" unless the head is tied. A returned matrix stays valid for as long as this
// object lives. This class is not thread-safe.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  virtual const ModelConfig& config() const = 0;

  // Returns the tensor `name`, or the matrix in it that `part` selects, in the encoding that its
  // file uses. For a whole tensor, `rows` is its first dimension and `cols` is the product of the
  // others. Refuses a tensor that is missing, has another shape or is in an unknown encoding.
  virtual StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                              const TensorPart& part = {}) = 0;

  // Like Tensor(), for a linear layer's weight. If the experiment asks for NF4 and the weight is
  // not quantized, this quantizes it on the first call and keeps the result.
  virtual StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                              const TensorPart& part = {}) = 0;

  // Returns kNf4 if Linear() quantizes weights, and otherwise kNative.
  virtual Weights format() const { return Weights::kNative; }

  virtual bool Has(const std::string& /*name*/) const { return false; }

  // Returns warnings about the configuration and about unused tensors, so call it after requesting
  // every tensor that the model needs. Refuses an unused tensor that would change the output.
  virtual std::vector<std::string> Warnings() const { return {}; }

  // Drops the weights' mapped pages from the process's memory. Reading them loads them again.
  virtual void ReleasePages() {}
};

}  // namespace kvlab
