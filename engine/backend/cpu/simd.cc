#include "engine/backend/cpu/simd.h"

#include <algorithm>
#include <array>
#include <vector>

#include "engine/backend/formulas.h"
#include "engine/quant/grid_coding.h"
#include "engine/quant/hadamard.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backend/cpu/simd.cc"
#include <hwy/foreach_target.h>
// foreach_target.h compiles this file once for each instruction set. It must be included before the
// headers below.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "engine/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

template <typename D, typename V>
HWY_INLINE V TimesSigmoid(D d, V numerator, V x) {
  const V limit = hn::Set(d, -80.0F);
  const V bounded = hn::IfThenElse(hn::Lt(x, limit), limit, x);
  return hn::Div(numerator, hn::Add(hn::Set(d, 1.0F), ExpOrZero(d, hn::Neg(bounded))));
}

float SquaredLength(const float* x, int size) { return Dot(x, x, size); }

void Normalize(const float* x, const float* weight, int size, float epsilon, float* out) {
  const float factor = NormFactor(Dot(x, x, size), size, epsilon);
  ForEach(size, [=](auto d, int i) HWY_ATTR {
    const auto unit = hn::Mul(hn::LoadU(d, x + i), hn::Set(d, factor));
    hn::StoreU(hn::Mul(unit, hn::LoadU(d, weight + i)), d, out + i);
  });
}

// Returns min(x, limit). Unlike Highway's Min(), it always returns NaN if `x` is NaN.
template <typename V>
HWY_INLINE V AtMost(V x, V limit) {
  return hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

void Gate(const float* gate, Activation activation, int size, float* x) {
  ForEach(size, [=](auto d, int i) HWY_ATTR {
    auto g = hn::LoadU(d, gate + i);
    auto value = hn::LoadU(d, x + i);
    auto argument = g;
    if (activation == Activation::kGelu) {
      argument =
          hn::Mul(g, hn::MulAdd(hn::Mul(g, g), hn::Set(d, kGeluCubic), hn::Set(d, kGeluLinear)));
    } else if (activation == Activation::kClampedSilu) {
      const auto limit = hn::Set(d, kClampedLimit);
      g = AtMost(g, limit);
      value = hn::Sub(hn::Set(d, 1.0F), AtMost(hn::Neg(AtMost(value, limit)), limit));
      argument = hn::Mul(g, hn::Set(d, kClampedSlope));
    }
    const auto numerator = activation == Activation::kSigmoid ? value : hn::Mul(value, g);
    hn::StoreU(TimesSigmoid(d, numerator, argument), d, x + i);
  });
}

// Computes x = cap * tanh(x / cap), using the identity tanh(y) = 2 sigmoid(2 y) - 1.
void SoftCap(float cap, int size, float* x) {
  ForEach(size, [=](auto d, int i) HWY_ATTR {
    const auto doubled = hn::Mul(hn::LoadU(d, x + i), hn::Set(d, 2 / cap));
    hn::StoreU(hn::Sub(TimesSigmoid(d, hn::Set(d, 2 * cap), doubled), hn::Set(d, cap)), d, x + i);
  });
}

void ConvolveRow(const float* x, int64_t stride, const float* weight, int taps, int size,
                 float* out) {
  ForEach(size, [=](auto d, int i) HWY_ATTR {
    auto sum = hn::Zero(d);
    for (int64_t j = 0; j < taps; ++j) {
      sum = hn::MulAdd(hn::LoadU(d, x + j * stride + i), hn::LoadU(d, weight + j * size + i), sum);
    }
    hn::StoreU(TimesSigmoid(d, sum, sum), d, out + i);
  });
}

float Max(const float* x, int size) {
  const Full d;
  auto even = hn::Set(d, -INFINITY);
  auto odd = even;
  int i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    even = hn::Max(even, hn::LoadU(d, x + i));
    odd = hn::Max(odd, hn::LoadU(d, x + i + kLanes));
  }
  float max = hn::GetLane(hn::MaxOfLanes(d, hn::Max(even, odd)));
  for (; i < size; ++i) max = std::max(max, x[i]);
  return max;
}

float ExpAndSum(float* x, int size, float shift) {
  return Sum(size, [=](auto d, int i) HWY_ATTR {
    const auto weight = ExpOrZero(d, hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift)));
    hn::StoreU(weight, d, x + i);
    return weight;
  });
}

