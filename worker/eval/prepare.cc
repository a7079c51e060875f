#include "worker/eval/prepare.h"

#include <algorithm>

#include "common/checks.h"
#include "common/error.h"
#include "worker/model/cache_coder.h"
#include "worker/model/pass_shape.h"

namespace kvlab {

Prepared PrepareText(const PrepareJob& job, const ModelConfig& config, const Tokenizer& tokenizer) {
  const Experiment& experiment = job.experiment;
  CheckFitsHead(experiment, config.head_dim);
  for (const Arm& arm : experiment.arms) {
    CheckImplemented(arm.keys);
    CheckImplemented(arm.values);
  }
  if (!experiment.probes.empty()) Refuse("this worker cannot run probes yet");

  const Spans& spans = experiment.spans;
  Tokens tokens = tokenizer.Encode(job.text);
  const int64_t needed = std::ranges::max(spans.ends);
  if (std::ssize(tokens.ids) < needed) {
    Refuse("the text {} has {} tokens, but its spans need {}; give a longer text or smaller --ends",
           experiment.text.source, tokens.ids.size(), needed);
  }
  tokens.ids.resize(needed);
  tokens.offsets.resize(needed);
  if (const int32_t largest = std::ranges::max(tokens.ids); largest >= config.vocab) {
    Refuse("the tokenizer gives id {}, but the model's vocabulary has only {}", largest,
           config.vocab);
  }

  const int64_t longest = std::ranges::max(spans.contexts) + spans.scored;
  if (longest > config.max_positions) {
    Refuse("a span of {} tokens is past the model's {} positions; give a smaller --context",
           longest, config.max_positions);
  }
  return {.head_dim = config.head_dim,
          .kv_heads = config.kv_heads,
          .cache_layers = CacheLayers(config),
          .bos = tokenizer.bos(),
          .tokens = std::move(tokens.ids),
          .offsets = std::move(tokens.offsets)};
}

}  // namespace kvlab
