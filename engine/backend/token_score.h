#pragma once

#include <cmath>
#include <cstdint>

#include "common/quantizer/window.h"

namespace kvlab {

// A summary of one token's logits over part of the vocabulary. Parts join as in an online softmax.
struct LogitSummary {
  double sum = 0;  // The sum of exp(logit - max).
  float max = -INFINITY;
  int32_t best = 0;      // The lowest id that has `max`.
  float true_logit = 0;  // 0 in a part that lacks the true token.

  // Join() returns the factors that rescale each part's sums to the joint maximum.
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
    // The fma is explicit because a compiler might fuse the reference's sum and the arm's
    // differently, and equal logits must give equal bits.
    sum = fma(sum, factors.own, other.sum * factors.other);
    true_logit += other.true_logit;
    return factors;
  }

  double LogNormalizer() const { return max + std::log(sum); }
  double TrueLogProb() const { return true_logit - LogNormalizer(); }
};

// What KL, perplexity and top-1 agreement need to know about one scored token.
struct TokenScore {
  LogitSummary reference;
  LogitSummary arm;
  // The sum of exp(reference logit - reference.max) * (reference logit - arm logit). Any logit that
  // is not finite makes it so too, unless that logit is minus infinity in both passes.
  double weighted_gap = 0;

  KVLAB_HD void Join(const TokenScore& other) {
    arm.Join(other.arm);
    const LogitSummary::Factors factors = reference.Join(other.reference);
    weighted_gap = weighted_gap * factors.own + other.weighted_gap * factors.other;
  }

  // Valid once the whole vocabulary has been joined. It is exactly 0 for equal logits.
  double Kl() const {
    return weighted_gap / reference.sum - (reference.LogNormalizer() - arm.LogNormalizer());
  }
};

}  // namespace kvlab
