#include "client/output/results.h"

#include "client/output/data_tables.h"
#include "client/output/json.h"
#include "client/output/study.h"

namespace kvlab {
namespace {

TextTable DataTable(const Report& report, ResultsTable table) {
  if (table == ResultsTable::kArms) return ArmsTable(report);
  if (table == ResultsTable::kProbes) return ProbesTable(report);
  if (table == ResultsTable::kBars) return BarsTable(report);
  return SpansTable(report);
}

}  // namespace

RenderedResults RenderResults(const Report& report, const std::vector<JobStatus>& jobs,
                              Format format, ResultsTable table) {
  if (format == Format::kJson && table == ResultsTable::kDefault) {
    return {ReportAsJson(report, jobs)};
  }
  const bool for_people = format == Format::kTable || format == Format::kMarkdown;
  if (for_people && table != ResultsTable::kSpans && table != ResultsTable::kProbes) {
    const StudyParts parts{.arms = table != ResultsTable::kBars,
                           .bars = table != ResultsTable::kArms};
    return {RenderStudy(report, jobs, parts, format)};
  }
  return {Render(DataTable(report, table), format), CaveatLines(report, jobs)};
}

}  // namespace kvlab
