// Takes the place of this folder's other sources in a build without CUDA.

#include "engine/backend/cuda/cards.h"
#include "engine/backend/cuda/cuda_backend.h"

namespace kvlab {
namespace {

[[noreturn]] void FailWithoutCuda() { throw NoCard("kvlab was built without a CUDA toolkit"); }

}  // namespace

std::vector<std::string> CudaCardIds() { FailWithoutCuda(); }

int64_t CudaFreeBytes(int /*device*/) { FailWithoutCuda(); }

std::unique_ptr<Backend> MakeCudaBackend(const CudaOptions& /*options*/) { FailWithoutCuda(); }

}  // namespace kvlab
