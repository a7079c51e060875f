#include "client/search/folds.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "common/base/hash.h"
#include "common/base/split_mix.h"
#include "common/experiment/sampling_checks.h"

namespace kvlab {
namespace {

constexpr size_t kMostFolds = 6;
// A fold is one of the groups of samples on which a search compares arms. It has about this many
// scored tokens, needle-in-a-haystack questions, or lines of a file of samples.
constexpr int64_t kFoldTokens = 256;
constexpr int64_t kFoldQuestions = 16;
constexpr size_t kFoldLines = 8;

size_t SamplesFor(int64_t wanted, int64_t each) {
  return std::min<int64_t>((wanted + each - 1) / each, 4);
}

// Returns span ends from `first` to `last`, `step` apart and at least `margin` from all `taken`.
std::vector<int64_t> FreeEnds(int64_t first, int64_t last, int64_t step, int64_t margin,
                              std::vector<int64_t> taken) {
  std::ranges::sort(taken);
  taken.push_back(last + margin);
  std::vector<int64_t> ends;
  int64_t end = first;
  for (const int64_t other : taken) {
    for (; end <= std::min(other - margin, last); end += step) ends.push_back(end);
    end = std::max(end, other + margin);
  }
  return ends;
}

std::vector<std::string> LinesOf(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

}  // namespace

Folds::Folds(const PrepareJob& job, const Dimensions& dimensions, const std::vector<double>& recall,
             uint64_t seed)
    : job_(job), reporting_(job.experiment.spans.ends) {
  const Experiment& experiment = job.experiment;
  if (experiment.needles()) {
    const size_t per_fold = SamplesFor(kFoldQuestions, experiment.needles()->questions);
    choosing_ = SampleNumbers(static_cast<int64_t>(kMostFolds * per_fold));
    count_ = kMostFolds;
  } else if (experiment.has_sample_file()) {
    SplitSamples(dimensions.repeats.contexts, seed);
  } else {
    depths_.insert(depths_.end(), recall.begin(), recall.end());
    FindSpans(dimensions);
    Shuffle(
        std::min(SamplesFor(kFoldTokens, experiment.spans.scored), choosing_.size() / kMostFolds),
        seed);
  }
}

// Splits a file's samples into those that choose the best arm and those held out to test it.
// Samples that share a passage have the same entry in `contexts`, and never end up in both sets
// unless all samples share one. The split ignores `seed`, so that a second search, which starts
// from an earlier winner, is still tested on unseen samples.
void Folds::SplitSamples(const std::vector<int64_t>& contexts, uint64_t seed) {
  // A worker normally checks that the calibration text is not the file of samples. In a search it
  // cannot, because it gets only a part of that file.
  if (job_.experiment.calibration && job_.calibration_text == job_.text)
    Refuse("the calibration text is the file of samples; give another text with --calibration");
  const std::vector<std::string> lines = LinesOf(job_.text);
  const bool one_context = std::ranges::count(contexts, 1) == std::ssize(contexts);
  const auto group = [&](int64_t number) {
    return Sha256(lines.at((one_context ? number : contexts.at(number - 1)) - 1));
  };
  std::multimap<std::string, int64_t> by_group;  // Hashes put the groups in a random order.
  for (const int64_t number : reporting_) by_group.emplace(group(number), number);
  const size_t most = std::min(kFoldLines * kMostFolds, reporting_.size() / 2);
  std::set<std::string> chosen;
  for (const auto& [key, number] : by_group) {
    if (choosing_.size() == most || key == by_group.rbegin()->first) break;
    choosing_.push_back(number);
    chosen.insert(key);
  }
  if (choosing_.empty())
    Refuse("a search needs two samples that differ: one to choose on, one to report on");
  std::erase_if(reporting_, [&](int64_t number) { return chosen.contains(group(number)); });
  if (one_context)
    warnings_.emplace_back(
        "all the samples share a passage, so the held-out ones are much like those that chose the "
        "winner");
  Shuffle(choosing_.size() / kMostFolds, seed);
}

// Finds the spans on which the search chooses the best arm. It prefers spans that overlap no other,
// but allows overlap in a short text. It skips any span that scores a passage that occurs twice.
void Folds::FindSpans(const Dimensions& dimensions) {
  const Experiment& experiment = job_.experiment;
  const int64_t scored = experiment.spans.scored;
  const int64_t length = experiment.spans.contexts[0] + scored;
  int64_t first = length;
  if (experiment.calibration && job_.text.starts_with(job_.calibration_text.substr(0, 1000)))
    first += experiment.calibration->tokens;
  const int64_t last = std::min(dimensions.text_tokens, kMaxEnd);
  const std::vector<int64_t>& repeated = dimensions.repeats.runs;
  size_t dropped = 0;
  const auto find = [&](int64_t step, int64_t margin) {
    choosing_ = FreeEnds(first, last, step, margin, reporting_);
    dropped = std::erase_if(choosing_, [&](int64_t end) {
      const auto run = std::ranges::lower_bound(repeated, (end - scored) / Repeats::kRun);
      return run != repeated.end() && *run * Repeats::kRun < end;
    });
  };
  find(length, length);
  if (choosing_.size() < kMostFolds) find(scored, length);
  if (!choosing_.empty()) return;
  find(scored, scored);
  if (choosing_.empty() && dropped > 0) {
    Refuse(
        "{} repeats itself, so a search would report on passages that it chose on; give a text "
        "without the copies",
        experiment.text.source);
  }
  if (choosing_.empty()) {
    Refuse("the spans leave no room in {} to choose on; give a longer text or fewer --ends",
           experiment.text.source);
  }
  warnings_.emplace_back(
      "the text is so short that the spans which choose share context with those which report");
}

void Folds::Shuffle(size_t per_fold, uint64_t seed) {
  per_fold = std::max<size_t>(per_fold, 1);
  std::ranges::sort(choosing_, {}, [&](int64_t end) { return SplitMix64(SplitMix64(seed) + end); });
  count_ = static_cast<int>(std::min(kMostFolds, choosing_.size() / per_fold));
  choosing_.resize(count_ * per_fold);
}

std::string Folds::ConditionName(size_t condition) const {
  const std::optional<double>& depth = depths_[condition];
  if (depth) return fmt::format("recall {}", *depth);
  return job_.experiment.has_answers() ? "answers" : "plain";
}

PrepareJob Folds::With(const std::vector<int64_t>& samples, size_t condition) const {
  PrepareJob job = WithoutArms(job_);
  Spans& spans = job.experiment.spans;
  spans.recall.clear();
  if (const std::optional<double>& depth = depths_[condition]) spans.recall = {*depth};
  spans.ends = job.experiment.has_answers() ? SampleNumbers(std::ssize(samples)) : samples;
  if (!job.experiment.has_sample_file()) return job;
  int64_t number = 0;
  for (const std::string& line : LinesOf(std::exchange(job.text, ""))) {
    if (std::ranges::count(samples, ++number) > 0) job.text += line + '\n';
  }
  job.experiment.text = {"a part of " + job.experiment.text.source, Sha256(job.text)};
  return job;
}

PrepareJob Folds::ToChooseOn(int first, int count, size_t condition) const {
  const auto edge = [&](int fold) {
    return choosing_.begin() + std::min(fold, count_) * std::ssize(choosing_) / count_;
  };
  PrepareJob job = With({edge(first), edge(first + count)}, condition);
  // In a needle-in-a-haystack test, change the seed so that the facts differ from held-out ones.
  if (auto* needles = std::get_if<Needles>(&job.experiment.sample_source))
    needles->seed ^= int64_t{first + 1} << 32;
  return job;
}

PrepareJob Folds::ToWeighOn(int fold) const {
  constexpr int64_t kShortContext = 512;
  PrepareJob job = ToChooseOn(fold % count_, 1, 0);
  int64_t& context = job.experiment.spans.contexts.at(0);
  if (!job.experiment.has_answers()) context = std::min(context, kShortContext);
  return job;
}

PrepareJob Folds::ToReportOn(size_t count, size_t condition) const {
  std::vector<int64_t> samples = reporting_;
  samples.resize(count);
  return With(samples, condition);
}

std::string Folds::Describe() const {
  if (job_.experiment.needles()) return "needles of other seeds";
  std::vector<int64_t> sorted = choosing_;
  std::ranges::sort(sorted);
  return fmt::format("the {} {}",
                     job_.experiment.has_sample_file() ? "samples" : "spans that end at",
                     fmt::join(sorted, ", "));
}

PrepareJob WithoutArms(PrepareJob job) {
  Experiment& experiment = job.experiment;
  experiment = {.name = experiment.name,
                .model = experiment.model,
                .text = experiment.text,
                .spans = experiment.spans,
                .sample_source = experiment.sample_source,
                .calibration = experiment.calibration,
                .scripts = experiment.scripts,
                .table_sets = experiment.table_sets};
  return job;
}

}  // namespace kvlab
