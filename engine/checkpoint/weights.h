#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/experiment/experiment.h"
#include "engine/architectures/config.h"
#include "engine/quant/stored_matrix.h"

namespace kvlab {

// One of the equal parts, along its first dimension, of a tensor that holds several matrices.
struct TensorPart {
  int index = 0;
  int count = 1;
  bool transposed = false;  // As in StoredMatrix, though MXFP4 never is.
  bool interleaved = false;
};

// A model's configuration and tensors. Names are those of the text model, without the prefix that
// its files use: "embed_tokens.weight", "layers.3.mlp.up_proj.weight", "norm.weight", and
// "lm_head.weight" unless the head is tied. What is returned lives as long as this object.
// For one thread at a time.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  virtual const ModelConfig& config() const = 0;

  // The tensor as its file holds it, seen as [first dimension, product of the others]. Refuses one
  // that is missing, has another shape, or is neither floating-point nor FP8 or MXFP4 with scales.
  virtual StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                              const TensorPart& part = {}) = 0;

  // A linear layer's weight: Tensor(), or its NF4 form, which is made once and kept. One that is
  // quantized already stays as it is.
  virtual StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                              const TensorPart& part = {}) = 0;

  virtual bool Has(const std::string& /*name*/) const { return false; }

  // The stored tensors that nothing has asked for yet, but for those known to take no part in a
  // pass over text. Refuses one that is known to.
  virtual std::vector<std::string> UnusedTensors() const { return {}; }

  // Lets all that has been read so far leave this process's memory. It can still be read.
  virtual void ReleasePages() {}
};

// Maps a Hugging Face model folder. Refuses a cut-off or malformed file, by name. The NF4 forms of
// a large model go to a temporary file in CacheFolder().
std::unique_ptr<WeightSource> OpenWeights(const std::filesystem::path& folder, Weights format,
                                          const RopeScaling& rope = {});

}  // namespace kvlab
