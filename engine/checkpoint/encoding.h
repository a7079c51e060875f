#pragma once

#include "common/base/json_fields.h"
#include "engine/checkpoint/tensor_store.h"

namespace kvlab {

// Reads the matrices that a checkpoint stores in one encoding, such as FP8. Each subclass has a
// file in encodings/, and a row in the table in encoding.cc.
class WeightEncoding {
 public:
  virtual ~WeightEncoding() = default;

  // Is given the quantization_config of config.json, if its quant_method names this encoding. It
  // refuses settings that it cannot run, and may add warnings to `config`.
  virtual void Configure(const JsonField& /*settings*/, ModelConfig& /*config*/) {}

  // Whether the store holds the named matrix in this encoding, under whatever names that uses.
  virtual bool Holds(const TensorStore& store, const std::string& name) const = 0;

  // Checks the tensors' dtypes and shapes, and returns a view of them. This is called in every
  // pass and by `kvctl plan`, so it must not read the weights.
  virtual StoredMatrix Read(TensorStore& store, const MatrixRequest& request) = 0;

 protected:
  // Read() returns this if the backends have no kernel for the encoding. The decoder gives rows as
  // the request sees them, so Read() must honour or refuse all of `request.part`.
  StoredMatrix DecodedOnHost(const MatrixRequest& request, RowDecoder decoder) {
    const RowDecoder& kept = decoders_[{request.name, request.part.index}] = std::move(decoder);
    return {.rows = request.rows, .cols = request.cols, .decoder = &kept};
  }

 private:
  std::map<std::pair<std::string, int>, RowDecoder> decoders_;
};

// How a checkpoint says that it is quantized.
struct Quantization {
  std::string method;        // Its quant_method. Empty if the weights are not quantized.
  bool cache_is_fp8 = true;  // False if its scales for the KV cache are for another format.
  std::vector<std::unique_ptr<WeightEncoding>> encodings;  // They are asked in this order.
};

// Reads the text of config.json. Refuses a quant_method that has no encoding.
Quantization ReadQuantization(std::string_view json, ModelConfig& config);

// Serves the store's tensors through the encodings.
std::unique_ptr<WeightSource> MakeWeightSource(ModelConfig config, TensorStore store,
                                               Quantization quantization, Weights format);

}  // namespace kvlab
