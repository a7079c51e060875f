#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/search/catalog.h"
#include "client/search/folds.h"

namespace kvlab {

// Thrown when a search is out of time or trials.
struct SearchEnds {};

// Runs the experiments side by side, and returns their reports. If one fails on bad input, its
// report holds that failure.
using RunRound =
    std::function<std::vector<Report>(const std::string& stage, std::vector<PrepareJob> round)>;

// What whole passes of an arm measured on some folds.
struct MeasuredKl {
  // KL summed over the samples, for plain text and for each recall depth. It is infinite if the arm
  // failed or used later tokens.
  std::vector<double> kl;
  std::vector<double> plain4_kl;
  double bits = 0;  // The most bits per value that the cache held on any sample.

  void Add(const MeasuredKl& more);
  double Ratio(size_t condition) const;
  // Returns the root mean square of the KL ratios to plain4, so that a worse one counts for more.
  double Score() const;
};

// Whether the choice has a script or given tables, which may fail in some layer.
bool MayFail(const Choice& choice);

struct Surveyed {
  Choice choice;
  Errors errors;
  std::vector<double> stated_bits;  // For a script, the bits that it states in each layer.
};

// Measures arms by running the model, and quantizers by surveys, which find their attention error
// in each layer during the reference's pass. Each job that this takes is one trial.
class Trials {
 public:
  // No round is started that would take it past `most` trials.
  Trials(const Folds& folds, CacheShapes caches, RunRound run, std::optional<int64_t> most);

  // Runs the arms and plain4 on `count` groups of samples from `first` on. Returns each arm's KL.
  std::vector<MeasuredKl> Run(const std::string& stage, std::vector<Arm> arms, int first,
                              int count);

  // Surveys every choice in every layer, always on the same folds. A choice that fails or looks
  // ahead is left out with a warning.
  std::vector<Surveyed> Survey(const std::vector<Choice>& choices);

  int64_t done() const { return done_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  // Names the arms, and runs an experiment for each group of them in each condition.
  std::vector<Report> RunGroups(const std::string& stage, std::span<std::vector<Arm>> groups,
                                int first, int count, const Task& task);
  // Gathers the survey of `arm`, which stands for `choice`, from one report for each condition.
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
