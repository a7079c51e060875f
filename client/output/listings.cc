#include "client/output/listings.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/output/phrases.h"
#include "client/output/study.h"
#include "common/spelling.h"

namespace kvlab {
namespace {

constexpr int kBarWidth = 20;
constexpr int kMostLiveJobs = 4;

Cell ProgressCell(const std::optional<Progress>& progress) {
  return progress ? ProgressText(*progress) : "";
}

// Printable, but for line feeds and tabs.
std::string PrintableLines(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\n\t"), text.size());
    printable += Printable(text.substr(0, end));
    printable += text.substr(end, 1);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return printable;
}

}  // namespace

TextTable ExperimentsTable(const std::vector<ExperimentSummary>& experiments) {
  TextTable table{
      {"id", "name", "state", "done", "failed", "jobs", "submitted", "model", "overridden"}};
  for (const ExperimentSummary& summary : experiments) {
    table.rows.push_back({summary.id, summary.name, StateName(summary.state), summary.jobs.done,
                          summary.jobs.failed, summary.jobs.total(), TimeText(summary.submitted_ms),
                          summary.model, fmt::format("{}", fmt::join(summary.overridden, " "))});
  }
  return table;
}

TextTable JobsTable(const std::vector<JobStatus>& jobs) {
  TextTable table{{"id", "job", "state", "attempts", "worker", "progress", "error"}};
  for (const JobStatus& job : jobs) {
    table.rows.push_back({job.id, Describe(job.key), StateName(job.state),
                          int64_t{std::ssize(job.attempts)},
                          job.attempts.empty() ? "" : job.attempts.back().worker,
                          ProgressCell(job.progress), FailureText(job)});
  }
  return table;
}

TextTable WorkersTable(const std::vector<WorkerStatus>& workers) {
  TextTable table{
      {"name", "device", "state", "silent_seconds", "jobs_done", "experiment", "job", "progress"}};
  for (const WorkerStatus& status : workers) {
    const std::optional<JobKey>& job = status.job;
    const char* activity = job ? "busy" : "idle";
    table.rows.push_back({status.worker.name, status.worker.device,
                          status.online ? activity : "offline",
                          static_cast<int64_t>(status.silent_seconds), status.jobs_done,
                          job ? Cell(job->experiment_id) : Cell(), job ? Describe(*job) : "",
                          ProgressCell(status.progress)});
  }
  return table;
}

std::string RenderFrozen(const StoredExperiment& stored) {
  const auto& [summary, experiment] = stored;
  std::vector<std::string> lines = SetupLines(experiment);
  lines.insert(lines.begin(), fmt::format("{}, submitted {}: {}", Title(summary),
                                          TimeText(summary.submitted_ms), Standing(summary)));
  lines.push_back(fmt::format("Arms: {}", fmt::join(NamesOf(experiment.arms), ", ")));
  lines.push_back("Text SHA-256: " + experiment.text.sha256);
  lines.emplace_back("The file follows as it was submitted, before any override.");
  std::string text;
  for (const std::string& line : lines) text += fmt::format("# {}\n", Printable(line));
  text += '\n' + PrintableLines(experiment.file_text);
  if (!text.ends_with('\n')) text += '\n';
  return text;
}

std::string ProgressBar(double fraction) {
  const int percent = fraction > 0 ? static_cast<int>(100 * std::min(fraction, 1.0)) : 0;
  return fmt::format("[{:<{}}] {:3}%", std::string(percent * kBarWidth / 100, '#'), kBarWidth,
                     percent);
}

std::string Headline(const ExperimentStatus& status) {
  const ExperimentSummary& summary = status.summary;
  std::string line = fmt::format("{}: {}", Title(summary), Standing(summary));
  if (summary.finished()) {
    if (!summary.started_ms || !summary.finished_ms) return line;
    const auto elapsed_ms = static_cast<double>(*summary.finished_ms - *summary.started_ms);
    return fmt::format("{} in {}", line, DurationText(elapsed_ms / 1000));
  }
  if (status.workers_online == 0) return line + ", waiting for a worker";
  if (status.seconds_left) line += fmt::format(", {} left", DurationText(*status.seconds_left));
  return line;
}

std::vector<std::string> LiveLines(const ExperimentStatus& status) {
  const ExperimentSummary& summary = status.summary;
  // The time left comes early, so that a narrow terminal does not cut it off.
  std::string standing = fmt::format(
      "{}  {}: {}", status.seconds_left ? DurationText(*status.seconds_left) + " left" : "",
      summary.name, Standing(summary));
  if (status.workers_online == 0) standing = fmt::format("waiting for a worker  {}", summary.name);
  std::vector<std::string> lines{fmt::format("{}  {}", ProgressBar(status.fraction), standing)};
  int shown = 0;
  for (const JobStatus& job : status.jobs) {
    if (job.state != JobState::kRunning || ++shown > kMostLiveJobs) continue;
    const Progress progress = job.progress.value_or(Progress{});
    lines.push_back(fmt::format("{}  {}", ProgressBar(progress.fraction), Describe(job.key)));
    lines.push_back("  " + ProgressText(progress));
  }
  return lines;
}

}  // namespace kvlab