void AddScaled(const float* x, double factor, int size, double* sums) {
  for (int i = 0; i < size; ++i) sums[i] += factor * x[i];
}

LogitSummary FindBest(const float* logits, int size, int32_t first_id) {
  const float max = Max(logits, size);
  const auto index = static_cast<int32_t>(std::find(logits, logits + size, max) - logits);
  return {.max = max, .best = first_id + index};
}

// Adds the logits [begin, end) to the sums in `score`. The range must be a whole number of SIMD
// vectors. The sums are in fp64, because KL is a small difference between large sums.
template <typename D>
HWY_INLINE void AddLogits(D d, const float* reference, const float* arm, int begin, int end,
                          TokenScore& score) {
  const hn::Rebind<float, D> narrow;
  auto reference_sum = hn::Zero(d);
  auto arm_sum = hn::Zero(d);
  auto weighted_gap = hn::Zero(d);
  for (int i = begin; i < end; i += static_cast<int>(hn::Lanes(d))) {
    const auto r = hn::PromoteTo(d, hn::LoadU(narrow, reference + i));
    const auto a = hn::PromoteTo(d, hn::LoadU(narrow, arm + i));
    const auto weight = hn::Exp(d, hn::Sub(r, hn::Set(d, score.reference.max)));
    reference_sum = hn::Add(reference_sum, weight);
    arm_sum = hn::Add(arm_sum, hn::Exp(d, hn::Sub(a, hn::Set(d, score.arm.max))));
    const auto never = hn::Set(d, -double{INFINITY});
    const auto gap = hn::IfThenZeroElse(hn::And(hn::Eq(r, never), hn::Eq(a, never)), hn::Sub(r, a));
    weighted_gap = hn::MulAdd(weight, gap, weighted_gap);
  }
  score.reference.sum += hn::GetLane(hn::SumOfLanes(d, reference_sum));
  score.arm.sum += hn::GetLane(hn::SumOfLanes(d, arm_sum));
  score.weighted_gap += hn::GetLane(hn::SumOfLanes(d, weighted_gap));
}

TokenScore ScoreRow(const float* reference, const float* arm, int size, int32_t first_id) {
  TokenScore score{FindBest(reference, size, first_id), FindBest(arm, size, first_id)};
  const hn::ScalableTag<double> wide;
  const int whole = size - size % static_cast<int>(hn::Lanes(wide));
  AddLogits(wide, reference, arm, 0, whole, score);
  AddLogits(hn::CappedTag<double, 1>(), reference, arm, whole, size, score);
  return score;
}

// Gives exactly the same result as HadamardInPlace(). The steps that pair lanes of one SIMD vector
// use shuffles.
HWY_FLATTEN void Hadamard(float* x, int size) {
  if (HadamardWidth(size) < kLanes) return HadamardInPlace(x, size);
  const Full d;
  const hn::RebindToSigned<Full> whole;
  const auto lanes = hn::Iota(whole, 0);
  for (int i = 0; i < size; i += kLanes) {
    auto own = hn::LoadU(d, x + i);
#pragma GCC unroll 4
    for (int gap = 1; gap < kLanes; gap *= 2) {
      const auto other =
          hn::TableLookupLanes(own, hn::IndicesFromVec(d, hn::Xor(lanes, hn::Set(whole, gap))));
      own = hn::IfThenElse(hn::RebindMask(d, hn::TestBit(lanes, hn::Set(whole, gap))),
                           hn::Sub(other, own), hn::Add(own, other));
    }
    hn::StoreU(own, d, x + i);
  }
  for (int gap = kLanes; gap < HadamardWidth(size); gap *= 2) {
    for (int i = 0; i < size; i += kLanes) {
      if ((i & gap) != 0) continue;
      const auto first = hn::LoadU(d, x + i);
      const auto second = hn::LoadU(d, x + i + gap);
      hn::StoreU(hn::Add(first, second), d, x + i);
      hn::StoreU(hn::Sub(first, second), d, x + i + gap);
    }
  }
  const float scale = HadamardScale(size);
  for (int i = 0; i < size; ++i) x[i] *= scale;
}

