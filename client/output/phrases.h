#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/results/report.h"

// Figures and states in the words that people read.
namespace kvlab {

std::string KlText(double kl);  // Four decimals, or more to reach three digits.
// Two decimals and a space, or three for an odd number of eighths, so that points line up.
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

// "experiment 3 (e22n)"
std::string Title(const ExperimentSummary& summary);
// "running, 7 of 61 jobs done, 1 failed"
std::string Standing(const ExperimentSummary& summary);
// Of a worker that has a notice.
std::string IdleCardLine(const WorkerIdentity& worker);
// The stage, running figures and memory peak of a job.
std::string ProgressText(const Progress& progress);
// Why the job or its last attempt failed; it has no message if neither did.
Failure LastFailure(const JobStatus& job);

// Printable(), but for line feeds and tabs. Each line starts with `margin`, and ends.
std::string PrintableLines(std::string_view text, std::string_view margin = "");

// Of a script or a table set.
template <typename Item>
std::string NameByHash(const std::vector<Item>& items, const std::string& sha256) {
  const auto found = std::ranges::find(items, sha256, &Item::sha256);
  return found == items.end() ? sha256 : found->name;
}

}  // namespace kvlab
