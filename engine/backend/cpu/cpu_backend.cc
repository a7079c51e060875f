#include "engine/backend/cpu/cpu_backend.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "engine/backend/cpu/attention.h"
#include "engine/backend/cpu/cpu_traits.h"
#include "engine/backend/cpu/delta_rule.h"
#include "engine/backend/cpu/gemm.h"
#include "engine/backend/cpu/measurements.h"
#include "engine/backend/cpu/parallel.h"
#include "engine/backend/cpu/quantizers.h"
#include "engine/backend/cpu/received.h"
#include "engine/backend/cpu/simd.h"
#include "engine/backend/formulas.h"
#include "engine/backend/host_backend.h"

namespace kvlab {
namespace {

using cpu::ParallelFor;

template <typename Visit>
void ForEachVector(const Heads& x, const Visit& visit) {
  ParallelFor(x.tokens, [&](int64_t token) {
    for (int head = 0; head < x.heads; ++head) visit(token, head);
  });
}

// With the encoding a constant, the loop compiles to that case alone.
template <Encoding kEncoding>
void DecodeRows(const StoredMatrix& weights, const Matrix& out) {
  ParallelFor(weights.rows, [&](int64_t row) {
    const StoredMatrix source{.encoding = kEncoding, .data = weights.Rows(row, 1).data};
    float* target = out.Row(row);
    for (int64_t i = 0, cols = weights.cols; i < cols; ++i) target[i] = StoredWeight(source, i);
  });
}

void DecodeNf4(const StoredMatrix& weights, float* out) {
  ParallelFor(weights.size() / kNf4Block, [&](int64_t block) {
    std::array<float, 16> levels{};
    for (int code = 0; code < 16; ++code) levels[code] = Nf4Weight(code, weights.absmax[block]);
    const uint8_t* pairs = static_cast<const uint8_t*>(weights.data) + block * (kNf4Block / 2);
    float* target = out + block * kNf4Block;
    for (int64_t i = 0; i < kNf4Block / 2; ++i) {
      target[2 * i] = levels[pairs[i] >> 4];
      target[2 * i + 1] = levels[pairs[i] & 15];
    }
  });
  for (int64_t i = weights.size() / kNf4Block * kNf4Block; i < weights.size(); ++i) {
    out[i] = StoredWeight(weights, i);
  }
}

class CpuBackend final : public HostBackend {
 public:
  std::string Name() const override { return "cpu fp32"; }

  BackendTraits traits() const override { return CpuTraits(omp_get_max_threads()); }

  void Decode(const StoredMatrix& weights, const Matrix& out) override {
    switch (weights.encoding) {
      case Encoding::kF32:
        return DecodeRows<Encoding::kF32>(weights, out);
      case Encoding::kF16:
        return DecodeRows<Encoding::kF16>(weights, out);
      case Encoding::kBf16:
        return DecodeRows<Encoding::kBf16>(weights, out);
      case Encoding::kNf4:
        return DecodeNf4(weights, out.Row(0));
    }
  }

  void Convert(const Heads& x, float factor, const Heads& out) override {
    ForEachVector(x, [&](int64_t t, int h) {
      std::transform(x.Vector(t, h), x.Vector(t, h) + x.dim, out.Vector(t, h),
                     [factor](float value) { return factor * value; });
    });
  }

  void MatMul(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) override {
    cpu::MultiplyTransposed(x, w, accumulate, out);
  }

  void AddBias(const float* bias, const Matrix& x) override {
    ParallelFor(x.rows, [&](int64_t t) {
      std::transform(bias, bias + x.cols, x.Row(t), x.Row(t), std::plus<>());
    });
  }

  void RmsNorm(const Heads& x, const float* weight, float epsilon, const Heads& out) override {
    ForEachVector(x, [&](int64_t t, int h) {
      simd::Normalize(x.Vector(t, h), weight, x.dim, epsilon, out.Vector(t, h));
    });
  }

