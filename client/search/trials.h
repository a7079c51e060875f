#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/search/catalog.h"
#include "client/search/folds.h"

namespace kvlab {

// Thrown when a search reaches its limit on time (--minutes) or on jobs (--trials).
struct SearchEnds {
  // The --trials that the next round would need. It is empty if the time ran out.
  std::optional<int64_t> trials_needed;
};

// Runs a round, which is a batch of experiments that are queued together, and returns their
// reports. If one fails on bad input, its report holds that failure.
using RunRound =
    std::function<std::vector<Report>(const std::string& stage, std::vector<PrepareJob> round)>;

// An arm's results from running the whole model on some of the search's samples.
struct MeasuredKl {
  // KL summed over the samples, for plain text and for each recall depth. It is infinite if the arm
  // failed or looked ahead.
  std::vector<double> kl;
  std::vector<double> plain4_kl;
  double bits = 0;  // The most bits per value that the cache held on any sample.

  double Ratio(size_t condition) const;
  // Returns the root mean square of the arm's KL relative to plain4's, over plain text and each
  // recall depth. Lower is better, and squaring gives the arm's worst test the most weight.
  double Score() const;
};

// Whether the quantizer uses the user's Python script or saved arrays, which may fail when run.
bool MayFail(const Choice& choice);

struct Surveyed {
  Choice choice;
  Errors errors;
  std::vector<double> stated_bits;  // The bits that a Python quantizer reports in each layer.
};

// Runs a search's measurements, and counts each job as one trial. Run() measures KL with the whole
// model. Survey() is cheaper: it finds each quantizer's error in each layer's attention output.
class Trials {
 public:
  // A method throws SearchEnds, and runs nothing, if its jobs would take the total above `most`.
  Trials(const Folds& folds, CacheShapes caches, RunRound run, std::optional<int64_t> most);

  // Runs the arms and plain4 on the first `folds` groups of samples. Returns each arm's KL.
  std::vector<MeasuredKl> Run(const std::string& stage, std::vector<Arm> arms, int folds);

  // Runs the model once per layer on the group of samples `fold`, with only that layer quantized as
  // in `assignment`. Returns each layer's KL divided by the squared error of its attention output.
  // That is 0, infinite or NaN if the layer is unquantized or its run failed.
  std::vector<double> Weigh(const Catalog& catalog, const Assignment& assignment, int fold);

  // Measures each quantizer's error in every layer, always on the same samples. A quantizer that
  // fails or looks ahead is left out, with a warning.
  std::vector<Surveyed> Survey(const std::vector<Choice>& choices);

  int64_t done() const { return done_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  // Returns experiments with no arms on the first `folds` groups of samples: one for plain text,
  // and one for each recall depth.
  std::vector<PrepareJob> Conditions(int folds) const;
  // Renames each group's arms to "trial-N", and runs each group in each of the experiments
  // `conditions`. The reports are ordered by group and then by condition.
  std::vector<Report> RunGroups(const std::string& stage, std::span<std::vector<Arm>> groups,
                                const std::vector<PrepareJob>& conditions, const Task& task);
  // Reads the squared error that `choice` causes in each layer, from the plain-text and recall
  // reports in which it ran as `arm`. If the choice looks ahead, or is allowed to fail and has
  // failed, this records a warning and returns nothing.
  std::optional<Surveyed> Collect(const Choice& choice, const Arm& arm,
                                  std::span<const Report> reports);

  const Folds& folds_;
  CacheShapes caches_;
  RunRound run_;
  std::optional<int64_t> most_;
  int64_t done_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace kvlab
