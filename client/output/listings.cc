#include "client/output/listings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "client/output/phrases.h"
#include "client/output/study.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

constexpr int kBarWidth = 20;
constexpr int kMostLiveJobs = 4;
constexpr size_t kEngineDigits = 12;
constexpr std::array kTrustNames{"none", "local", "all"};  // In the order of ScriptTrust.

Cell ProgressCell(const std::optional<Progress>& progress) {
  return progress ? ProgressText(*progress) : "";
}

double Hundredths(double value) { return std::round(value * 100) / 100; }

std::string WaitingFor(const ExperimentStatus& status) {
  return status.workers_online == 0 ? "a worker" : status.waiting_for;
}

TextTable JobsTable(const std::vector<JobStatus>& jobs) {
  TextTable table{{"id", "job", "state", "attempts", "worker", "progress", "error", "waiting_for",
                   "reused", "detail"}};
  for (const JobStatus& job : jobs) {
    const std::vector<Attempt>& attempts = job.attempts;
    table.rows.push_back(
        {job.id, Describe(job.key), StateName(job.state), int64_t{std::ssize(attempts)},
         attempts.empty() ? "" : attempts.back().worker, ProgressCell(job.progress),
         LastFailure(job).message, job.waiting_for, Flag(job.reused), LastFailure(job).detail});
  }
  return table;
}

TextTable AttemptsTable(const std::vector<JobStatus>& jobs) {
  TextTable table{{"id", "job", "attempt", "state", "worker", "device", "started", "seconds",
                   "error", "detail"}};
  for (const JobStatus& job : jobs) {
    int64_t number = 0;
    for (const Attempt& attempt : job.attempts) {
      const Failure failure = attempt.failure.value_or(Failure{});
      Cell seconds;
      if (attempt.ended_ms) {
        seconds = static_cast<double>(*attempt.ended_ms - attempt.started_ms) / 1000;
      }
      table.rows.push_back({job.id, Describe(job.key), ++number, StateName(attempt.state),
                            attempt.worker, attempt.device, TimeText(attempt.started_ms), seconds,
                            failure.message, failure.detail});
    }
  }
  return table;
}

// Drops the last column, which holds tracebacks. DetailBlocks() prints those below the table.
TextTable WithoutDetails(TextTable table) {
  table.header.pop_back();
  for (Row& row : table.rows) row.pop_back();
  return table;
}

// Prints each distinct traceback once, indented as a code block, under the first job that has it.
std::string DetailBlocks(const std::vector<JobStatus>& jobs, Format format) {
  std::vector<std::string> details;  // The distinct tracebacks, in order of first appearance.
  std::map<std::string, std::vector<const JobStatus*>> jobs_by_detail;
  for (const JobStatus& job : jobs) {
    std::vector<std::string> own;
    for (const Attempt& attempt : job.attempts) {
      if (attempt.failure) own.push_back(attempt.failure->detail);
    }
    own.push_back(LastFailure(job).detail);  // A job can fail without ever being attempted.
    for (const std::string& detail : own) {
      if (detail.empty()) continue;
      std::vector<const JobStatus*>& those = jobs_by_detail[detail];
      if (those.empty()) details.push_back(detail);
      if (those.empty() || those.back() != &job) those.push_back(&job);
    }
  }
  std::string text;
  for (const std::string& detail : details) {
    const std::vector<const JobStatus*>& those = jobs_by_detail[detail];
    std::string title = "In " + Describe(those.front()->key);
    if (those.size() > 1) title += fmt::format(" and {} more", those.size() - 1);
    text +=
        fmt::format("\n{}\n{}", Paragraph({title + ':'}, format), PrintableLines(detail, "    "));
  }
  return text;
}

}  // namespace

std::vector<ExperimentSummary> Filtered(std::vector<ExperimentSummary> all,
                                        const ListFilter& filter) {
  const std::string name = LowerAscii(filter.name);
  std::erase_if(all, [&](const ExperimentSummary& summary) {
    return (summary.options.search_round && !filter.rounds) ||
           LowerAscii(summary.name).find(name) == std::string::npos ||
           (!filter.states.empty() && std::ranges::count(filter.states, summary.state) == 0);
  });
  if (filter.count && *filter.count < std::ssize(all))
    all.erase(all.begin(), all.end() - *filter.count);
  return all;
}

std::string UnfinishedRoundsLine(const std::vector<ExperimentSummary>& all) {
  const int64_t count = std::ranges::count_if(all, [](const ExperimentSummary& summary) {
    return summary.options.search_round && !summary.finished();
  });
  if (count == 0) return "";
  return fmt::format(
      "{} unfinished; `kvctl list --rounds` shows every round",
      count == 1 ? "a round of a search is" : fmt::format("{} rounds of searches are", count));
}

