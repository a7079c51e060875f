#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/job/job.h"
#include "common/results/table.h"

// Each row names a statistic of one arm on one sample, and computes it from `tokens`, the per-token
// results. It gives NaN if it does not apply. A new row appears in all outputs, even for stored
// results. Add rows at the end, so that existing columns keep their positions.
#define KVLAB_FIGURES(ROW)                                 \
  ROW(mean_kl, Mean(tokens.kl))                            \
  ROW(p99_kl, Quantile(tokens.kl, 0.99))                   \
  ROW(top1, Mean(tokens.top1))                             \
  ROW(ppl, std::exp(-Mean(tokens.log_prob)))               \
  ROW(ref_ppl, std::exp(-Mean(tokens.ref_log_prob)))       \
  ROW(max_kl, Quantile(tokens.kl, 1))                      \
  ROW(exact, Share(tokens.answers, &AnswerFigures::exact)) \
  ROW(ref_exact, Share(tokens.answers, &AnswerFigures::ref_exact))

namespace kvlab {

struct SpanFigures {
#define KVLAB_FIGURE_MEMBER(name, value) double name = 0;
  KVLAB_FIGURES(KVLAB_FIGURE_MEMBER)
#undef KVLAB_FIGURE_MEMBER
};

struct Figure {
  const char* name;
  double SpanFigures::*member;
  double (*of)(const TokenFigures& tokens);
};

std::span<const Figure> Figures();

// Computes every statistic in KVLAB_FIGURES from `tokens`, which must hold at least one token.
SpanFigures Summarize(const TokenFigures& tokens);

// Returns the quantile `share`, by interpolating at the index share * (size - 1).
double QuantileOfSorted(std::span<const double> sorted, double share);

// Fills in the columns of `table` for the statistics in KVLAB_FIGURES, taking row i's values from
// `figures[i]`. A statistic that the header does not name yet is appended to it. On entry, each row
// must have a cell for every other column, and none for these statistics.
void AddFigureColumns(const std::vector<std::optional<SpanFigures>>& figures, TextTable& table);

}  // namespace kvlab
