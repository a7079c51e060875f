#include "engine/eval/pass_input.h"

#include <algorithm>

#include "common/experiment/layers.h"

namespace kvlab {

PassInput::PassInput(std::vector<Span> spans, bool evicts) : samples(std::move(spans)) {
  for (Span& sample : samples) {
    sample.model = {};  // A runner has only one.
    Sequence sequence{sample.length(), sample.context, std::ssize(tokens), evicts};
    for (const Answer& answer : sample.answers)
      sequence.scored_queries.push_back({answer.begin - 1, answer.end - 1});
    if (sample.answers.empty())
      sequence.scored_queries = {{sample.context - 1, sample.length() - 1}};
    sequences.push_back(std::move(sequence));
    tokens.insert(tokens.end(), sample.tokens.begin(), sample.tokens.end());
  }
}

PassInput::PassInput(const ArmJob& job, const ModelConfig& config)
    : PassInput(job.pack.empty() ? std::vector{job.span} : job.pack, Evicts(job.arm)) {
  arms.assign(sequences.size(), &job.arm);
  // A lent cache would have to be held for each branch.
  if (std::ranges::any_of(config.layers, &LayerSpec::borrows)) return;
  Sequence branch = sequences.front();
  branch.branch = true;
  branch.row = branch.length;
  const int64_t most_rows = branch.length + std::max(branch.length, kPackTokens);
  for (const Arm& arm : job.companions) {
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
