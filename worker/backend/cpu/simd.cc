#include "worker/backend/cpu/simd.h"

#include <algorithm>
#include <vector>

#include "worker/backend/formulas.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/backend/cpu/simd.cc"
#include <hwy/foreach_target.h>
// The rest must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::CappedTag<float, kDeltaStrip / 2>;
using Single = hn::CappedTag<float, 1>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Full()));

// Calls body(tag, i) on whole vectors, then on the remaining values one by one.
template <typename Body>
HWY_INLINE void ForEach(int size, const Body& body) {
  int i = 0;
  for (; i + kLanes <= size; i += kLanes) body(Full(), i);
  for (; i < size; ++i) body(Single(), i);
}

// The sum of term(tag, i), called as in ForEach().
template <typename Term>
HWY_INLINE float Sum(int size, const Term& term) {
  const Full d;
  auto even = hn::Zero(d);
  auto odd = hn::Zero(d);
  int i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    even = hn::Add(even, term(d, i));
    odd = hn::Add(odd, term(d, i + kLanes));
  }
  if (i + kLanes <= size) {
    even = hn::Add(even, term(d, i));
    i += kLanes;
  }
  float sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(even, odd)));
  for (; i < size; ++i) sum += hn::GetLane(term(Single(), i));
  return sum;
}

// For x up to 88, within 2e-7. Unlike Highway's it keeps NaN, and it gives no subnormals, which
// would slow the products that follow.
template <typename D, typename V>
HWY_INLINE V ExpOrZero(D d, V x) {
  // Adding this rounds to a whole number n and leaves n + 127, an exponent, in the lowest bits.
  const V rounder = hn::Set(d, 12582912.0F + 127);
  const V shifted = hn::MulAdd(x, hn::Set(d, 1.442695041F), rounder);
  const V n = hn::Sub(shifted, rounder);
  // x - n ln 2, with ln 2 in two parts of which the first multiplies exactly.
  V r = hn::NegMulAdd(n, hn::Set(d, 0.693359375F), x);
  r = hn::NegMulAdd(n, hn::Set(d, -2.12194440e-4F), r);
  V series = hn::MulAdd(r, hn::Set(d, 1.0F / 720), hn::Set(d, 1.0F / 120));
  series = hn::MulAdd(r, series, hn::Set(d, 1.0F / 24));
  series = hn::MulAdd(r, series, hn::Set(d, 1.0F / 6));
  series = hn::MulAdd(r, series, hn::Set(d, 0.5F));
  series = hn::MulAdd(r, series, hn::Set(d, 1.0F));
  series = hn::MulAdd(r, series, hn::Set(d, 1.0F));
  const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<D>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -80.0F)), hn::Mul(series, power));
}

// numerator * sigmoid(x)
template <typename D, typename V>
HWY_INLINE V TimesSigmoid(D d, V numerator, V x) {
  const V limit = hn::Set(d, -80.0F);
  const V bounded = hn::IfThenElse(hn::Lt(x, limit), limit, x);
  return hn::Div(numerator, hn::Add(hn::Set(d, 1.0F), ExpOrZero(d, hn::Neg(bounded))));
}

float Dot(const float* x, const float* y, int size) {
  return Sum(size, [&](auto d, int i)
                       HWY_ATTR { return hn::Mul(hn::LoadU(d, x + i), hn::LoadU(d, y + i)); });
}

void Normalize(const float* x, const float* weight, int size, float epsilon, float* out) {
  const float factor = NormFactor(Dot(x, x, size), size, epsilon);
  ForEach(size, [=](auto d, int i) HWY_ATTR {
    const auto unit = hn::Mul(hn::LoadU(d, x + i), hn::Set(d, factor));
    hn::StoreU(hn::Mul(unit, hn::LoadU(d, weight + i)), d, out + i);
  });
}

