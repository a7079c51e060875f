#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "common/experiment/sample_label.h"
#include "common/quantizer/holding.h"
#include "common/results/report.h"

namespace kvlab {

// Looks up the results at one context length and recall depth. An empty answer means that a job has
// yet to give it. `report` must outlive this object.
class ContextResults {
 public:
  ContextResults(const Report& report, const Condition& condition);

  const Experiment& experiment() const { return report_.experiment; }
  bool HasArm(const std::string& name) const;

  const SpanRow* Row(const std::string& arm, int64_t end) const;
  std::optional<double> Kl(const std::string& arm, int64_t end) const;
  std::optional<bool> KlAtMost(const std::string& arm, const std::string& other, int64_t end) const;
  // Returns the mean of one of the arm's figures over all samples.
  std::optional<double> Pooled(const std::string& arm, double SpanFigures::*figure) const;

  // Returns the share of the gap that the arm closes in the span that ends at `end`. Its `partial`
  // is false once no missing result can change it.
  GapShare Closed(const Gap& gap, const std::string& arm, int64_t end) const;

  // Whether some layer's figure reaches `level`.
  std::optional<bool> ProbeReaches(const std::string& probe, const std::string& figure,
                                   double level, int64_t end) const;

  // `arm` as it runs at this context, with `match_bits` resolved.
  std::optional<Arm> Resolved(const Arm& arm) const;

  // The measured bits, or the expected bits if there are none. Reading bits are the most of any
  // sample, and the others are means. Scripts, and samples with answers, have no expected bits.
  std::optional<Bits> BitsOf(const Arm& arm) const;

  // The arm's ScratchBits() on the shortest sample, where they weigh most.
  double ScratchBitsOf(const Arm& arm, Side side) const;

  // Whether the arm's bits may still change: they vary by span, and some span has not run.
  bool BitsAreOpen(const Arm& arm) const;

 private:
  const Report& report_;
  SpanSize span_;
  const CacheShapes& caches_;  // Empty until the experiment is prepared.
  std::map<std::pair<std::string, int64_t>, const SpanRow*> rows_;
  std::multimap<int64_t, const ProbeFigure*> probe_figures_;  // By span end.
};

}  // namespace kvlab
