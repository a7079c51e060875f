#include "engine/eval/repeats.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "common/base/error.h"
#include "common/experiment/checks.h"
#include "common/experiment/sampling_checks.h"

namespace kvlab {
namespace {

// Two texts do not share a run of this many tokens by chance.
constexpr int64_t kSharedRun = 256;

std::string_view RunAt(const std::vector<int32_t>& ids, int64_t first, int64_t count = kSharedRun) {
  return {reinterpret_cast<const char*>(&ids[first]), count * sizeof(int32_t)};
}

// Returns whether `calibration` contains the last tokens of any sample. This catches samples that
// are too short to share kSharedRun tokens. It does not compare their first tokens, because those
// may be boilerplate.
bool HasEndOfSample(const std::vector<int32_t>& calibration, const Prepared& prepared) {
  constexpr int64_t kEnd = 24;
  std::unordered_set<std::string_view> runs;
  for (int64_t first = 0; first + kEnd <= std::ssize(calibration); ++first)
    runs.insert(RunAt(calibration, first, kEnd));
  return std::ranges::any_of(prepared.samples, [&](const Sample& sample) {
    return sample.length() >= kEnd &&
           runs.contains(RunAt(prepared.tokens, sample.parts.back().end - kEnd, kEnd));
  });
}

// Like HasEndOfSample(), but for a calibration text that is itself a file of samples. The chat
// template may end unrelated samples with the same tokens, so this compares a longer ending, of
// kEnd tokens. A sample with fewer tokens is compared whole.
bool HasEndOfRecord(const std::vector<int32_t>& calibration, const Prepared& prepared) {
  constexpr int64_t kEnd = 96;
  const std::string_view all = RunAt(calibration, 0, std::ssize(calibration));
  return std::ranges::any_of(prepared.samples, [&](const Sample& sample) {
    const int64_t count = std::min(sample.length(), kEnd);
    const std::string_view end = RunAt(prepared.tokens, sample.parts.back().end - count, count);
    return memmem(all.data(), all.size(), end.data(), end.size()) != nullptr;
  });
}

// Returns sets of sample numbers. The samples in each set share a passage. A passage that most
// samples have is assumed to be a template, such as the instructions, and is ignored unless such
// passages fill most of a sample.
std::set<std::set<int64_t>> SharersOfPassages(const Prepared& prepared) {
  constexpr int64_t kRun = 32;  // Any shared passage of twice this length is found.
  std::unordered_map<std::string_view, std::set<int64_t>> numbers;
  for (const int64_t step : {kRun, int64_t{1}}) {
    for (const Sample& sample : prepared.samples) {
      for (int64_t at = 0; at + kRun <= sample.length(); at += step) {
        const auto run = RunAt(prepared.tokens, sample.parts.front().begin + at, kRun);
        if (step == kRun || numbers.contains(run)) numbers[run].insert(sample.label.span_end);
      }
    }
  }
  std::set<std::set<int64_t>> lists;
  for (const Sample& sample : prepared.samples) {
    std::vector<const std::set<int64_t>*> widespread;
    for (int64_t at = 0; at + kRun <= sample.length(); at += kRun) {
      const auto& list = numbers.at(RunAt(prepared.tokens, sample.parts.front().begin + at, kRun));
      if (2 * list.size() > prepared.samples.size()) {
        widespread.push_back(&list);
      } else {
        lists.insert(list);
      }
    }
    if (2 * kRun * std::ssize(widespread) <= sample.length()) continue;
    for (const std::set<int64_t>* list : widespread) lists.insert(*list);
  }
  return lists;
}

}  // namespace

void CheckNoOverlap(const PrepareJob& job, const Prepared& prepared,
                    const std::vector<int32_t>& calibration, const CalibrationRecords& records,
                    std::string_view source, bool same_text) {
  const bool plain = records.ids.empty();
  const std::vector<int32_t>& text = prepared.tokens;
  const Spans& spans = job.experiment.spans;
  // The texts overlap if they share `run` consecutive tokens. If spans have few scored tokens,
  // `run` is shorter, so that a calibration text with most of a span's scored tokens is still
  // detected.
  const int64_t run = job.experiment.has_answers()
                          ? kSharedRun
                          : std::clamp<int64_t>(spans.scored / 2, 32, kSharedRun);
  std::unordered_set<std::string_view> runs;
  for (int64_t first = 0; first + run <= std::ssize(calibration); ++first)
    runs.insert(RunAt(plain ? calibration : records.own_ids, first, run));

  if (job.experiment.has_answers()) {
    const auto has_end = plain ? HasEndOfSample : HasEndOfRecord;
    bool overlaps =
        same_text || (job.experiment.has_sample_file() && has_end(calibration, prepared));
    for (int64_t first = 0; !overlaps && first + kSharedRun <= std::ssize(text); ++first)
      overlaps = runs.contains(RunAt(text, first));
    if (!overlaps) return;
    Refuse(
        "the first {} tokens of the calibration text {} overlap the samples; give another text "
        "with --calibration",
        calibration.size(), source);
  }
  std::vector<int64_t> ends = spans.ends;
  std::ranges::sort(ends);
  // Whether the evaluated text starts with the calibration tokens. That happens, for example, if it
  // joins several files and the first of them is also the calibration text.
  const bool same_start = std::ranges::mismatch(calibration, text).in1 == calibration.end();
  int64_t next = 0;
  for (const int64_t end : ends) {
    const int64_t begin = end - spans.scored - std::ranges::max(spans.contexts);
    bool overlaps = begin < std::ssize(calibration) && (same_start || same_text);
    for (next = std::max(next, begin); !overlaps && next + run <= end; ++next) {
      overlaps = runs.contains(RunAt(text, next, run));
    }
    if (overlaps) {
      Refuse(
          "the first {} tokens of the calibration text {} overlap the span that ends at {}; "
          "give another text with --calibration",
          calibration.size(), source, end);
    }
  }
}

std::vector<std::string> WarningsOfRepeats(const Spans& spans, const std::vector<int32_t>& text) {
  const int64_t run = std::min(spans.scored, kSharedRun);
  std::unordered_map<std::string_view, int64_t> ends;  // Maps a span's last tokens to its end.
  for (const int64_t end : spans.ends) ends.emplace(RunAt(text, end - run, run), end);
  for (const int64_t end : spans.ends) {
    for (int64_t last = end; last - run >= end - spans.scored; --last) {
      const auto other = ends.find(RunAt(text, last - run, run));
      if (other == ends.end() || std::abs(other->second - end) < spans.scored) continue;
      return {fmt::format(
          "the spans that end at {} and {} score equal text, so they are not separate evidence",
          other->second, end)};
    }
  }
  return {};
}

std::vector<int64_t> RepeatedRuns(const std::vector<int32_t>& text) {
  constexpr int64_t kRun = Repeats::kRun;
  std::unordered_map<std::string_view, int64_t> earlier;
  std::set<int64_t> runs;
  for (int64_t first = 0; first + kRun <= std::min(std::ssize(text), kMaxEnd); ++first) {
    const std::string_view run = RunAt(text, first, kRun);
    if (const auto found = earlier.find(run); found != earlier.end())
      runs.insert({found->second, first / kRun, (first + kRun - 1) / kRun});
    if (first % kRun == 0) earlier.emplace(run, first / kRun);
  }
  return {runs.begin(), runs.end()};
}

std::vector<int64_t> RepeatedContexts(const Prepared& prepared) {
  std::vector<int64_t> firsts = SampleNumbers(std::ssize(prepared.samples));
  const auto join = [&](int64_t one, int64_t other) {
    const auto [low, high] = std::minmax({firsts.at(one - 1), firsts.at(other - 1)});
    if (low != high) std::ranges::replace(firsts, high, low);
  };
  std::unordered_map<std::string_view, int64_t> numbers;
  for (const Sample& sample : prepared.samples) {
    // A space at the end of a context may merge into the question's first token, or may stay a
    // token of the context. So contexts are also compared without their last token.
    const int64_t all_but_last = sample.context() > 16 ? sample.context() - 1 : sample.context();
    for (const int64_t length : {all_but_last, sample.context(), sample.length()}) {
      const auto run = RunAt(prepared.tokens, sample.parts.front().begin, length);
      join(numbers.emplace(run, sample.label.span_end).first->second, sample.label.span_end);
    }
    // Group samples whose last 64 tokens, answers included, are the same. Shared text elsewhere may
    // be only common instructions, but shared text that includes the answer marks a duplicate.
    const int64_t count = std::min<int64_t>(sample.length(), 64);
    const auto end = RunAt(prepared.tokens, sample.parts.back().end - count, count);
    join(numbers.emplace(end, sample.label.span_end).first->second, sample.label.span_end);
  }
  for (const std::set<int64_t>& list : SharersOfPassages(prepared)) {
    for (const int64_t number : list) join(*list.begin(), number);
  }
  return firsts;
}

std::vector<std::string> WarningsOfEqualSamples(const Prepared& prepared) {
  std::unordered_map<std::string_view, int64_t> numbers;
  for (const Sample& sample : prepared.samples) {
    const int64_t first = sample.parts.front().begin;
    const auto [earlier, is_new] =
        numbers.emplace(RunAt(prepared.tokens, first, sample.length()), sample.label.span_end);
    if (is_new) continue;
    return {fmt::format("the samples {} and {} are equal, so they are not separate evidence",
                        earlier->second, sample.label.span_end)};
  }
  return {};
}

}  // namespace kvlab