void Gate(const float* gate, Activation activation, int size, float* x) {
  ForEach(size, [=](auto d, int i) HWY_ATTR {
    const auto g = hn::LoadU(d, gate + i);
    const auto value = hn::LoadU(d, x + i);
    const auto numerator = activation == Activation::kSilu ? hn::Mul(value, g) : value;
    hn::StoreU(TimesSigmoid(d, numerator, g), d, x + i);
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

// Adds logits [begin, end), a whole number of vectors. In fp64: KL is a small difference of sums.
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
    weighted_gap = hn::MulAdd(weight, hn::Sub(r, a), weighted_gap);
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

// Two vectors of columns. One sweep over the state makes the previous token's update and this
// token's two products; the output then follows as decay * S'q + (k . q) * delta.
void DeltaRuleColumns(const DeltaRuleCall& call, int head, int first_column,
                      const DeltaStep* steps) {
  constexpr int kWidth = 2 * kLanes;
  const Full d;
  const int key_dim = call.keys.dim;
  const int key_head = head / (call.values.heads / call.keys.heads);
  const int width = std::min(kWidth, call.values.dim - first_column);
  const auto stored = [&](int i) {
    return call.state + (int64_t{head} * key_dim + i) * call.values.dim + first_column;
  };
  struct alignas(64) Row {
    float at[kWidth];
  };
  std::vector<Row> rows(key_dim);
  Row* const state = rows.data();
  for (int i = 0; i < key_dim; ++i) std::copy_n(stored(i), width, state[i].at);

  Row padded{};
  auto decay = hn::Set(d, 1.0F);
  auto delta0 = hn::Zero(d);
  auto delta1 = hn::Zero(d);
  const float* previous_key = call.keys.Vector(0, key_head);
  for (int64_t t = 0; t <= call.values.tokens; ++t) {
    // The sweep after the last token only makes its update.
    const int64_t token = std::min(t, call.values.tokens - 1);
    const float* key = call.keys.Vector(token, key_head);
    const float* query = call.queries.Vector(token, key_head);
    const int64_t ahead = std::min(t + 2, call.values.tokens - 1);
    for (int i = 0; i < key_dim; i += 16) {
      hwy::Prefetch(call.keys.Vector(ahead, key_head) + i);
      hwy::Prefetch(call.queries.Vector(ahead, key_head) + i);
    }
    hwy::Prefetch(call.values.Vector(ahead, head) + first_column);
    auto recalled0 = hn::Zero(d);
    auto recalled1 = hn::Zero(d);
    auto read0 = hn::Zero(d);
    auto read1 = hn::Zero(d);
    for (int i = 0; i < key_dim; ++i) {
      const auto written = hn::Set(d, previous_key[i]);
      const auto k = hn::Set(d, key[i]);
      const auto q = hn::Set(d, query[i]);
      const auto s0 = hn::MulAdd(written, delta0, hn::Mul(decay, hn::Load(d, state[i].at)));
      const auto s1 =
          hn::MulAdd(written, delta1, hn::Mul(decay, hn::Load(d, state[i].at + kLanes)));
      hn::Store(s0, d, state[i].at);
      hn::Store(s1, d, state[i].at + kLanes);
      recalled0 = hn::MulAdd(k, s0, recalled0);
      recalled1 = hn::MulAdd(k, s1, recalled1);
      read0 = hn::MulAdd(q, s0, read0);
      read1 = hn::MulAdd(q, s1, read1);
    }
    if (t == call.values.tokens) break;

    const float* value = call.values.Vector(t, head) + first_column;
    float* const out = call.out.Vector(t, head) + first_column;
    if (width < kWidth) value = std::copy_n(value, width, padded.at) - width;
    const auto beta = hn::Set(d, steps[t].beta);
    const auto overlap = hn::Set(d, steps[t].key_dot_query);
    decay = hn::Set(d, steps[t].decay);
    delta0 = hn::Mul(beta, hn::NegMulAdd(decay, recalled0, hn::LoadU(d, value)));
    delta1 = hn::Mul(beta, hn::NegMulAdd(decay, recalled1, hn::LoadU(d, value + kLanes)));
    float* const target = width < kWidth ? padded.at : out;
    hn::StoreU(hn::MulAdd(overlap, delta0, hn::Mul(decay, read0)), d, target);
    hn::StoreU(hn::MulAdd(overlap, delta1, hn::Mul(decay, read1)), d, target + kLanes);
    if (width < kWidth) std::copy_n(padded.at, width, out);
    previous_key = key;
  }
  for (int i = 0; i < key_dim; ++i) std::copy_n(state[i].at, width, stored(i));
}

void DeltaRuleStrip(const DeltaRuleCall& call, int head, int first_column, const DeltaStep* steps) {
  const int end = std::min(first_column + kDeltaStrip, call.values.dim);
  for (int column = first_column; column < end; column += 2 * kLanes) {
    DeltaRuleColumns(call, head, column, steps);
  }
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

HWY_EXPORT(Normalize);
void Normalize(const float* x, const float* weight, int size, float epsilon, float* out) {
  HWY_DYNAMIC_DISPATCH(Normalize)(x, weight, size, epsilon, out);
}

HWY_EXPORT(Gate);
void Gate(const float* gate, Activation activation, int size, float* x) {
  HWY_DYNAMIC_DISPATCH(Gate)(gate, activation, size, x);
}

HWY_EXPORT(ConvolveRow);
void ConvolveRow(const float* x, int64_t stride, const float* weight, int taps, int size,
                 float* out) {
  HWY_DYNAMIC_DISPATCH(ConvolveRow)(x, stride, weight, taps, size, out);
}

HWY_EXPORT(Max);
float Max(const float* x, int size) { return HWY_DYNAMIC_DISPATCH(Max)(x, size); }

HWY_EXPORT(ExpAndSum);
float ExpAndSum(float* x, int size, float shift) {
  return HWY_DYNAMIC_DISPATCH(ExpAndSum)(x, size, shift);
}

HWY_EXPORT(AddScaled);
void AddScaled(const float* x, double factor, int size, double* sums) {
  HWY_DYNAMIC_DISPATCH(AddScaled)(x, factor, size, sums);
}

HWY_EXPORT(ScoreRow);
TokenScore ScoreRow(const float* reference, const float* arm, int size, int32_t first_id) {
  return HWY_DYNAMIC_DISPATCH(ScoreRow)(reference, arm, size, first_id);
}

HWY_EXPORT(DeltaRuleStrip);
void DeltaRuleStrip(const DeltaRuleCall& call, int head, int first_column, const DeltaStep* steps) {
  HWY_DYNAMIC_DISPATCH(DeltaRuleStrip)(call, head, first_column, steps);
}

HWY_EXPORT(Dot);
float Dot(const float* x, const float* y, int size) {
  return HWY_DYNAMIC_DISPATCH(Dot)(x, y, size);
}

}  // namespace kvlab::simd
#endif
