#pragma once

#include "engine/checkpoint/encoding.h"
#include "engine/checkpoint/encodings/unpacking.h"
#include "engine/quant/run_decoder.h"
#include "engine/quant/stored_weights.h"

namespace kvlab {

// Views a tensor of BF16, F16 or F32 numbers as a flat array.
struct StoredFloats {
  float operator[](int64_t index) const {
    return StoredWeight({.encoding = encoding, .data = data}, index);
  }

  Encoding encoding = Encoding::kF32;
  const char* data = nullptr;
};

// The tensors of a linear module whose weight is quantized. The methods take a tensor's name within
// the module, such as "qweight". Those that return a view mark the tensor as used, and refuse one
// that is missing or has another dtype or shape.
struct PackedModule {
  const RawTensor* Find(const std::string& name) const { return store.Find(prefix + name); }
  const RawTensor& Use(const std::string& name) const { return store.Use(prefix + name); }

  const char* Bytes(const std::string& name, std::string_view dtype,
                    const std::vector<int64_t>& shape) const;
  // If `shape` is empty, this accepts any tensor with exactly one element, such as [] or [1, 1].
  StoredFloats Floats(const std::string& name, const std::vector<int64_t>& shape) const;

  [[noreturn]] void Reject(const std::string& name, std::string_view problem) const {
    store.Reject(prefix + name, "{}", problem);
  }

  TensorStore& store;
  std::string prefix;  // Such as "layers.3.mlp.up_proj.".
  int64_t rows = 0;    // The module's outputs.
  int64_t cols = 0;    // The module's inputs.
};

// Whether `name` has the form MODULE.weight, and `store` has the tensor MODULE.`tensor`.
bool ModuleHas(const TensorStore& store, const std::string& name, const std::string& tensor);

// An encoding that stores a linear module's weight as several tensors, and is decoded on the host.
class PackedEncoding : public WeightEncoding {
 public:
  StoredMatrix Read(TensorStore& store, const MatrixRequest& request) override;

 protected:
  // Checks the module's tensors, and returns the decoder of its whole weight.
  virtual RunDecoder Open(const PackedModule& module) = 0;

  // Returns which columns share a scale. Each group has `size` consecutive columns, unless the
  // module has the tensor `index`, which lists each column's group. Checkpoints that were quantized
  // in activation order ("act-order") need that tensor. Only the first call checks its contents.
  ColumnGroups GroupsOf(const PackedModule& module, int64_t size, const std::string& index);

 private:
  // Maps the address of each index that has been checked to whether it reorders the columns.
  std::map<const char*, bool> reorders_;
};

}  // namespace kvlab
