#pragma once

#include <string>
#include <vector>

#include "client/stats/statistics.h"
#include "common/results/report.h"
#include "common/results/table.h"

namespace kvlab {

enum class ResultsTable { kArms, kSpans, kProbes, kBars, kStats, kLayers, kTokens, kDefault };

struct RenderedResults {
  std::string data;
  std::vector<std::string> caveats;  // Warnings and notes, to be printed on standard error.
};

inline bool NeedsStatistics(Format format, ResultsTable table) {
  return table == ResultsTable::kStats ||
         (format == Format::kJson && table == ResultsTable::kDefault);
}

// Returns a machine-readable table. kDefault gives the spans, and kTokens is not allowed.
TextTable DataTable(const Report& report, ResultsTable table,
                    const std::vector<ArmStatistics>& statistics);

// Returns what `kvctl results` prints, for any table but kTokens. `jobs` is needed only to report
// failures.
RenderedResults RenderResults(const Report& report, const std::vector<JobStatus>& jobs,
                              Format format, ResultsTable table,
                              const std::vector<ArmStatistics>& statistics = {});

}  // namespace kvlab
