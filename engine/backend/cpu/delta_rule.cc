#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/scratch.h"
#include "engine/backend/formulas.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backend/cpu/delta_rule.cc"
#include <hwy/foreach_target.h>
// foreach_target.h compiles this file once for each instruction set. It must precede highway.h.
#include <hwy/highway.h>

#include "engine/backend/cpu/vector_math-inl.h"

// The recurrence of a Gated DeltaNet layer, computed in chunks of tokens so that nearly all the
// work is in matrix products. S is a head's state matrix at the start of the chunk. Token t of the
// chunk has query q[t], key k[t], value v[t] and write strength beta[t], and adds k[t] delta[t]^T
// to the state. D(s, t) is the product of the decay factors of tokens s + 1 to t. Then:
//   delta[t] = beta[t] (v[t] - D(-1, t) S^T k[t] - sum over s < t of D(s, t) (k[s].k[t]) delta[s])
//   out[t] = D(-1, t) S^T q[t] + sum over s <= t of D(s, t) (k[s].q[t]) delta[s]
HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

constexpr int64_t kChunk = 4 * int64_t{kTileRows};
// Decay factors below this are replaced by 0, because arithmetic on subnormal numbers is slow.
constexpr float kLeastDecay = 1e-18F;

// The dot products of one token's key and query with each key in its chunk, up to its own key.
struct KeyDots {
  float key[kChunk];
  float query[kChunk];
};

void FindKeyDots(const DeltaRuleCall& call, int64_t token, int key_head, KeyDots& dots) {
  const int64_t first = token - token % kChunk;
  for (int64_t s = first; s <= token; ++s) {
    const float* earlier = call.keys.Vector(s, key_head);
    dots.key[s - first] = Dot(earlier, call.keys.Vector(token, key_head), call.keys.dim);
    dots.query[s - first] = Dot(earlier, call.queries.Vector(token, key_head), call.keys.dim);
  }
}

// Updates kPanelWidth columns of a DeltaNet head's state matrix. The columns are independent.
class StatePanel {
 public:
  StatePanel(const DeltaRuleCall& call, int head, int column, cpu::Scratch& scratch)
      : call_(call),
        head_(head),
        key_head_(head / (call.values.heads / call.keys.heads)),
        column_(column),
        width_(std::min(kPanelWidth, call.values.dim - column)),
        dim_(call.keys.dim),
        state_(scratch.Floats((dim_ + 2 * kChunk) * kPanelWidth + 2 * kChunk * dim_)),
        deltas_(state_ + dim_ * kPanelWidth),
        reads_(deltas_ + kChunk * kPanelWidth),
        keys_(reads_ + kChunk * kPanelWidth),
        queries_(keys_ + kChunk * dim_) {}

  // `dots` has the shape [key_heads, tokens].
  void Run(const KeyDots* dots) {
    const int64_t tokens = call_.values.tokens;
    std::fill_n(state_, dim_ * kPanelWidth, 0.0F);
    for (int64_t i = 0; i < dim_; ++i) std::copy_n(Stored(i), width_, state_ + i * kPanelWidth);
    for (int64_t first = 0; first < tokens; first += kChunk) {
      RunChunk(first, std::min(kChunk, tokens - first), dots + key_head_ * tokens + first);
    }
    for (int64_t i = 0; i < dim_; ++i) std::copy_n(state_ + i * kPanelWidth, width_, Stored(i));
  }

 private:
  float* Stored(int64_t row) const {
    return call_.state + (head_ * dim_ + row) * call_.values.dim + column_;
  }

  static void Scale(float factor, int64_t count, float* x) {
    for (int64_t i = 0; i < count; ++i) x[i] *= factor;
  }

  // Successive tokens' vectors are too far apart in memory for the hardware prefetcher to follow.
  HWY_INLINE void Prefetch(int64_t token) const {
    constexpr int kLine = 16;
    for (int i = 0; i < dim_; i += kLine) {
      __builtin_prefetch(call_.keys.Vector(token, key_head_) + i, 0, 2);
      __builtin_prefetch(call_.queries.Vector(token, key_head_) + i, 0, 2);
    }
    for (int i = column_; i < column_ + width_; i += kLine) {
      __builtin_prefetch(call_.values.Vector(token, head_) + i, 0, 2);
      __builtin_prefetch(call_.out.Vector(token, head_) + i, 0, 2);
    }
    __builtin_prefetch(call_.a.Row(token) + head_, 0, 2);
  }

