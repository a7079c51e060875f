#include "engine/eval/prepare.h"

#include <algorithm>
#include <string_view>

#include "common/base/error.h"
#include "common/experiment/checks.h"
#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"
#include "common/experiment/quantizer_checks.h"
#include "common/experiment/sampling_checks.h"
#include "engine/eval/answered_samples.h"
#include "engine/eval/repeats.h"
#include "engine/fit/fitter.h"
#include "engine/pass/pass_shape.h"

namespace kvlab {
namespace {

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
