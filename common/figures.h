#pragma once

#include "common/job.h"

namespace kvlab {

struct SpanFigures {
  double mean_kl = 0;
  double p99_kl = 0;  // Interpolated at index 0.99 * (scored - 1).
  double top1 = 0;
  double ppl = 0;
  double ref_ppl = 0;
};

// `tokens` holds at least one token.
SpanFigures Summarize(const TokenFigures& tokens);

}  // namespace kvlab
