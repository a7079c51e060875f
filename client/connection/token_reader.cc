#include "client/connection/token_reader.h"

#include <set>
#include <tuple>
#include <utility>

#include "client/output/compare.h"

namespace kvlab {

void ReadTokens(Coordinator& coordinator, const Report& report,
                const std::vector<std::string>& arms, bool with_text,
                const std::function<void(SpanTokens)>& take) {
  for (const std::string& arm : arms) RequireArm(report, arm);
  std::set<std::tuple<std::string, SampleLabel>> reported;
  for (const SpanRow& row : report.spans) reported.emplace(row.arm, row.sample);
  const auto take_reported = [&](SpanTokens span) {
    if (reported.contains({span.arm, span.sample})) take(std::move(span));
  };
  coordinator.lab().GetTokens(std::to_string(report.summary.id), arms, with_text, take_reported);
}

std::vector<SpanTokens> TokensOfArm(Coordinator& coordinator, const Report& report,
                                    const std::string& arm) {
  std::vector<SpanTokens> spans;
  ReadTokens(coordinator, report, {arm}, /*with_text=*/false,
             [&](SpanTokens span) { spans.push_back(std::move(span)); });
  return spans;
}

std::vector<ArmStatistics> ReadStatistics(Coordinator& coordinator, const Report& report,
                                          const std::vector<std::string>& arms) {
  std::vector<ArmStatistics> pooled;
  // Spans arrive grouped by arm, context length and recall depth. `held` is the current group.
  std::vector<SpanTokens> held;
  ReadTokens(coordinator, report, arms, /*with_text=*/false, [&](SpanTokens span) {
    if (!held.empty() &&
        (span.arm != held[0].arm || span.sample.condition() != held[0].sample.condition()))
      pooled.push_back(Pool(std::exchange(held, {})));
    held.push_back(std::move(span));
  });
  if (!held.empty()) pooled.push_back(Pool(std::move(held)));
  return pooled;
}

}  // namespace kvlab
