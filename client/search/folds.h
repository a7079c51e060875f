#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/results/report.h"

namespace kvlab {

// Divides a search's samples into a few groups (folds) on which it chooses the best arm, and
// held-out samples on which it only tests that arm. Every sample runs in every condition. Condition
// 0 is the sample as it is, and each further one is a recall test at one depth.
class Folds {
 public:
  // `job` must have a single context length, and must outlive this object. `recall` lists the
  // depths of the recall tests. Throws if the text is too short to supply the folds as well as the
  // held-out samples.
  Folds(const PrepareJob& job, const Dimensions& dimensions, const std::vector<double>& recall,
        uint64_t seed);

  int count() const { return count_; }
  size_t conditions() const { return depths_.size(); }
  size_t CountReported() const { return reporting_.size(); }  // Counts the held-out samples.
  std::string ConditionName(size_t condition) const;

  // These return an experiment with no arms. ToChooseOn() uses `count` folds, starting at fold
  // `first`, and ToReportOn() uses the first `count` held-out samples.
  PrepareJob ToChooseOn(int first, int count, size_t condition) const;
  PrepareJob ToReportOn(size_t count, size_t condition) const;
  // Like ToChooseOn() for one fold in condition 0, but a span's context is cut short. The search
  // uses this to find how much each layer's errors matter. That takes a run for every layer, and a
  // short context is enough for it.
  PrepareJob ToWeighOn(int fold) const;

  // Returns a phrase that lists the samples in the folds, such as "the samples 2, 5, 7".
  std::string Describe() const;
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void SplitSamples(const std::vector<int64_t>& contexts, uint64_t seed);
  void FindSpans(const Dimensions& dimensions);
  void Shuffle(size_t per_fold, uint64_t seed);
  // Returns an experiment that runs only `samples`. Each is the token at which a span ends or, for
  // a file of samples, a sample's position in that file, counted from 1.
  PrepareJob With(const std::vector<int64_t>& samples, size_t condition) const;

  const PrepareJob& job_;
  std::vector<std::optional<double>> depths_{std::nullopt};
  std::vector<int64_t> choosing_;
  std::vector<int64_t> reporting_;
  int count_ = 0;
  std::vector<std::string> warnings_;
};

// Returns the experiment's model, texts and samples, with nothing to run on them.
PrepareJob WithoutArms(PrepareJob job);

}  // namespace kvlab
