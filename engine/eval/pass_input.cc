#include "engine/eval/pass_input.h"

#include <algorithm>
#include <span>

#include "common/experiment/layers.h"

namespace kvlab {

PassInput::PassInput(std::vector<Span> spans, bool evicts) : samples(std::move(spans)) {
  for (Span& sample : samples) {
    // SpanRunner compares samples to decide whether it can reuse a saved reference. It only ever
    // has one model, so leave the model out of that comparison.
    sample.model = {};
    Sequence sequence{sample.length(), sample.context, std::ssize(tokens), evicts};
    for (const Answer& answer : sample.answers)
      sequence.scored_queries.push_back({answer.begin - 1, answer.end - 1});
    if (sample.answers.empty())
      sequence.scored_queries = {{sample.context - 1, sample.length() - 1}};
    sequences.push_back(std::move(sequence));
    tokens.insert(tokens.end(), sample.tokens.begin(), sample.tokens.end());
  }
}

PassInput::PassInput(const ArmBatch& batch, const ModelConfig& config)
    : PassInput(batch.samples, Evicts(batch.arms.at(0))) {
  arms.assign(sequences.size(), &batch.arms[0]);
  // Run only the first arm if there are several samples, or if later layers read an earlier layer's
  // cache. In the second case, each further arm would need its own copy of that cache.
  if (samples.size() > 1 || std::ranges::any_of(config.layers, &LayerSpec::reuses_kv)) return;
  Sequence branch = sequences.front();
  branch.branch = true;
  branch.row = branch.length;
  const int64_t most_rows = branch.length + std::max(branch.length, kPackTokens);
  for (const Arm& arm : std::span(batch.arms).subspan(1)) {
    if (branch.row + branch.own().size() > most_rows) return;
    sequences.push_back(branch);
    arms.push_back(&arm);
    branch.row += branch.own().size();
  }
}

std::vector<int32_t> PassInput::TrueIds() const {
  std::vector<int32_t> ids;
  for (size_t i = 0; i < samples.size(); ++i) {
    const auto next = samples[i].tokens.begin() + 1;
    for (const auto& [begin, end] : sequences[i].scored_queries)
      ids.insert(ids.end(), next + begin, next + end);
  }
  return ids;
}

}  // namespace kvlab