TextTable DiskTable(const DiskUse& use, bool each_round) {
  TextTable table{{"kind", "id", "name", "bytes", "size"}};
  int64_t counted = 0;
  const auto add = [&](const char* kind, const Cell& id, const std::string& name, int64_t bytes) {
    table.rows.push_back({kind, id, name, bytes, Rounded{BytesText(bytes)}});
    counted += bytes;
  };
  int64_t rounds = 0;
  int64_t round_bytes = 0;
  for (const auto& [summary, bytes] : use.experiments) {
    const bool is_round = summary.options.search_round;
    if (is_round && !each_round) {
      ++rounds;
      round_bytes += bytes;
    } else {
      add(is_round ? "round" : "experiment", summary.id, summary.name, bytes);
    }
  }
  if (rounds > 0) add("rounds", {}, fmt::format("{} rounds of searches", rounds), round_bytes);
  add("shared", {}, "texts, tokens and tables that several use", use.shared_bytes);
  add("overhead", {}, "indexes and the log", std::max<int64_t>(use.total_bytes - counted, 0));
  add("total", {}, "the database's files", use.total_bytes);
  return table;
}

TextTable ExperimentsTable(const std::vector<ExperimentSummary>& experiments) {
  TextTable table{{"id", "name", "state", "done", "failed", "jobs", "submitted", "model",
                   "overridden", "priority", "device", "round"}};
  for (const ExperimentSummary& summary : experiments) {
    table.rows.push_back({summary.id, summary.name, StateName(summary.state), summary.jobs.done,
                          summary.jobs.failed, summary.jobs.total(), TimeText(summary.submitted_ms),
                          summary.model, fmt::format("{}", fmt::join(summary.overridden, " ")),
                          int64_t{summary.options.priority}, summary.options.device,
                          Flag(summary.options.search_round)});
  }
  return table;
}

std::string RenderStatus(const ExperimentStatus& status, bool attempts, Format format) {
  std::string text = format == Format::kTable ? Printable(Headline(status)) + "\n\n" : "";
  const TextTable table = attempts ? AttemptsTable(status.jobs) : JobsTable(status.jobs);
  if (!IsForPeople(format)) return Render(table, format);
  text += Render(WithoutDetails(table), format);
  std::vector<JobStatus> repeated = status.jobs;
  std::erase_if(repeated, [](const JobStatus& job) { return job.attempts.size() < 2; });
  if (!attempts && !repeated.empty()) {
    text += "\nJobs with more than one attempt\n\n" +
            Render(WithoutDetails(AttemptsTable(repeated)), format);
  }
  return text + DetailBlocks(status.jobs, format);
}

TextTable WorkersTable(const std::vector<WorkerStatus>& workers) {
  TextTable table{{"name", "device", "state", "silent_seconds", "jobs_done", "experiment", "job",
                   "progress", "engine", "scripts", "memory_gib", "product_gflops",
                   "attention_gflops", "peak_device_bytes", "peak_host_bytes", "notice"}};
  for (const WorkerStatus& status : workers) {
    const std::optional<JobKey>& job = status.job;
    const Capacity& capacity = status.worker.capacity;
    table.rows.push_back(
        {status.worker.name, status.worker.device, StateName(status),
         static_cast<int64_t>(status.silent_seconds), status.jobs_done,
         job ? Cell(job->experiment_id) : Cell(), job ? Describe(*job) : "",
         ProgressCell(status.progress), status.worker.engine.substr(0, kEngineDigits),
         kTrustNames.at(static_cast<size_t>(status.worker.scripts)),
         Hundredths(static_cast<double>(capacity.memory_bytes) / (1 << 30)),
         Hundredths(capacity.product_flops / 1e9), Hundredths(capacity.attention_flops / 1e9),
         status.peak_device_bytes, status.peak_host_bytes, status.worker.notice});
  }
  return table;
}

std::string ProgressBar(double fraction) {
  const int percent = fraction > 0 ? static_cast<int>(100 * std::min(fraction, 1.0)) : 0;
  return fmt::format("[{:<{}}] {:3}%", std::string(percent * kBarWidth / 100, '#'), kBarWidth,
                     percent);
}

std::string TimePhrase(const ExperimentStatus& status) {
  const ExperimentSummary& summary = status.summary;
  if (summary.finished()) {
    if (!summary.started_ms || !summary.finished_ms) return "";
    const auto elapsed_ms = static_cast<double>(*summary.finished_ms - *summary.started_ms);
    return "in " + DurationText(elapsed_ms / 1000);
  }
  if (const std::string cause = WaitingFor(status); !cause.empty()) return "waiting for " + cause;
  return status.seconds_left ? DurationText(*status.seconds_left) + " left" : "";
}

std::string Headline(const ExperimentStatus& status) {
  const std::string time = TimePhrase(status);
  const char* separator = status.summary.finished() ? " " : ", ";
  return fmt::format("{}: {}{}{}", Title(status.summary), StateText(status.summary),
                     time.empty() ? "" : separator, time);
}

std::vector<std::string> LiveLines(const ExperimentStatus& status) {
  const ExperimentSummary& summary = status.summary;
  // The time left comes early, so that a narrow terminal does not cut it off.
  std::string standing = fmt::format(
      "{}  {}: {}", status.seconds_left ? DurationText(*status.seconds_left) + " left" : "",
      summary.name, StateText(summary));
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
