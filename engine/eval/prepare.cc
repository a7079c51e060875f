#include "engine/eval/prepare.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "common/base/error.h"
#include "common/experiment/checks.h"
#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"
#include "common/experiment/quantizer_checks.h"
#include "common/experiment/sampling_checks.h"
#include "engine/eval/answered_samples.h"
#include "engine/fit/fitter.h"
#include "engine/pass/pass_shape.h"

namespace kvlab {
namespace {

// Two texts do not share a run of this many tokens by chance.
constexpr int64_t kSharedRun = 256;
// The most tokens that MomentPassages() takes from the built-in text, and from a calibration text.
constexpr int64_t kUsualMomentTokens = 10240;
constexpr int64_t kMostMomentTokens = 16384;

void CheckVocabulary(const std::vector<int32_t>& ids, const ModelConfig& config) {
  if (const int32_t largest = std::ranges::max(ids); largest >= config.vocab) {
    Refuse("the tokenizer gives id {}, but the model's vocabulary has only {}", largest,
           config.vocab);
  }
}

// Fails if `length` tokens exceed the model's maximum context. The message starts with `subject`,
// and suggests either `remedy` or RoPE scaling.
void CheckPositions(int64_t length, const Experiment& experiment, const ModelConfig& config,
                    std::string_view subject, std::string_view remedy) {
  if (config.dual_chunk_from != 0 && length > config.dual_chunk_from) {
    Refuse(
        "{} tokens need the dual_chunk_attention_config of config.json, which kvlab does not run; "
        "keep to {}, or remove that key to run plain attention",
        length, config.dual_chunk_from);
  }
  if (length <= config.max_positions) return;
  Refuse("{} past the model's {} positions; {}, or {}", subject, config.max_positions, remedy,
         experiment.model.rope.kind == RopeKind::kModels
             ? "stretch them with `rope` in [model] or a flag such as --rope yarn:4"
             : "a larger factor in `rope`");
}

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

// Like HasEndOfSample(), for a calibration text that is a file of samples. The chat template may
// end its records and the samples with the same tokens, so this compares more tokens. A sample that
// is shorter than that is compared whole.
bool HasEndOfRecord(const std::vector<int32_t>& calibration, const Prepared& prepared) {
  constexpr int64_t kEnd = 96;
  const std::string_view all = RunAt(calibration, 0, std::ssize(calibration));
  return std::ranges::any_of(prepared.samples, [&](const Sample& sample) {
    const int64_t count = std::min(sample.length(), kEnd);
    const std::string_view end = RunAt(prepared.tokens, sample.parts.back().end - count, count);
    return memmem(all.data(), all.size(), end.data(), end.size()) != nullptr;
  });
}

// Throws if `calibration` overlaps the spans or samples. If the calibration text is a file of
// samples, `records` has the tokens that `calibration` was cut from. Otherwise it is empty.
void CheckNoOverlap(const PrepareJob& job, const Prepared& prepared,
                    const std::vector<int32_t>& calibration, const CalibrationRecords& records,
                    std::string_view source, bool same_text) {
  const bool plain = records.ids.empty();
  const std::vector<int32_t>& text = prepared.tokens;
  const Spans& spans = job.experiment.spans;
  // The texts overlap if they share `run` consecutive tokens. For spans, `run` shrinks with the
  // scored tokens, so that a copy of most of those is still detected.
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
  // The tokens start with the calibration's if the evaluated text joins several files, and the
  // first of those is also the calibration text.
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

// Warns if two spans score separate copies of one passage. It ignores spans whose scored tokens
// overlap in position, because those get another warning.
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

// Cuts `text` into blocks of kRun tokens, and returns the sorted indices of those that overlap a
// passage that occurs twice. It finds every such passage that is at least two blocks long.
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

// Returns lists of the numbers of samples that share a passage. A passage that most samples have is
// taken for a template, such as the instructions, and is left out unless it fills most of a sample.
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

// Groups the samples that share their context, their end or a long passage. Returns, for each
// sample, the number of the first sample in its group.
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
    // Group samples whose last 64 tokens, answers included, are the same. Text that most samples
    // share may be mere instructions, but if it includes the answer then the samples are
    // duplicates.
    const int64_t count = std::min<int64_t>(sample.length(), 64);
    const auto end = RunAt(prepared.tokens, sample.parts.back().end - count, count);
    join(numbers.emplace(end, sample.label.span_end).first->second, sample.label.span_end);
  }
  for (const std::set<int64_t>& list : SharersOfPassages(prepared)) {
    for (const int64_t number : list) join(*list.begin(), number);
  }
  return firsts;
}

std::vector<int32_t> CalibrationIds(const PrepareJob& job, const CalibrationRecords& records,
                                    const Tokenizer& tokenizer) {
  return records.ids.empty() ? tokenizer.Encode(job.calibration_text).ids : records.ids;
}

bool OnlyPrepares(const Experiment& experiment) {
  return std::holds_alternative<PrepareOnly>(experiment.task);
}

void CheckLengths(const Prepared& prepared, const Experiment& experiment,
                  const ModelConfig& config) {
  if (std::ssize(prepared.tokens) > kMaxEnd) {
    Refuse("the samples have {} tokens; allowed: at most {}, so run fewer at a time",
           prepared.tokens.size(), kMaxEnd);
  }
  const bool evicts = std::ranges::any_of(experiment.arms, Evicts);
  for (const Sample& sample : prepared.samples) {
    int64_t scored = 0;
    for (const SamplePart& part : sample.parts) scored += part.scored ? part.end - part.begin : 0;
    if (scored > kMaxScored || sample.length() > kMaxSpanTokens) {
      Refuse("sample {} has {} tokens, and {} in answers; allowed: at most {} and {}",
             sample.label.span_end, sample.length(), scored, kMaxSpanTokens, kMaxScored);
    }
    if (evicts) CheckCanEvict({}, prepared.caches, sample.length());
    CheckPositions(sample.length(), experiment, config,
                   fmt::format("sample {} has {} tokens,", sample.label.span_end, sample.length()),
                   experiment.needles() ? "give a smaller --context" : "shorten it");
  }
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

// Warns of very short answers right after the context. Their first token is predicted before any
// eviction, so they show little of its harm.
void WarnOfUntouchedAnswers(const Experiment& experiment, Prepared& prepared) {
  const auto waits = [](const Arm& arm) { return Evicts(arm) && !EvictsWhileReading(arm); };
  if (std::ranges::none_of(experiment.arms, waits)) return;
  const int64_t count = std::ranges::count_if(prepared.samples, [](const Sample& sample) {
    const SamplePart& first = *std::ranges::find(sample.parts, true, &SamplePart::scored);
    const bool follows_context = sample.parts.front().begin + sample.context() == first.begin;
    return follows_context && first.end - first.begin < kFewestToShowEviction;
  });
  if (count == 0) return;
  prepared.warnings.push_back(
      fmt::format("in {} of {} samples the first answer has under {} tokens, and its first is "
                  "predicted before any eviction",
                  count, prepared.samples.size(), kFewestToShowEviction));
}

Prepared PrepareAnswers(const PrepareJob& job, const ModelConfig& config,
                        const Tokenizer& tokenizer, ChatRenderer& chats) {
  Prepared prepared{.caches = CachesOf(config), .bos = tokenizer.bos()};
  if (job.experiment.needles()) {
    PrepareNeedles(job, tokenizer, prepared);
  } else {
    PrepareSampleFile(job, tokenizer, std::min(config.max_positions, kMaxSpanTokens), chats,
                      prepared);
    std::ranges::move(WarningsOfEqualSamples(prepared), std::back_inserter(prepared.warnings));
    WarnOfUntouchedAnswers(job.experiment, prepared);
    if (OnlyPrepares(job.experiment)) prepared.repeats.contexts = RepeatedContexts(prepared);
  }
  prepared.offsets.push_back(std::ssize(prepared.text));
  CheckVocabulary(prepared.tokens, config);
  CheckLengths(prepared, job.experiment, config);
  return prepared;
}

}  // namespace

void CheckSpanPositions(const Experiment& experiment, const ModelConfig& config) {
  const int64_t longest = std::ranges::max(experiment.spans.contexts) + experiment.spans.scored;
  CheckPositions(longest, experiment, config, fmt::format("a span of {} tokens is", longest),
                 "give a smaller --context");
}

void CheckCalibrationPositions(const Experiment& experiment, const ModelConfig& config) {
  const int64_t needed = experiment.calibration.value().tokens;
  CheckPositions(needed, experiment, config, fmt::format("a calibration of {} tokens is", needed),
                 "give fewer");
}

Prepared PrepareText(const PrepareJob& job, const ModelConfig& config, const Tokenizer& tokenizer,
                     ChatRenderer& chats) {
  const Experiment& experiment = job.experiment;
  CheckFitsCaches(experiment, CachesOf(config));

  const Spans& spans = experiment.spans;
  if (experiment.has_answers()) return PrepareAnswers(job, config, tokenizer, chats);
  Tokens tokens = tokenizer.Encode(job.text);
  const int64_t needed = std::ranges::max(spans.ends);
  if (std::ssize(tokens.ids) < needed) {
    Refuse("the text {} has {} tokens, but its spans need {}; give a longer text or smaller --ends",
           experiment.text.source, tokens.ids.size(), needed);
  }
  const int64_t text_tokens = std::ssize(tokens.ids);
  Repeats repeats;
  if (OnlyPrepares(experiment)) repeats.runs = RepeatedRuns(tokens.ids);
  tokens.ids.resize(needed);
  tokens.offsets.resize(needed + 1, std::ssize(job.text));
  CheckVocabulary(tokens.ids, config);

  CheckSpanPositions(experiment, config);
  std::vector<std::string> warnings = WarningsOfRepeats(spans, tokens.ids);
  return {.caches = CachesOf(config),
          .bos = tokenizer.bos(),
          .tokens = std::move(tokens.ids),
          .offsets = std::move(tokens.offsets),
          .warnings = std::move(warnings),
          .samples = CutSamples(spans),
          .text_tokens = text_tokens,
          .repeats = std::move(repeats)};
}

std::vector<int32_t> CalibrationTokens(const PrepareJob& job, const CalibrationRecords& records,
                                       const Prepared& prepared, const ModelConfig& config,
                                       const Tokenizer& tokenizer) {
  if (!Calibrates(job.experiment, config)) return {};
  const auto& [text, needed] = job.experiment.calibration.value();
  std::vector<int32_t> ids = CalibrationIds(job, records, tokenizer);
  if (std::ssize(ids) < needed) {
    Refuse("the calibration text {} has {} tokens, but {} are needed", text.source, ids.size(),
           needed);
  }
  CheckCalibrationPositions(job.experiment, config);
  ids.resize(needed);
  CheckVocabulary(ids, config);
  CheckNoOverlap(job, prepared, ids, records, text.source, job.calibration_text == job.text);
  if (tokenizer.bos() && records.ids.empty()) ids.front() = *tokenizer.bos();
  return ids;
}

int64_t MomentTokens(const Experiment& experiment) {
  const int64_t taken = experiment.calibration
                            ? std::min(experiment.calibration->tokens, kMostMomentTokens)
                            : kUsualMomentTokens;
  return taken + taken / 10;  // MomentPassages() repeats some text, which adds a tenth.
}

std::vector<Span> MomentPassages(const PrepareJob& job, const CalibrationRecords& records,
                                 Prepared& prepared, const ModelConfig& config,
                                 const Tokenizer& tokenizer) {
  static constexpr std::string_view kMixedText[] = {
#include "mixed_text.inc"
  };
  constexpr int64_t kFewestTokens = 256;
  if (MomentsNeeded(job.experiment, config).empty()) return {};
  std::optional<Calibration> calibration = job.experiment.calibration;
  if (calibration && calibration->tokens < kFewestTokens) {
    prepared.warnings.push_back(fmt::format(
        "transforms are fitted on the built-in text, since the calibration has under {} tokens",
        kFewestTokens));
    calibration.reset();
  }
  std::vector<int32_t> ids =
      calibration ? CalibrationIds(job, records, tokenizer) : tokenizer.Encode(kMixedText[0]).ids;
  const std::string source = calibration ? calibration->text.source : "that is built in";
  const int64_t wanted = calibration ? calibration->tokens : std::ssize(ids);
  if (std::ssize(ids) < wanted || wanted == 0)
    Refuse("the calibration text {} has {} tokens, but {} are needed", source, ids.size(), wanted);
  if (calibration && wanted > kMostMomentTokens) {
    prepared.warnings.push_back(
        fmt::format("transforms are fitted on only {} of the calibration's {} tokens",
                    kMostMomentTokens, wanted));
  }
  ids.resize(wanted);
  CheckVocabulary(ids, config);
  CheckNoOverlap(job, prepared, ids, calibration ? records : CalibrationRecords{}, source,
                 calibration && job.calibration_text == job.text);

  // Some passages end with a repeat of their own text, which must also fit the model's context.
  const int64_t most = std::min(int64_t{1024}, config.max_positions * 4 / 5);
  const int64_t taken = std::min(wanted, calibration ? kMostMomentTokens : kUsualMomentTokens);
  const int64_t count = std::max<int64_t>((taken + most / 2) / most, 2);
  const int64_t length = std::min(most, taken / count);
  std::vector<Span> passages;
  for (int64_t i = 0; i < count; ++i) {
    const auto first = ids.begin() + i * wanted / count;
    Span& passage = passages.emplace_back(Span{.tokens = {first, first + length}});
    if (i % 2 == 1)
      passage.tokens.insert(passage.tokens.end(), first + length / 16, first + length / 4);
    if (tokenizer.bos()) passage.tokens.front() = *tokenizer.bos();
    passage.context = passage.length() - 1;
  }
  return passages;
}

}  // namespace kvlab
