#pragma once

#include <functional>
#include <map>
#include <string>

#include "engine/backend/arena.h"
#include "engine/backend/backend.h"
#include "engine/checkpoint/weights.h"

namespace kvlab {

// Adds up the sizes of a model's tensors, in the form in which a GPU is sent them.
class WeightTally {
 public:
  // `linear` says that the matrix comes from WeightSource::Linear(), and so may become NF4.
  void AddMatrix(const StoredMatrix& matrix, bool linear = false);
  void AddVector(int64_t floats);

  // Returns the most bytes per weight that any matrix takes when it is uploaded. Here and in
  // Bytes(), `type` is the type that the GPU computes in. A matrix that is decoded on the host is
  // uploaded in that type.
  int64_t widest(Type type = Type::kF32) const;
  // The bytes that ResidentWeights needs for all the tensors.
  int64_t Bytes(Weights format, Type type = Type::kF32) const;

 private:
  int64_t widest_ = 0;
  int64_t as_stored_ = 0;
  int64_t in_nf4_ = 0;
  // The bytes of the linear layers' matrices that the host decodes, in fp32 and in bf16. The totals
  // above leave these matrices out.
  int64_t decoded_f32_ = 0;
  int64_t decoded_bf16_ = 0;
};

// Starts uploading a matrix into `room`. Pass the result to Backend::Decode() to dequantize it. For
// a GPU, a matrix with a `decoder` is first dequantized on the host, and is sent in the backend's
// type.
StoredMatrix StageMatrix(Backend& backend, const StoredMatrix& host, Arena& room);

// Keeps all of a model's weights on a GPU, still quantized, so that each is uploaded only once. A
// tensor is uploaded when a pass first asks for it.
class ResidentWeights {
 public:
  ResidentWeights(Backend& backend, int64_t bytes)
      : backend_(backend),
        memory_(backend.Allocate(bytes, Place::kDevice)),
        free_(memory_.get(), bytes) {}

  // Returns the device's copy of the tensor `name`, for Backend::Decode(). `index` tells apart the
  // matrices of a stacked tensor, such as one for each expert. The first request calls `read` for
  // the host's copy, and uploads that.
  StoredMatrix Find(const std::string& name, int index, const std::function<StoredMatrix()>& read);

  // Like Find(), for a large unquantized matrix of `model`, such as the embeddings. Any operation
  // may read the result, not just Decode().
  StoredMatrix FindTable(WeightSource& model, const StoredMatrix& table);

 private:
  Backend& backend_;
  Buffer memory_;
  Arena free_;
  std::map<std::pair<std::string, int>, StoredMatrix> tensors_;
  std::map<std::pair<const void*, int64_t>, StoredMatrix> tables_;  // By host address and size.
};

}  // namespace kvlab
