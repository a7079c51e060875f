#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/results/report.h"

namespace kvlab {

inline bool IsForPeople(Format format) {
  return format == Format::kTable || format == Format::kMarkdown;
}

std::string KlText(double kl);  // Gives four decimals, or three significant digits if small.
// Formats bits as "4.50 " or "4.125". The trailing space lines up the decimal points in a column.
std::string BitsText(double bits);
std::string PercentText(double share, int decimals);
std::string BytesText(int64_t bytes);
std::string DurationText(double seconds);
std::string TimeText(int64_t unix_ms);  // UTC, in ISO 8601.

std::string NeedlesText(const Needles& needles);

std::string StateName(ExperimentState state);
std::string StateName(JobState state);
std::string StateName(AttemptState state);
std::string StateName(const WorkerStatus& worker);

// Returns a title such as "experiment 3 (my-name)".
std::string Title(const ExperimentSummary& summary);
// Returns a phrase such as "running, 7 of 61 jobs done, 1 failed".
std::string StateText(const ExperimentSummary& summary);
// Returns "; `kvctl status 3` shows the traceback", or "" if the first failure has no traceback.
std::string TracebackAdvice(const ExperimentSummary& summary);
void ThrowFailure(const ExperimentSummary& summary);
// Returns the warning for a worker that could not use its GPU.
std::string IdleCardLine(const WorkerIdentity& worker);
std::string ProgressText(const Progress& progress);
// Returns why the job or its last attempt failed. The message is empty if neither did.
Failure LastFailure(const JobStatus& job);

// Makes `text` safe for a terminal as Printable() does, but keeps its tabs and line feeds. Each
// line of the result starts with `margin` and ends with a line feed.
std::string PrintableLines(std::string_view text, std::string_view margin = "");

// Returns the name of the script or set of saved arrays with this hash, or else the hash itself.
template <typename Item>
std::string NameByHash(const std::vector<Item>& items, const std::string& sha256) {
  const auto found = std::ranges::find(items, sha256, &Item::sha256);
  return found == items.end() ? sha256 : found->name;
}

}  // namespace kvlab
