// Takes the place of this folder's other sources in a build without CUDA.

#include "common/error.h"
#include "worker/backend/cuda/cuda_backend.h"

namespace kvlab {

std::unique_ptr<Backend> MakeCudaBackend(const CudaOptions& /*options*/) {
  Fail(ErrorKind::kUnavailable, "no CUDA device: kvlab was built without a CUDA toolkit");
}

}  // namespace kvlab
