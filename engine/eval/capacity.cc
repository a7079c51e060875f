#include "engine/eval/capacity.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <random>

#include "common/base/error.h"
#include "engine/backend/owned_matrix.h"

namespace kvlab {
namespace {

// Take the best of three timings, because the first may include compiling and page faults.
constexpr Timing kBrief{.batches = 3};
// Once a call takes this long, its timing is reliable and no larger size is tried.
constexpr double kLongEnoughSeconds = 0.004;
constexpr int64_t kSmallestSize = 8;
// A benchmark's size is the side of its square matrices, or its number of attention queries. On a
// CPU, kLongEnoughSeconds does not apply below this size, because such a small run can be slow just
// from waiting for its threads to wake.
constexpr int64_t kSmallestTellingCpuSize = 256;
constexpr int64_t kLargestCpuSize = 2048;
constexpr int64_t kLargestCardSize = 4096;

// Benchmarks need random inputs, because a GPU draws less power on zeros and so runs faster.
OwnedMatrix RandomMatrix(Backend& backend, int64_t rows, int64_t cols) {
  constexpr int64_t kPeriod = 4099;  // The numbers repeat with a prime period, so that rows differ.
  std::mt19937 random(rows);
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * cols);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = i < kPeriod ? normal(random) : values[i - kPeriod];
  }
  OwnedMatrix matrix(backend, rows, cols);
  UploadFloats(backend, values, matrix.view());
  return matrix;
}

// Times `call`, which must write to `out`. After each batch of calls, it downloads a row of `out`
// to wait until the device has finished them.
double CallsPerSecond(Backend& backend, const Matrix& out, const Timing& timing,
                      const std::function<void()>& call) {
  double best = 0;
  int64_t repeats = 1;
  for (int batches = 0; batches < timing.batches;) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < repeats; ++i) call();
    DownloadFloats(backend, out.Rows(0, 1));
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (took.count() <= timing.seconds) {
      repeats *= 2;
      continue;
    }
    best = std::max(best, static_cast<double>(repeats) / took.count());
    ++batches;
  }
  return best;
}

struct SquareProduct {
  int64_t size;

  double Flops() const { return 2.0 * static_cast<double>(size * size * size); }
  int64_t Values() const { return 3 * size * size; }
  double Rate(Backend& backend) const { return ProductRate(backend, size, size, size, kBrief); }
};

// A benchmark of attention, for the last `size` queries of a span of 4 * size tokens.
struct LateAttention {
  static constexpr int kDim = 128;

  int64_t size;
  int64_t span = 4 * size;
  int heads = static_cast<int>(std::clamp<int64_t>(size / 32, 1, 8));
  int kv_heads = std::max(heads / 4, 1);

  double Flops() const {
    const int64_t pairs = size * (span - size / 2);
    return 4.0 * heads * kDim * static_cast<double>(pairs);
  }
  int64_t Values() const { return 2 * size * heads * (kDim + 1) + 2 * span * kv_heads * kDim; }

  double Rate(Backend& backend) const {
    const OwnedMatrix queries = RandomMatrix(backend, size, heads * kDim);
    const OwnedMatrix keys = RandomMatrix(backend, kv_heads * span, kDim);
    const OwnedMatrix values = RandomMatrix(backend, kv_heads * span, kDim);
    const OwnedMatrix out(backend, size, heads * kDim);
    const Buffer log_sum = backend.Allocate(size * heads * SizeOf(Type::kF32), Place::kDevice);
    const AttentionCall call{.queries = AsHeads(queries.view(), heads),
                             .first_query = span - size,
                             .keys = AsStackedHeads(keys.view(), kv_heads),
                             .values = AsStackedHeads(values.view(), kv_heads),
                             .out = AsHeads(out.view(), heads),
                             .log_sum = static_cast<float*>(log_sum.get())};
    return Flops() * CallsPerSecond(backend, out.view(), kBrief, [&] { backend.Attend(call); });
  }
};

// Returns the best rate of the benchmark `Trial` within `room` bytes. No single size suits every
// device, so the size is doubled until a call takes long enough to time.
template <typename Trial>
double BestRate(Backend& backend, int64_t room) {
  const BackendTraits traits = backend.traits();
  const int64_t largest = traits.discrete ? kLargestCardSize : kLargestCpuSize;
  double best = 0;
  for (int64_t size = kSmallestSize; size <= largest; size *= 2) {
    const Trial trial{size};
    if (trial.Values() * SizeOf(traits.type) > room) break;
    try {
      best = std::max(best, trial.Rate(backend));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kOutOfMemory) throw;
      break;
    }
    const bool telling = traits.discrete || size >= kSmallestTellingCpuSize;
    if (telling && trial.Flops() / best >= kLongEnoughSeconds) break;
  }
  return best;
}

}  // namespace

double ProductRate(Backend& backend, int64_t tokens, int64_t inputs, int64_t outputs,
                   const Timing& timing) {
  const OwnedMatrix x = RandomMatrix(backend, tokens, inputs);
  const OwnedMatrix w = RandomMatrix(backend, outputs, inputs);
  const OwnedMatrix out(backend, tokens, outputs);
  return 2.0 * static_cast<double>(tokens * inputs * outputs) *
         CallsPerSecond(backend, out.view(), timing,
                        [&] { backend.MatMul(x.view(), w.view(), false, out.view()); });
}

Capacity MeasureCapacity(Backend& backend, int64_t memory_limit) {
  const int64_t held = backend.meter().held();
  int64_t memory = backend.FreeBytes() + held;
  if (memory_limit > 0) memory = std::min(memory, memory_limit);
  return {memory, BestRate<SquareProduct>(backend, memory - held),
          BestRate<LateAttention>(backend, memory - held)};
}

}  // namespace kvlab
