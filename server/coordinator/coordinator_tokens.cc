#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <map>

#include "common/base/excerpt.h"
#include "common/base/spelling.h"
#include "common/experiment/sample_label.h"
#include "server/coordinator/coordinator.h"

namespace kvlab {
namespace {

// Returns the jobs in `done` that belong to `arms`, in the order in which a report lists them.
std::vector<Job> InReportOrder(const std::vector<Job>& done, const Spans& spans,
                               const std::vector<std::string>& arms) {
  std::map<std::pair<SampleLabel, std::string>, const Job*> by_key;
  for (const Job& job : done) by_key[{job.key.sample, job.key.arm}] = &job;
  std::vector<Job> jobs;
  for (const auto& [context, recall] : ConditionsOf(spans)) {
    for (const std::string& arm : arms) {
      for (const int64_t end : spans.ends) {
        const auto found = by_key.find({{context, recall, end}, arm});
        if (found != by_key.end()) jobs.push_back(*found->second);
      }
    }
  }
  return jobs;
}

std::vector<std::string> ChosenArms(const Experiment& experiment, int64_t id,
                                    const std::vector<std::string>& wanted) {
  std::vector<std::string> arms = NamesOf(experiment.arms);
  for (const std::string& name : wanted) {
    if (std::ranges::find(arms, name) != arms.end()) continue;
    Refuse("experiment {} has no arm {}; {}", id, Quoted(name), Alternatives(name, arms));
  }
  std::erase_if(arms, [&](const std::string& arm) {
    return !wanted.empty() && std::ranges::find(wanted, arm) == wanted.end();
  });
  return arms;
}

void AddText(const Prepared& prepared, const std::string& text, SpanTokens& span) {
  for (const SamplePart& part : FindSample(prepared.samples, span.sample).parts) {
    if (!part.scored) continue;
    span.ids.insert(span.ids.end(), prepared.tokens.begin() + part.begin,
                    prepared.tokens.begin() + part.end);
    // The offsets came from a worker, so they are clamped to stay in order and inside the text.
    std::vector<int64_t> offsets;
    int64_t end = 0;
    for (int64_t i = part.begin; i <= part.end; ++i) {
      if (i < std::ssize(prepared.offsets)) {
        end = std::clamp<int64_t>(prepared.offsets[i], end, std::ssize(text));
      }
      offsets.push_back(end);
    }
    const int64_t start = LeadStart(text, offsets.front());
    for (int64_t& offset : offsets) offset += std::ssize(span.text) - start;
    span.text += text.substr(start, end - start);
    span.offsets.insert(span.offsets.end(), offsets.begin(), offsets.end() - 1);
    if (!span.figures.answers.empty())
      span.ends.insert(span.ends.end(), offsets.begin() + 1, offsets.end());
  }
  span.offsets.push_back(std::ssize(span.text));
}

}  // namespace

void Coordinator::GetTokens(const std::string& experiment, const std::vector<std::string>& arms,
                            bool with_text, const std::function<void(const SpanTokens&)>& write) {
  ++token_streams_;
  const absl::Cleanup end_of_stream = [this] { --token_streams_; };
  auto lock = EnterAsClient();
  const int64_t id = store_.FindExperiment(experiment);
  const Experiment& frozen = FrozenOf(id).experiment;
  const std::vector<std::string> chosen = ChosenArms(frozen, id, arms);
  const Spans spans = frozen.spans;
  const std::string text = with_text ? store_.LoadText(frozen.text.sha256).value() : "";
  const std::optional<Prepared> prepared = with_text ? store_.LoadPrepared(id) : std::nullopt;
  const std::vector<Job> done = store_.DoneArmJobs(id);
  lock.unlock();
  for (const Job& job : InReportOrder(done, spans, chosen)) {
    lock = EnterAsClient();
    store_.RefuseIfDeleted(id);
    SpanTokens span{job.key.arm, job.key.sample, store_.TokenFiguresOf(job)};
    if (with_text) AddText(prepared.value(), prepared->text.empty() ? text : prepared->text, span);
    lock.unlock();
    write(span);
  }
}

}  // namespace kvlab
