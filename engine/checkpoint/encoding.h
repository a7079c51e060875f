#pragma once

#include "common/base/json_fields.h"
#include "engine/checkpoint/tensor_store.h"

namespace kvlab {

// Reads the matrices that a checkpoint stores in one encoding, such as FP8. Each subclass has a
// file in encodings/, and a row in the table in encoding.cc.
class WeightEncoding {
 public:
  virtual ~WeightEncoding() = default;

  // This is called with config.json's quantization_config if its quant_method names this encoding.
  // It refuses settings that it does not support, and may add warnings to `config`.
  virtual void Configure(const JsonField& /*settings*/, ModelConfig& /*config*/) {}

  // Whether `store` has the matrix `name` in this encoding, perhaps as tensors with other names.
  virtual bool Holds(const TensorStore& store, const std::string& name) const = 0;

  // Checks the tensors' dtypes and shapes, and returns a view of them. This is called in every
  // forward pass, and to estimate a run's cost, so it must not read the weights.
  virtual StoredMatrix Read(TensorStore& store, const MatrixRequest& request) = 0;

 protected:
  // Makes Read()'s result for an encoding that the backends have no kernel for. The rows that
  // `decoder` gives are used as they are. So if `request.part` says that the matrix is stacked with
  // others, transposed or interleaved, Read() must undo that in `decoder` or refuse the tensor.
  StoredMatrix DecodedOnHost(const MatrixRequest& request, RowDecoder decoder) {
    const RowDecoder& kept = decoders_[{request.name, request.part.index}] = std::move(decoder);
    return {.rows = request.rows, .cols = request.cols, .decoder = &kept};
  }

 private:
  std::map<std::pair<std::string, int>, RowDecoder> decoders_;
};

struct Quantization {
  bool cache_is_fp8 = true;  // False if the checkpoint's KV-cache scales are not for FP8.
  // Each matrix is read by the first of these encodings whose Holds() returns true for it.
  std::vector<std::unique_ptr<WeightEncoding>> encodings;
};

// `json` is the text of config.json. `modelopt_json` is that of hf_quant_config.json, if there is
// one. ModelOpt writes its settings there, and only its newer versions repeat them in config.json.
Quantization ReadQuantization(std::string_view json, ModelConfig& config,
                              std::string_view modelopt_json = {});

// The next three functions are helpers for WeightEncoding::Configure(). This one throws if
// `settings` gives any of `keys` a value other than false.
void RefuseSettings(const JsonField& settings, std::initializer_list<const char*> keys);
// Reads how many of a row's weights share a scale. -1 means the whole row, and the default is 128.
int64_t GroupSize(const JsonField& setting);
// Warns, once, that the checkpoint is meant to run with rounded activations.
void WarnOfActivations(ModelConfig& config);

// Removes the scales for rounding activations from `store`, and warns if there were any.
void DropActivationScales(TensorStore& store, ModelConfig& config);

std::unique_ptr<WeightSource> MakeWeightSource(ModelConfig config, TensorStore store,
                                               Quantization quantization, Weights format);

}  // namespace kvlab
