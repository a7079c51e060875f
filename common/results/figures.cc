#include "common/results/figures.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvlab {
namespace {

template <typename T>
double Mean(const std::vector<T>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double Share(const std::vector<AnswerFigures>& answers, bool AnswerFigures::*flag) {
  if (answers.empty()) return NAN;
  return static_cast<double>(std::ranges::count(answers, true, flag)) /
         static_cast<double>(answers.size());
}

double Quantile(const std::vector<float>& values, double share) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return QuantileOfSorted(sorted, share);
}

}  // namespace

std::span<const Figure> Figures() {
#define KVLAB_FIGURE(name, value) \
  {#name, &SpanFigures::name, [](const TokenFigures& tokens) { return value; }},
  static constexpr Figure kFigures[] = {KVLAB_FIGURES(KVLAB_FIGURE)};
#undef KVLAB_FIGURE
  return kFigures;
}

SpanFigures Summarize(const TokenFigures& tokens) {
  SpanFigures figures;
  for (const Figure& figure : Figures()) figures.*figure.member = figure.of(tokens);
  return figures;
}

double QuantileOfSorted(std::span<const double> sorted, double share) {
  const double index = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(index);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below], sorted[above], index - std::floor(index));
}

void AddFigureColumns(const std::vector<std::optional<SpanFigures>>& figures, TextTable& table) {
  for (const Figure& figure : Figures()) {
    if (std::count(table.header.begin(), table.header.end(), figure.name) == 0)
      table.header.emplace_back(figure.name);
  }
  for (int64_t column = 0; column < std::ssize(table.header); ++column) {
    const auto figure = std::ranges::find_if(
        Figures(), [&](const Figure& x) { return table.header[column] == x.name; });
    if (figure == Figures().end()) continue;
    for (size_t row = 0; row < figures.size(); ++row) {
      const double value = figures[row] ? *figures[row].*figure->member : NAN;
      table.rows[row].insert(table.rows[row].begin() + column, std::isnan(value) ? Cell() : value);
    }
  }
}

}  // namespace kvlab
