#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/results/tokens.h"

// Statistics over the scored tokens, as docs/reference/results.md describes them. They do not
// depend on the order in which the spans are given.
namespace kvlab {

struct Interval {
  double low = 0;
  double high = 0;
};

struct Estimate {
  double value = 0;
  std::optional<Interval> interval;  // The 95% confidence interval, if there is enough data.
};

struct Percentile {
  const char* name;
  double share;
};

inline constexpr std::array<Percentile, 13> kPercentiles{{{"max", 1},
                                                          {"p99_9", 0.999},
                                                          {"p99", 0.99},
                                                          {"p95", 0.95},
                                                          {"p90", 0.9},
                                                          {"p75", 0.75},
                                                          {"median", 0.5},
                                                          {"p25", 0.25},
                                                          {"p10", 0.1},
                                                          {"p5", 0.05},
                                                          {"p1", 0.01},
                                                          {"p0_1", 0.001},
                                                          {"min", 0}}};

struct Percentiles {
  std::array<double, kPercentiles.size()> values{};

  double At(double share) const;  // `share` must be listed in kPercentiles.
};

inline constexpr int kDepthBins = 5;

// The context is divided into kDepthBins equal parts. A DepthBin counts the questions whose answers
// are stated in one part, and how many of them the arm (`exact`) and the reference (`ref_exact`)
// answered exactly.
struct DepthBin {
  int answers = 0;
  int exact = 0;
  int ref_exact = 0;
};

// One arm's statistics at one context length and recall depth, over all tokens that it has scored.
struct ArmStatistics {
  std::string arm;
  Condition condition;
  int64_t spans = 0;
  int64_t tokens = 0;

  Estimate mean_kl;
  Percentiles kl;
  Estimate top1;
  // delta_p is the arm's probability for the text's actual next token, minus the reference's.
  Estimate mean_delta_p;
  double rms_delta_p = 0;
  Percentiles delta_p;
  double ppl = 0;
  double ref_ppl = 0;
  Estimate ppl_ratio;  // ppl / ref_ppl
  double ln_ppl_ratio = 0;
  double ppl_difference = 0;
  // The correlation of the arm's per-token loss with the reference's. Empty if either is constant.
  std::optional<double> nll_correlation;
  std::string why_no_interval;  // Empty if there are intervals.
  // The share of answers that are exactly right. These and `by_depth` need samples with answers.
  std::optional<Estimate> exact;
  std::optional<Estimate> ref_exact;
  // Maps a context length to its bins. For samples from a file, whose lengths vary, the length is
  // rounded up to a power of two.
  std::map<int64_t, std::array<DepthBin, kDepthBins>> by_depth;
};

// A comparison of two arms, A and B, on the same tokens.
struct PairedKl {
  Estimate difference;            // A's mean KL minus B's.
  std::optional<Interval> ratio;  // The interval of A's KL divided by B's, if neither is 0.
  bool identical = false;         // Every token has the same KL under both.
  std::string why_no_interval;
  std::optional<Estimate> exact;  // A's share of exact answers minus B's.

  bool larger_than_noise() const {
    return difference.interval && (difference.interval->low > 0 || difference.interval->high < 0);
  }
};

double DeltaP(const TokenFigures& figures, size_t token);

// In the next three functions, each list must hold the spans of one arm at one context length and
// recall depth. Every span has the same weight.

// Returns why the spans are not enough for an interval, or "" if they are.
std::string WhyNoInterval(const std::vector<SpanTokens>& spans);

ArmStatistics Pool(std::vector<SpanTokens> spans);

// Compares two arms on the spans that both have run, or returns nothing if there are none.
std::optional<PairedKl> PairKl(std::vector<SpanTokens> a, std::vector<SpanTokens> b);

}  // namespace kvlab