  void RunChunk(int64_t first, int64_t count, const KeyDots* dots) {
    // Copy the vectors, since a stride that is a multiple of 4 KiB would cause CPU cache conflicts.
    for (int64_t t = 0; t < count; ++t) {
      std::copy_n(call_.keys.Vector(first + t, key_head_), dim_, keys_ + t * dim_);
      std::copy_n(call_.queries.Vector(first + t, key_head_), dim_, queries_ + t * dim_);
    }
    MultiplyPanel({keys_, dim_, 1, state_, dim_, deltas_, kPanelWidth, false}, count);
    MultiplyPanel({queries_, dim_, 1, state_, dim_, reads_, kPanelWidth, false}, count);
    float decays[kChunk + 1];  // decays[s + 1] is the decay from just after token s to token t.
    std::ranges::fill(decays, 1.0F);
    for (int64_t t = 0; t < count; ++t) {
      const float decay = std::exp(
          LogDecay(call_.a.Row(first + t)[head_], call_.a_log[head_], call_.dt_bias[head_]));
      for (int64_t s = 0; s <= t; ++s) {
        decays[s] = decays[s] * decay < kLeastDecay ? 0 : decays[s] * decay;
      }
      Prefetch(std::min(first + t + kChunk, call_.values.tokens - 1));
      Solve(first + t, decays, dots[t]);
    }
    Scale(decays[0], dim_ * kPanelWidth, state_);
    for (int64_t t = 0; t < count; ++t)
      Scale(decays[t + 1], kPanelWidth, deltas_ + t * kPanelWidth);
    MultiplyPanel({keys_, 1, dim_, deltas_, count, state_, kPanelWidth, true}, dim_);
  }

  // Computes one token's output. It also stores in `deltas_` the vector whose outer product with
  // the token's key is added to the head's state matrix.
  void Solve(int64_t token, const float* decays, const KeyDots& dots) {
    const Full d;
    const int64_t t = token % kChunk;
    float* delta = deltas_ + t * kPanelWidth;
    float* read = reads_ + t * kPanelWidth;
    hn::Vec<Full> recalled[kPanelVectors];
    hn::Vec<Full> out[kPanelVectors];
    for (int64_t i = 0; i < kPanelVectors; ++i) {
      recalled[i] = hn::Mul(hn::Set(d, decays[0]), hn::Load(d, delta + i * kLanes));
      out[i] = hn::Mul(hn::Set(d, decays[0]), hn::Load(d, read + i * kLanes));
    }
    for (int64_t s = 0; s < t; ++s) {
      const auto by_key = hn::Set(d, decays[s + 1] * dots.key[s]);
      const auto by_query = hn::Set(d, decays[s + 1] * dots.query[s]);
      for (int64_t i = 0; i < kPanelVectors; ++i) {
        const auto earlier = hn::Load(d, deltas_ + s * kPanelWidth + i * kLanes);
        recalled[i] = hn::MulAdd(by_key, earlier, recalled[i]);
        out[i] = hn::MulAdd(by_query, earlier, out[i]);
      }
    }
    const float* value = call_.values.Vector(token, head_) + column_;
    if (width_ < kPanelWidth) value = std::copy_n(value, width_, padded_) - width_;
    const auto beta = hn::Set(d, Sigmoid(call_.b.Row(token)[head_]));
    for (int64_t i = 0; i < kPanelVectors; ++i) {
      const auto own = hn::Mul(beta, hn::Sub(hn::LoadU(d, value + i * kLanes), recalled[i]));
      hn::Store(own, d, delta + i * kLanes);
      hn::Store(hn::MulAdd(hn::Set(d, dots.query[t]), own, out[i]), d, read + i * kLanes);
    }
    std::copy_n(read, width_, call_.out.Vector(token, head_) + column_);
  }

  const DeltaRuleCall& call_;
  int head_;
  int key_head_;
  int column_;
  int width_;
  int64_t dim_;
  float* state_;    // [dim, kPanelWidth]
  float* deltas_;   // [kChunk, kPanelWidth]
  float* reads_;    // [kChunk, kPanelWidth]: each query times the chunk's initial state.
  float* keys_;     // [kChunk, dim]
  float* queries_;  // [kChunk, dim]
  float padded_[kPanelWidth] = {};
};

// Every thread of an OpenMP team calls this with the same `dots`.
HWY_NOINLINE void DeltaRuleShare(const DeltaRuleCall& call, KeyDots* dots) {
  const int64_t tokens = call.keys.tokens;
#pragma omp for schedule(static)
  for (int64_t key = 0; key < call.keys.heads * tokens; ++key) {
    FindKeyDots(call, key % tokens, static_cast<int>(key / tokens), dots[key]);
  }
  thread_local cpu::Scratch scratch;
  const int panels = (call.values.dim - 1) / kPanelWidth + 1;
#pragma omp for schedule(dynamic) nowait
  for (int task = 0; task < call.values.heads * panels; ++task) {
    StatePanel(call, task / panels, task % panels * kPanelWidth, scratch).Run(dots);
  }
}

void ParallelDeltaRule(const DeltaRuleCall& call) {
  std::vector<KeyDots> dots(call.keys.heads * call.keys.tokens);
#pragma omp parallel
  DeltaRuleShare(call, dots.data());
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

HWY_EXPORT(ParallelDeltaRule);
void DeltaRule(const DeltaRuleCall& call) { HWY_DYNAMIC_DISPATCH(ParallelDeltaRule)(call); }

}  // namespace kvlab::simd

void kvlab::cpu::DeltaRule(const DeltaRuleCall& call) { simd::DeltaRule(call); }
#endif
