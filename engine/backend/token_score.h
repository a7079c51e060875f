#pragma once

#include <cmath>
#include <cstdint>

#include "common/quantizer/window.h"

namespace kvlab {

// Summarizes one token's logits over part of the vocabulary. Join() merges two such parts.
struct LogitSummary {
  double sum = 0;  // The sum of exp(logit - max).
  float max = -INFINITY;
  int32_t best = 0;      // The lowest token id whose logit equals `max`.
  float true_logit = 0;  // The logit of the correct next token, or 0 if it is not in this part.

  // As in an online softmax, Join() rescales this part's sum and the other part's to their joint
  // maximum. It returns the two factors that it multiplied them by.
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
    // Equal logits must give a KL of exactly 0. Without an explicit fma, the compiler could fuse
    // this multiply-add differently for the reference and for the arm.
    sum = fma(sum, factors.own, other.sum * factors.other);
    true_logit += other.true_logit;
    return factors;
  }

  double LogNormalizer() const { return max + std::log(sum); }
  double TrueLogProb() const { return true_logit - LogNormalizer(); }
};

// The running sums from which one scored token's KL, perplexity and top-1 agreement are computed.
struct TokenScore {
  LogitSummary reference;
  LogitSummary arm;
  // The sum over the vocabulary of exp(r - reference.max) * (r - a), for the reference's logit r
  // and the arm's logit a. It is non-finite if any logit is, unless r and a are both -infinity.
  double weighted_gap = 0;

  KVLAB_HD void Join(const TokenScore& other) {
    arm.Join(other.arm);
    const LogitSummary::Factors factors = reference.Join(other.reference);
    weighted_gap = weighted_gap * factors.own + other.weighted_gap * factors.other;
  }

  // Call this only after joining the whole vocabulary. It returns exactly 0 for equal logits.
  double Kl() const {
    return weighted_gap / reference.sum - (reference.LogNormalizer() - arm.LogNormalizer());
  }
};

}  // namespace kvlab
