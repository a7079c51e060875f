#include "engine/backend/cpu/cpu_backend.h"

#include <omp.h>

#include "engine/backend/cpu/cpu_traits.h"
#include "engine/backend/cpu/operations.h"
#include "engine/backend/reference/host_backend.h"

namespace kvlab {
namespace {

class CpuBackend final : public HostBackend {
 public:
  CpuBackend() : HostBackend(/*threaded=*/true) {}

  std::string Name() const override { return "cpu fp32"; }
  BackendTraits traits() const override { return CpuTraits(omp_get_max_threads()); }

  void Decode(const StoredMatrix& weights, const Matrix& out) override {
    if (!weights.flat() && !weights.quantized()) return HostBackend::Decode(weights, out);
    cpu::Decode(weights, out);
  }

#define KVLAB_RUN(Name, parameters, arguments) \
  void Name parameters override { cpu::Name arguments; }
  KVLAB_TUNED_OPERATIONS(KVLAB_RUN)
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  if (threads > 0) omp_set_num_threads(threads);
  return std::make_unique<CpuBackend>();
}

}  // namespace kvlab
