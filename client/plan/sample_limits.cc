#include "client/plan/sample_limits.h"

#include <algorithm>

#include "engine/checkpoint/model_files.h"
#include "engine/eval/answered_samples.h"
#include "engine/eval/prepare.h"

namespace kvlab {
namespace {

// Returns the model's tokenizer, or nothing if it cannot be had, since a plan can do without it.
std::optional<Tokenizer> FindTokenizer(const ModelSpec& spec, const DownloadProgress& progress) {
  try {
    return LocateModel(spec, progress, ModelPart::kTokenizer).checkpoint->ReadTokenizer();
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Bounds the total tokens of a needle-in-a-haystack test from above, by counting bytes as tokens.
int64_t MostNeedleTokens(const Needles& needles, const Spans& spans) {
  constexpr int64_t kOpeningAndClosing = 128;
  constexpr int64_t kLongestFact = 88;
  const int64_t samples = std::ssize(spans.ends);
  const int64_t each = kOpeningAndClosing + (needles.facts() + needles.questions) * kLongestFact;
  return std::min(std::ranges::max(spans.contexts) * samples, kMostHay) +
         samples * std::ssize(spans.contexts) * each;
}

}  // namespace

Prepared CheckSampleLimits(const Experiment& experiment, std::string_view sample_file,
                           const ModelConfig* config, const DownloadProgress& progress) {
  if (config != nullptr && !sample_file.empty()) {
    if (auto tokenizer = FindTokenizer(experiment.model, progress)) {
      tokenizer->set_bos(BosOf(*config, *tokenizer));
      return PrepareText({experiment, std::string(sample_file)}, *config, *tokenizer);
    }
  }
  const int64_t most = experiment.needles()
                           ? MostNeedleTokens(*experiment.needles(), experiment.spans)
                           : std::ssize(sample_file);
  if (most <= kMaxEnd) return {};
  return {
      .warnings = {fmt::format(
          "the samples may have up to {} tokens, and a run is refused if they have more than {}",
          most, kMaxEnd)}};
}

}  // namespace kvlab
