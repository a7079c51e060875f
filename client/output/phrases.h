#pragma once

#include <cstdint>
#include <string>

#include "common/report.h"

// Figures and states in the words that people read.
namespace kvlab {

std::string KlText(double kl);  // Four decimals, or more to reach three digits.
// Two decimals and a space, or three for an odd number of eighths, so that points line up.
std::string BitsText(double bits);
std::string PercentText(double share, int decimals);
std::string BytesText(int64_t bytes);
std::string DurationText(double seconds);
std::string TimeText(int64_t unix_ms);  // UTC, in ISO 8601.

std::string StateName(ExperimentState state);
std::string StateName(JobState state);
std::string StateName(AttemptState state);

// "experiment 3 (e22n)"
std::string Title(const ExperimentSummary& summary);
// "running, 7 of 61 jobs done, 1 failed"
std::string Standing(const ExperimentSummary& summary);
// The stage, running figures and memory peak of a job.
std::string ProgressText(const Progress& progress);
// Why the job's last attempt failed; empty if it did not.
std::string FailureText(const JobStatus& job);

}  // namespace kvlab
