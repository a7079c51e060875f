#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/search/catalog.h"
#include "client/search/folds.h"

namespace kvlab {

// Thrown when a search is out of time or trials.
struct SearchEnds {};

// Runs the experiments side by side, and gives their reports. One that met bad input has that
// failure in its report.
using RunRound =
    std::function<std::vector<Report>(const std::string& stage, std::vector<PrepareJob> round)>;

// An arm's whole passes over some folds.
struct Showing {
  // [condition], each summed over the samples. Infinite if the arm failed or looked ahead.
  std::vector<double> kl;
  std::vector<double> plain4_kl;
  double bits = 0;  // Reading bits: the most of any sample.

  void Add(const Showing& more);
  double Ratio(size_t condition) const;
  // The root mean square of the ratios, in which the worse condition counts for more.
  double Score() const;
};

// Whether it has a script or given tables, which only a survey shows to work in every layer.
bool MayFail(const Choice& choice);

struct Surveyed {
  Choice choice;
  Errors errors;
  std::vector<double> stated_bits;  // Catalog::Add()'s.
};

// The two ways in which a search measures. A trial is one of their jobs.
class Trials {
 public:
  // No round is started that would take it past `most` trials.
  Trials(const Folds& folds, CacheShapes caches, RunRound run, std::optional<int64_t> most);

  // Whole passes on `count` folds from the `first`, beside plain4's.
  std::vector<Showing> Run(const std::string& stage, std::vector<Arm> arms, int first, int count);

  // Every choice in every layer, always on the same folds. One that MayFail() and does, or that
  // looks ahead, is left out with a warning.
  std::vector<Surveyed> Survey(const std::vector<Choice>& choices);

  int64_t done() const { return done_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  // An experiment for each group of arms and each condition.
  std::vector<Report> RunGroups(const std::string& stage, std::vector<std::vector<Arm>> groups,
                                int first, int count, const Task& task);
  // From a report for each condition, in which it is the arm at `place`.
  std::optional<Surveyed> ReadSurvey(const Choice& choice, size_t place, const Report* reports);

  const Folds& folds_;
  CacheShapes caches_;
  RunRound run_;
  std::optional<int64_t> most_;
  int64_t done_ = 0;
  std::vector<std::string> warnings_;
};

void ThrowFailure(const Report& report);

}  // namespace kvlab