void Rotate(const HadamardRotation& rotation, const float* x, int size, float* out) {
  if (x != out) std::copy_n(x, size, out);
  for (int i = 0; rotation.signs != nullptr && i < size; ++i) out[i] *= rotation.signs[i];
  for (int i = 0; rotation.width > 0 && i < size; i += rotation.width)
    Hadamard(out + i, rotation.width);
}

void RotateBack(const HadamardRotation& rotation, float gain, int size, float* x) {
  for (int i = 0; gain != 1 && i < size; ++i) x[i] *= gain;
  Rotate({rotation.width}, x, size, x);
  Rotate({0, rotation.signs}, x, size, x);
}

bool AnyBeyond(const float* x, int size, float limit) {
  int found = 0;
  for (int i = 0; i < size; ++i) found |= std::abs(x[i]) <= limit ? 0 : 1;
  return found != 0;
}

// HWY_FLATTEN inlines the scalar code from engine/quant/, so that the compiler can vectorize it.
HWY_FLATTEN void CodeRow(const Coding& coding, float* x) { CodeVector(coding, x, 1); }

HWY_FLATTEN void ChooseEntries(const Coding& coding, const float* x, int32_t* entries) {
  for (int i = 0; i < coding.group_count; ++i) entries[i] = ChooseEntry(coding, i, x);
}

// Each distance is summed in channel order, so that it rounds exactly as on the other backends.
int NearestColumn(const float* key, const Matrix& centroids) {
  int nearest = 0;
  float least = INFINITY;
  for (int first = 0; first < centroids.cols; first += kCentroidBatch) {
    std::array<float, kCentroidBatch> distances{};
    for (int64_t i = 0; i < centroids.rows; ++i) {
      const float* channels = centroids.Row(i) + first;
      for (int lane = 0; lane < kCentroidBatch; ++lane) {
        const float gap = key[i] - channels[lane];
        distances[lane] += gap * gap;
      }
    }
    for (int lane = 0; lane < kCentroidBatch; ++lane) {
      if (distances[lane] < least) {
        least = distances[lane];
        nearest = first + lane;
      }
    }
  }
  return nearest;
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

// Defines a function that calls its version for the best instruction set that the CPU has.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define KVLAB_DISPATCH(Result, Name, parameters, arguments) \
  HWY_EXPORT(Name);                                         \
  Result Name parameters { return HWY_DYNAMIC_DISPATCH(Name) arguments; }
// NOLINTEND(bugprone-macro-parentheses)

KVLAB_DISPATCH(void, Normalize,
               (const float* x, const float* weight, int size, float epsilon, float* out),
               (x, weight, size, epsilon, out))
KVLAB_DISPATCH(void, Gate, (const float* gate, Activation activation, int size, float* x),
               (gate, activation, size, x))
KVLAB_DISPATCH(void, ConvolveRow,
               (const float* x, int64_t stride, const float* weight, int taps, int size,
                float* out),
               (x, stride, weight, taps, size, out))
KVLAB_DISPATCH(void, SoftCap, (float cap, int size, float* x), (cap, size, x))
KVLAB_DISPATCH(float, SquaredLength, (const float* x, int size), (x, size))
KVLAB_DISPATCH(float, Max, (const float* x, int size), (x, size))
KVLAB_DISPATCH(float, ExpAndSum, (float* x, int size, float shift), (x, size, shift))
KVLAB_DISPATCH(void, AddScaled, (const float* x, double factor, int size, double* sums),
               (x, factor, size, sums))
KVLAB_DISPATCH(TokenScore, ScoreRow,
               (const float* reference, const float* arm, int size, int32_t first_id),
               (reference, arm, size, first_id))
KVLAB_DISPATCH(void, Rotate,
               (const HadamardRotation& rotation, const float* x, int size, float* out),
               (rotation, x, size, out))
KVLAB_DISPATCH(void, RotateBack, (const HadamardRotation& rotation, float gain, int size, float* x),
               (rotation, gain, size, x))
KVLAB_DISPATCH(bool, AnyBeyond, (const float* x, int size, float limit), (x, size, limit))
KVLAB_DISPATCH(void, CodeRow, (const Coding& coding, float* x), (coding, x))
KVLAB_DISPATCH(void, ChooseEntries, (const Coding& coding, const float* x, int32_t* entries),
               (coding, x, entries))
KVLAB_DISPATCH(int, NearestColumn, (const float* key, const Matrix& centroids), (key, centroids))

}  // namespace kvlab::simd
#endif
