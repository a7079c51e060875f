#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "common/experiment/sample_label.h"
#include "common/quantizer/holding.h"
#include "common/results/report.h"

namespace kvlab {

// Looks up a report's results at one context length and recall depth. A method returns nothing if a
// job that it needs has not finished. `report` must outlive this object.
class ContextResults {
 public:
  ContextResults(const Report& report, const Condition& condition);

  const Experiment& experiment() const { return report_.experiment; }
  bool HasArm(const std::string& name) const;

  const SpanRow* Row(const std::string& arm, int64_t end) const;
  std::optional<double> Kl(const std::string& arm, int64_t end) const;
  std::optional<bool> KlAtMost(const std::string& arm, const std::string& other, int64_t end) const;
  // Returns the arm's mean of one metric, such as KL, over all samples.
  std::optional<double> Pooled(const std::string& arm, double SpanFigures::*figure) const;

  // Places the arm's KL on a scale where that of the arm `gap.from` is 0 and that of `gap.to` is 1,
  // for the span that ends at token `end`. The result is `partial` if a needed job is unfinished.
  GapShare Closed(const Gap& gap, const std::string& arm, int64_t end) const;

  // A probe measures statistics of the uncompressed model. This tells whether its statistic
  // `figure` is at least `level` in any layer, on the span that ends at token `end`.
  std::optional<bool> ProbeReaches(const std::string& probe, const std::string& figure,
                                   double level, int64_t end) const;

  // Returns `arm` after ResolveArm(), which sizes each window that must match another arm's bits
  // (`match_bits`). Returns nothing until a worker has reported the model's shape.
  std::optional<Arm> Resolved(const Arm& arm) const;

  // Returns the arm's size over its finished spans. Reading bits are the maximum over those spans,
  // and the other figures are the mean. If no span has finished, this predicts the size from the
  // arm's settings. There is no prediction if the arm quantizes with a Python script, or if the
  // experiment uses samples with answers.
  std::optional<Bits> BitsOf(const Arm& arm) const;

  // Returns the memory that the arm's keys or values need besides the cache (see ScratchBits()), in
  // bits per value. If the samples differ in length, it uses the shortest, which gives the most.
  double ScratchBitsOf(const Arm& arm, Side side) const;

  // Whether the arm's size may still change, because it varies by span and some span has not run.
  bool BitsAreOpen(const Arm& arm) const;

 private:
  const Report& report_;
  SpanSize span_;
  const CacheShapes& caches_;  // Empty until a worker has reported the model's shape.
  std::map<std::pair<std::string, int64_t>, const SpanRow*> rows_;
  std::multimap<int64_t, const ProbeFigure*> probe_figures_;  // The key is the span's end.
};

}  // namespace kvlab
