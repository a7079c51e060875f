#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/job/job.h"
#include "common/results/table.h"

// The figures of one arm on one sample: ROW(name, its value from the TokenFigures `tokens`). The
// store, the wire and the tables follow from this, for results that are stored already too. Add
// rows at the end, since columns keep their places. NaN is a figure that the sample lacks.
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

// Computes every figure of a sample from `tokens`, which must hold at least one token.
SpanFigures Summarize(const TokenFigures& tokens);

// Returns the quantile `share`, by interpolating at the index share * (size - 1).
double QuantileOfSorted(std::span<const double> sorted, double share);

// Inserts the cells of every figure into a table whose rows have all their other cells. A figure
// that the header does not name gets a column at the end. `figures` has an entry for each row.
void AddFigureColumns(const std::vector<std::optional<SpanFigures>>& figures, TextTable& table);

}  // namespace kvlab