  void Rope(const float* frequencies, int pairs, int64_t first_position, const Heads& x) override {
    ParallelFor(x.tokens, [&](int64_t t) {
      for (int i = 0; i < pairs; ++i) {
        const float angle = static_cast<float>(first_position + t) * frequencies[i];
        const float cos = std::cos(angle);
        const float sin = std::sin(angle);
        for (int h = 0; h < x.heads; ++h) {
          float* vector = x.Vector(t, h);
          const float first = vector[i];
          vector[i] = first * cos - vector[i + pairs] * sin;
          vector[i + pairs] = vector[i + pairs] * cos + first * sin;
        }
      }
    });
  }

  void Gate(const Heads& gate, Activation activation, const Heads& x) override {
    ForEachVector(x, [&](int64_t t, int h) {
      simd::Gate(gate.Vector(t, h), activation, x.dim, x.Vector(t, h));
    });
  }

  void CausalConv(const Matrix& x, const float* weight, const Matrix& out) override {
    const auto taps = static_cast<int>(x.rows - out.rows + 1);
    ParallelFor(out.rows, [&](int64_t t) {
      simd::ConvolveRow(x.Row(t), x.stride, weight, taps, static_cast<int>(x.cols), out.Row(t));
    });
  }

  void DeltaRule(const DeltaRuleCall& call) override { cpu::DeltaRule(call); }

  void Attend(const AttentionCall& call) override { cpu::Attend(call); }

  void Hadamard(const Matrix& x) override { cpu::Hadamard(x); }

  void CodeRows(const Coding& coding, const Matrix& x) override { cpu::CodeRows(coding, x); }

  void CodeColumns(const Coding& coding, int block, const Matrix& x) override {
    cpu::CodeColumns(coding, block, x);
  }

  void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups, const Matrix& debts,
                        const Matrix& x) override {
    cpu::CodeRowsWithDebt(coding, key_groups, debts, x);
  }

  void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries) override {
    cpu::ChooseEntries(coding, x, entries);
  }

  void SignGroups(const Matrix& x, int bits, int32_t* groups) override {
    cpu::SignGroups(x, bits, groups);
  }

  void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups) override {
    cpu::NearestCentroids(x, centroids, groups);
  }

  void AddAttentionReceived(const ReceivedCall& call) override { cpu::AddAttentionReceived(call); }

  void UnitProfiles(const float* log_sums, const Matrix& x) override {
    cpu::UnitProfiles(log_sums, x);
  }

  void AddRowsByGroup(const Matrix& x, const int32_t* groups, int /*group_count*/,
                      double* sums) override {
    cpu::AddRowsByGroup(x, groups, sums);
  }

  void AddSquaredError(const Matrix& x, const Matrix& y, double* sums) override {
    cpu::AddSquaredError(x, y, sums);
  }

  void FlagBeyond(const Matrix& x, float limit, int32_t* flag) override {
    int32_t found = 0;
#pragma omp parallel for reduction(| : found)
    for (int64_t t = 0; t < x.rows; ++t) {
      for (int64_t i = 0; i < x.cols; ++i) found |= std::abs(x.Row(t)[i]) <= limit ? 0 : 1;
    }
    *flag |= found;
  }

  void ScoreLogits(const Matrix& reference, const Matrix& arm, int32_t first_id,
                   const int32_t* true_ids, TokenScore* scores) override {
    ParallelFor(reference.rows, [&](int64_t t) {
      TokenScore part =
          simd::ScoreRow(reference.Row(t), arm.Row(t), static_cast<int>(arm.cols), first_id);
      if (const int64_t column = true_ids[t] - first_id; column >= 0 && column < arm.cols) {
        part.reference.true_logit = reference.Row(t)[column];
        part.arm.true_logit = arm.Row(t)[column];
      }
      scores[t].Join(part);
    });
  }
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  if (threads > 0) omp_set_num_threads(threads);
  return std::make_unique<CpuBackend>();
}

}  // namespace kvlab
