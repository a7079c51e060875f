#include "engine/backend/reference/host_backend.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "common/base/error.h"
#include "engine/backend/host_memory.h"
#include "engine/quant/balanced_tile.h"
#include "engine/quant/key_groups.h"

namespace kvlab {
namespace {

constexpr int64_t kTrimThreshold = 1 << 20;
constexpr int64_t kHugePage = 2 << 20;

}  // namespace

Buffer HostBackend::Allocate(int64_t bytes, Place /*place*/) {
  if (bytes == 0) return {};
  void* data = nullptr;
  if (posix_memalign(&data, bytes < kHugePage ? kBufferAlignment : kHugePage, bytes) != 0) {
    Fail(ErrorKind::kOutOfMemory, "cannot allocate {} bytes; {} are free", bytes, FreeBytes());
  }
  // Matrix products stride across many pages, so huge pages save TLB misses.
  if (bytes >= kHugePage) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  meter().Add(bytes);
  return {data, [this, bytes](void* allocation) {
            std::free(allocation);
            // Without a trim, glibc keeps freed aligned blocks in RAM but often cannot reuse them.
            if (bytes >= kTrimThreshold) malloc_trim(0);
            meter().Remove(bytes);
          }};
}

int64_t HostBackend::FreeBytes() const { return AvailableHostBytes(); }

void HostBackend::Copy(const void* from, int64_t bytes, void* to) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void HostBackend::Zero(void* to, int64_t bytes) {
  if (bytes > 0) std::memset(to, 0, bytes);
}

void HostBackend::Decode(const StoredMatrix& weights, const Matrix& out) {
  std::vector<float> room;
  const StoredMatrix stored = weights.WithData(room);
  ForEach(weights.rows, [&](int64_t row) {
    for (int i = 0; i < weights.cols; ++i) out.Row(row)[i] = WeightAt(stored, row, i);
  });
}

void HostBackend::CopyRows(const Matrix& from, const int32_t* rows, int64_t count,
                           const Matrix& to) {
  ForEach(count, [&](int64_t i) { std::copy_n(from.Row(rows[i]), from.cols, to.Row(rows[i])); });
}

void HostBackend::GatherRows(const Matrix& from, const int32_t* rows, const Matrix& to) {
  ForEach(to.rows, [&](int64_t i) { std::copy_n(from.Row(rows[i]), from.cols, to.Row(i)); });
}

void HostBackend::AddRows(const Matrix& x, const RowTargets& targets, const Matrix& sums) {
  ForEach(x.rows, [&](int64_t first) {
    if (targets.Row(first) < 0) return;
    float* sum = sums.Row(targets.Row(first));
    if (targets.from_zero) std::fill_n(sum, x.cols, 0.0F);
    for (int64_t t = first; t >= 0; t = targets.After(t)) {
      std::transform(sum, sum + x.cols, x.Row(t), sum,
                     [weight = targets.Weight(t)](float before, float value) {
                       return before + weight * value;
                     });
    }
  });
}

void HostBackend::Route(const Matrix& logits, int count, bool over_chosen, int32_t* chosen,
                        float* weights) {
  ForEach(logits.rows, [&](int64_t t) {
    RouteToken(logits.Row(t), static_cast<int>(logits.cols), count, over_chosen, chosen + t * count,
               weights + t * count);
  });
}

void HostBackend::Convert(const Heads& x, float factor, const Heads& out) {
  ForEach(x.tokens, [=](int64_t t) {
    for (int h = 0; h < x.heads; ++h) {
      for (int i = 0; i < x.dim; ++i) StoreElement(out, t, h, i, factor * LoadElement(x, t, h, i));
    }
  });
}

void HostBackend::MergeAttention(const Heads& part, const float* part_log_sum, float* out,
                                 float* log_sum) {
  ForEach(part.tokens * part.heads, [&](int64_t row) {
    const MergeWeights weights(log_sum[row], part_log_sum[row]);
    const float* from = part.Vector(row / part.heads, static_cast<int>(row % part.heads));
    float* to = out + row * part.dim;
    for (int i = 0; i < part.dim; ++i) to[i] = weights.first * to[i] + weights.second * from[i];
    log_sum[row] = weights.log_sum;
  });
}

void HostBackend::AddBias(const float* bias, const Matrix& x) {
  ForEach(x.rows, [&](int64_t t) {
    std::transform(bias, bias + x.cols, x.Row(t), x.Row(t), std::plus<>());
  });
}

void HostBackend::AddOuterProducts(const Heads& x, const Heads& y, const Heads& sums) {
  constexpr int64_t kTokensAtOnce = 512;
  std::vector<float> room((x.dim + y.dim) * kTokensAtOnce);
  const Matrix transposed{room.data(), Type::kF32, x.dim + y.dim, kTokensAtOnce, kTokensAtOnce};
  for (int head = 0; head < x.heads; ++head) {
    for (int64_t first = 0; first < x.tokens; first += kTokensAtOnce) {
      const Matrix both = transposed.Cols(0, std::min(kTokensAtOnce, x.tokens - first));
      Transpose(*this, x.Head(head).Rows(first, both.cols), both.Rows(0, x.dim));
      Transpose(*this, y.Head(head).Rows(first, both.cols), both.Rows(x.dim, y.dim));
      MatMul(both.Rows(0, x.dim), both.Rows(x.dim, y.dim), true, sums.Head(head));
    }
  }
}

void HostBackend::AddRmsNorm(const Matrix& x, const float* weight, float epsilon,
                             const Matrix& sums) {
  RmsNorm(AsHeads(x), weight, epsilon, AsHeads(x));
  AddRows(x, {}, sums);
}

void HostBackend::CodeBalanced(const Coding& coding, const Balancing& call) {
  ForEach(call.tiles,
          [&](int64_t tile) { BalancedTile(call, tile).Code(coding, SingleThread<>{}); });
}

void HostBackend::SignGroups(const Matrix& x, int bits, int32_t* groups) {
  ForEach(x.rows, [&](int64_t t) { groups[t] = SignGroup(x.Row(t), bits); });
}

void HostBackend::FlagBeyond(const Matrix& x, float limit, int32_t* flag) {
  int32_t found = 0;
#pragma omp parallel for reduction(| : found) if (threaded_)
  for (int64_t t = 0; t < x.rows; ++t) {
    for (int64_t i = 0; i < x.cols; ++i) found |= std::abs(x.Row(t)[i]) <= limit ? 0 : 1;
  }
  *flag |= found;
}

}  // namespace kvlab
