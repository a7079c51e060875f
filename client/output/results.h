#pragma once

#include <string>
#include <vector>

#include "client/output/table.h"
#include "common/report.h"

namespace kvlab {

enum class ResultsTable { kArms, kSpans, kProbes, kBars, kDefault };

struct RenderedResults {
  std::string data;
  std::vector<std::string> caveats;  // For standard error: those that `data` has no place for.
};

// What `kvctl results` prints. `jobs` need hold only the failed ones.
RenderedResults RenderResults(const Report& report, const std::vector<JobStatus>& jobs,
                              Format format, ResultsTable table);

}  // namespace kvlab
