#pragma once

#include <cmath>
#include <cstdint>

#include "common/quantizer/window.h"

namespace kvlab {

// One token's logits over a part of the vocabulary, boiled down so that parts can be joined.
struct LogitSummary {
  double sum = 0;  // Of exp(logit - max).
  float max = -INFINITY;
  int32_t best = 0;      // The lowest id that has `max`.
  float true_logit = 0;  // 0 in a part that lacks the true token.

  // Returns the factors that bring this part's sums, and the other's, to the joint maximum.
  struct Factors {
    double own;
    double other;
  };
  KVLAB_HD Factors Join(const LogitSummary& other) {
    const float before = max;
    if (other.max > max || (other.max == max && other.best < best)) {
      max = other.max;
      best = other.best;
    }
    const Factors factors{before == max ? 1.0 : exp(static_cast<double>(before) - max),
                          other.max == max ? 1.0 : exp(static_cast<double>(other.max) - max)};
    // Fused by hand: a compiler might fuse the two passes' sums differently, and equal logits must
    // give equal bits.
    sum = fma(sum, factors.own, other.sum * factors.other);
    true_logit += other.true_logit;
    return factors;
  }

  double LogNormalizer() const { return max + std::log(sum); }
  double TrueLogProb() const { return true_logit - LogNormalizer(); }
};

struct TokenScore {
  LogitSummary reference;
  LogitSummary arm;
  // The sum of exp(reference logit - reference.max) * (reference logit - arm logit). It is not
  // finite if any logit is not, but for one of minus infinity in both passes: a probability of 0.
  double weighted_gap = 0;

  KVLAB_HD void Join(const TokenScore& other) {
    arm.Join(other.arm);
    const LogitSummary::Factors factors = reference.Join(other.reference);
    weighted_gap = weighted_gap * factors.own + other.weighted_gap * factors.other;
  }

  // Once the whole vocabulary is joined. Exactly 0 for equal logits.
  double Kl() const {
    return weighted_gap / reference.sum - (reference.LogNormalizer() - arm.LogNormalizer());
  }
};

}  // namespace kvlab
