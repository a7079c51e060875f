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
constexpr size_t kEngineDigits = 12;

Cell ProgressCell(const std::optional<Progress>& progress) {
  return progress ? ProgressText(*progress) : "";
}

std::string WaitingFor(const ExperimentStatus& status) {
  return status.workers_online == 0 ? "a worker" : status.waiting_for;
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
  TextTable table{{"id", "name", "state", "done", "failed", "jobs", "submitted", "model",
                   "overridden", "priority", "device"}};
  for (const ExperimentSummary& summary : experiments) {
    table.rows.push_back({summary.id, summary.name, StateName(summary.state), summary.jobs.done,
                          summary.jobs.failed, summary.jobs.total(), TimeText(summary.submitted_ms),
                          summary.model, fmt::format("{}", fmt::join(summary.overridden, " ")),
                          int64_t{summary.options.priority}, summary.options.device});
  }
  return table;
}

TextTable JobsTable(const std::vector<JobStatus>& jobs) {
  TextTable table{
      {"id", "job", "state", "attempts", "worker", "progress", "error", "waiting_for", "reused"}};
  for (const JobStatus& job : jobs) {
    table.rows.push_back(
        {job.id, Describe(job.key), StateName(job.state), int64_t{std::ssize(job.attempts)},
         job.attempts.empty() ? "" : job.attempts.back().worker, ProgressCell(job.progress),
         FailureText(job), job.waiting_for, int64_t{job.reused ? 1 : 0}});
  }
  return table;
}

TextTable AttemptsTable(const std::vector<JobStatus>& jobs) {
  TextTable table{
      {"id", "job", "attempt", "state", "worker", "device", "started", "seconds", "error"}};
  for (const JobStatus& job : jobs) {
    int64_t number = 0;
    for (const Attempt& attempt : job.attempts) {
      Cell seconds;
      if (attempt.ended_ms) {
        seconds = static_cast<double>(*attempt.ended_ms - attempt.started_ms) / 1000;
      }
      table.rows.push_back({job.id, Describe(job.key), ++number, StateName(attempt.state),
                            attempt.worker, attempt.device, TimeText(attempt.started_ms), seconds,
                            attempt.failure ? attempt.failure->message : ""});
    }
  }
  return table;
}

std::string RenderStatus(const ExperimentStatus& status, bool attempts, Format format) {
  std::string text = format == Format::kTable ? Printable(Headline(status)) + "\n\n" : "";
  text += Render(attempts ? AttemptsTable(status.jobs) : JobsTable(status.jobs), format);
  if (attempts || (format != Format::kTable && format != Format::kMarkdown)) return text;
  std::vector<JobStatus> repeated = status.jobs;
  std::erase_if(repeated, [](const JobStatus& job) { return job.attempts.size() < 2; });
  if (repeated.empty()) return text;
  return text + "\nJobs with more than one attempt\n\n" + Render(AttemptsTable(repeated), format);
}

TextTable WorkersTable(const std::vector<WorkerStatus>& workers) {
  TextTable table{{"name", "device", "state", "silent_seconds", "jobs_done", "experiment", "job",
                   "progress", "engine"}};
  for (const WorkerStatus& status : workers) {
    const std::optional<JobKey>& job = status.job;
    const char* activity = job ? "busy" : "idle";
    if (status.draining) activity = "draining";
    table.rows.push_back(
        {status.worker.name, status.worker.device, status.online ? activity : "offline",
         static_cast<int64_t>(status.silent_seconds), status.jobs_done,
         job ? Cell(job->experiment_id) : Cell(), job ? Describe(*job) : "",
         ProgressCell(status.progress), status.worker.engine.substr(0, kEngineDigits)});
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
  if (const std::string cause = WaitingFor(status); !cause.empty()) {
    return fmt::format("{}, waiting for {}", line, cause);
  }
  if (status.seconds_left) line += fmt::format(", {} left", DurationText(*status.seconds_left));
  return line;
}

std::vector<std::string> LiveLines(const ExperimentStatus& status) {
  const ExperimentSummary& summary = status.summary;
  // The time left comes early, so that a narrow terminal does not cut it off.
  std::string standing = fmt::format(
      "{}  {}: {}", status.seconds_left ? DurationText(*status.seconds_left) + " left" : "",
      summary.name, Standing(summary));
  if (const std::string cause = WaitingFor(status); !cause.empty()) {
    standing = fmt::format("waiting for {}  {}", cause, summary.name);
  }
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
