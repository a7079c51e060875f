#include "client/web/pages.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <span>
#include <tuple>

#include "client/connection/token_reader.h"
#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "client/report/contents.h"
#include "client/report/html_document.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

constexpr int64_t kExperimentsPerPage = 50;
constexpr size_t kMostFailedExperiments = 5;
constexpr size_t kMostFailedAttempts = 50;
constexpr size_t kMostTracebacks = 5;
constexpr size_t kMostKeptReports = 8;
constexpr double kLongSilence = 5;  // In seconds.

using Summaries = std::span<const ExperimentSummary>;

std::string Link(std::string_view path, std::string_view markup) {
  return fmt::format(R"(<a href="{}">{}</a>)", path, markup);
}

std::string ExperimentLink(int64_t id, std::string_view markup) {
  return Link(fmt::format("{}{}", kExperimentsPath, id), markup);
}

std::string Meter(double fraction) {
  return fmt::format(R"(<progress value="{:.3f}"></progress> {})", fraction,
                     PercentText(fraction, 0));
}

std::string TimeCell(const ExperimentStatus& status) {
  const std::string phrase = TimePhrase(status);
  return status.summary.finished() && !phrase.empty() ? "ended " + phrase : phrase;
}

Cell BytesCell(int64_t bytes) { return bytes > 0 ? Cell(Rounded{BytesText(bytes)}) : Cell(); }

void AddRigs(HtmlDocument& page, const std::vector<WorkerStatus>& rigs) {
  constexpr size_t kJobColumn = 3;
  page.AddHeading(2, "Rigs");
  if (rigs.empty()) return page.AddLines({"No worker has joined since the coordinator started."});
  TextTable table{{"Rig", "Device", "State", "Job", "Stage", "Jobs done", "Device peak",
                   "Device memory", "Host peak"}};
  std::vector<std::string> notices;
  for (const WorkerStatus& rig : rigs) {
    const WorkerIdentity& worker = rig.worker;
    std::string state = StateName(rig);
    if (rig.silent_seconds > kLongSilence)
      state += ", silent for " + DurationText(rig.silent_seconds);
    const Progress progress = rig.progress.value_or(Progress{});
    table.rows.push_back(
        {worker.name, worker.device, state,
         rig.job ? fmt::format("{}: {}", rig.job->experiment_id, Describe(*rig.job)) : "",
         rig.progress ? fmt::format("{} {}", progress.stage, PercentText(progress.fraction, 0))
                      : "",
         rig.jobs_done, BytesCell(rig.peak_device_bytes), BytesCell(worker.capacity.memory_bytes),
         BytesCell(rig.peak_host_bytes)});
    if (!worker.notice.empty()) notices.push_back(IdleCardLine(worker));
  }
  page.AddTable(table, [&](size_t row, size_t column, const std::string& text) {
    const std::optional<JobKey>& job = rigs[row].job;
    return column == kJobColumn && job ? ExperimentLink(job->experiment_id, text) : text;
  });
  page.AddLines(notices);
}

// Adds a table of the latest experiments that have a failed job. `all` must be sorted oldest first.
void AddLatestFailures(HtmlDocument& page, Summaries all) {
  TextTable table{{"Id", "Experiment", "Failed jobs", "First error"}};
  size_t count = 0;
  for (const ExperimentSummary& summary : all | std::views::reverse) {
    if (!summary.failure || ++count > kMostFailedExperiments) continue;
    table.rows.push_back({summary.id, summary.name, summary.jobs.failed, summary.failure->message});
  }
  if (count == 0) return;
  page.AddHeading(2, "Failed jobs");
  page.AddTable(table, [&](size_t row, size_t column, const std::string& text) {
    return column == 1 ? ExperimentLink(std::get<int64_t>(table.rows[row][0]), text) : text;
  });
  if (count > table.rows.size()) {
    page.AddLines({fmt::format("These are the latest of {} experiments with failed jobs.", count)});
  }
}

void AddExperimentRows(HtmlDocument& page, Summaries shown, LabClient& lab) {
  constexpr size_t kProgressColumn = 3;
  TextTable table{{"Id", "Experiment", "State", "Progress", "Time", "Model", "Submitted"}};
  std::map<size_t, double> fractions;  // The progress of running experiments, by row.
  for (const ExperimentSummary& summary : shown) {
    ExperimentStatus status{summary};
    if (summary.state == ExperimentState::kRunning) {
      status = lab.GetBriefStatus(std::to_string(summary.id));
      fractions[table.rows.size()] = status.fraction;
    }
    table.rows.push_back({summary.id, summary.name, StateText(status.summary), "",
                          summary.state == ExperimentState::kQueued ? "" : TimeCell(status),
                          summary.model, TimeText(summary.submitted_ms)});
  }
  page.AddTable(table, [&](size_t row, size_t column, const std::string& text) {
    if (column == kProgressColumn && fractions.contains(row)) return Meter(fractions.at(row));
    return column == 1 ? ExperimentLink(shown[row].id, text) : text;
  });
}

// Adds a count of the experiments that `kvctl search` queued, with a link to show or hide them.
void AddRoundsSwitch(HtmlDocument& page, Summaries all, bool shown) {
  int64_t rounds = 0;
  int64_t unfinished = 0;
  for (const ExperimentSummary& summary : all) {
    if (!summary.options.search_round) continue;
    ++rounds;
    if (!summary.finished()) ++unfinished;
  }
  if (rounds == 0) return;
  page.AddMarkup(fmt::format(
      "<nav>{}{}</nav>\n",
      Element("span", fmt::format("Rounds of searches: {} unfinished, of {}", unfinished, rounds)),
      shown ? Link("/", "Hide them") : Link("/?rounds=1", "Show them")));
}

// Adds page `number` of the experiments. Running ones come first, then queued, then finished.
void AddExperiments(HtmlDocument& page, std::vector<ExperimentSummary> all, int64_t number,
                    bool rounds, LabClient& lab) {
  page.AddHeading(2, "Experiments");
  if (all.empty()) return page.AddLines({"There is none yet; `kvctl submit` queues one."});
  std::ranges::sort(all, {}, [](const ExperimentSummary& summary) {
    return std::tuple(summary.finished(), summary.state != ExperimentState::kRunning, -summary.id);
  });
  const int64_t pages = (std::ssize(all) + kExperimentsPerPage - 1) / kExperimentsPerPage;
  number = std::clamp<int64_t>(number, 1, pages);
  const int64_t first = (number - 1) * kExperimentsPerPage;
  const int64_t count = std::min(kExperimentsPerPage, std::ssize(all) - first);
  const auto in_state = [&](ExperimentState state) {
    return std::ranges::count(all, state, &ExperimentSummary::state);
  };
  std::string line = Element(
      "span", fmt::format("{} running and {} queued, of {}", in_state(ExperimentState::kRunning),
                          in_state(ExperimentState::kQueued), all.size()));
  if (pages > 1) line += Element("span", fmt::format("Page {} of {}", number, pages));
  const auto link_to = [&](int64_t other, std::string_view text) {
    return Link(fmt::format("/?{}page={}", rounds ? "rounds=1&amp;" : "", other), text);
  };
  if (number > 1) line += link_to(number - 1, "Previous");
  if (number < pages) line += link_to(number + 1, "Next");
  page.AddMarkup(fmt::format("<nav>{}</nav>\n", line));
  AddExperimentRows(page, Summaries(all).subspan(first, count), lab);
}

void AddRunningJobs(HtmlDocument& page, const std::vector<JobStatus>& jobs) {
  TextTable table{{"Running job", "Rig", "Stage"}};
  for (const JobStatus& job : jobs) {
    if (job.state != JobState::kRunning || job.attempts.empty()) continue;
    table.rows.push_back({Describe(job.key), job.attempts.back().worker,
                          ProgressText(job.progress.value_or(Progress{}))});
  }
  if (!table.rows.empty()) page.AddTable(table);
}

// Adds a table of failed attempts, followed by their tracebacks. The attempts of jobs that are now
// in the failed state come first.
void AddFailedAttempts(HtmlDocument& page, std::vector<JobStatus> jobs) {
  std::ranges::stable_partition(
      jobs, [](const JobStatus& job) { return job.state == JobState::kFailed; });
  TextTable table{{"Job", "Now", "Rig", "Error"}};
  std::map<std::string, std::string> job_by_traceback;
  size_t count = 0;
  const auto add = [&](const JobStatus& job, const std::string& rig, const Failure& failure) {
    if (++count > kMostFailedAttempts) return;
    table.rows.push_back({Describe(job.key), StateName(job.state), rig, failure.message});
    if (!failure.detail.empty() && job_by_traceback.size() < kMostTracebacks)
      job_by_traceback.emplace(failure.detail, Describe(job.key));
  };
  for (const JobStatus& job : jobs) {
    if (job.attempts.empty() && job.failure) add(job, "", *job.failure);
    for (const Attempt& attempt : job.attempts) {
      if (attempt.failure) add(job, attempt.worker, *attempt.failure);
    }
  }
  if (count == 0) return;
  page.AddHeading(3, "Failed attempts");
  page.AddTable(table);
  if (count > table.rows.size())
    page.AddLines({fmt::format("`kvctl status --attempts` lists all {}.", count)});
  for (const auto& [traceback, job] : job_by_traceback) page.AddFile("In " + job, traceback);
}

}  // namespace

LabClient& LabPages::Lab() {
  const std::lock_guard lock(starting_);
  coordinator_.EnsureServer();
  return coordinator_.lab();
}

std::string LabPages::Overview(int64_t page, bool rounds) {
  LabClient& lab = Lab();
  HtmlDocument document("kvlab", kLiveScriptPath);
  document.AddHeading(1, "kvlab");
  AddRigs(document, lab.ListWorkers());
  const std::vector<ExperimentSummary> all = lab.ListExperiments();
  std::vector<ExperimentSummary> shown = Filtered(all, {.rounds = rounds});
  AddLatestFailures(document, shown);
  AddExperiments(document, std::move(shown), page, rounds, lab);
  AddRoundsSwitch(document, all, rounds);
  return document.Text();
}

std::string LabPages::OfExperiment(const std::string& id) {
  const ExperimentStatus status = Lab().GetBriefStatus(id);
  const ExperimentSummary& summary = status.summary;
  HtmlDocument document(ReportTitle(summary), kLiveScriptPath);
  document.AddMarkup(fmt::format("<nav>{}</nav>\n", Link("/", "The whole lab")));
  document.AddHeading(1, ReportTitle(summary));
  // live.js matches elements by position. This <div> keeps the report at the same position, whether
  // or not there is a table of running jobs above it.
  document.AddMarkup(
      fmt::format("<div><nav>{}{}{}</nav>\n", summary.finished() ? "" : Meter(status.fraction),
                  Element("span", StateText(summary)), Element("span", TimeCell(status))));
  AddRunningJobs(document, status.jobs);
  document.AddMarkup("</div>\n");
  document.AddMarkup(ResultsMarkup(summary));
  return document.Text();
}

std::string LabPages::ResultsMarkup(const ExperimentSummary& summary) {
  const std::string state = fmt::format("{} {} {} {}", summary.submitted_ms, StateText(summary),
                                        summary.jobs.queued, summary.finished_ms.value_or(0));
  const std::lock_guard lock(rendering_);
  const auto kept = rendered_.find(summary.id);
  if (kept != rendered_.end() && kept->second.state == state) return kept->second.markup;

  const std::string id = std::to_string(summary.id);
  const Report report = coordinator_.lab().GetReport(id);
  const std::vector<JobStatus> jobs = coordinator_.lab().GetStatus(id).jobs;
  HtmlDocument part("");
  AddFailedAttempts(part, jobs);
  if (report.experiment.dump()) {
    part.AddLines({"This is a dump, which has no results."});
  } else {
    AddReportBody(part, report, jobs, ReadStatistics(coordinator_, report));
  }
  if (rendered_.size() >= kMostKeptReports) rendered_.clear();
  rendered_[summary.id] = {state, part.body()};
  return part.body();
}

std::string TroublePage(const std::string& cause) {
  HtmlDocument document("kvlab", kLiveScriptPath);
  document.AddMarkup(fmt::format(R"(<p id="trouble" class="verdict FAIL" role="alert">{}</p>)",
                                 EscapeMarkup(Printable(cause))));
  document.AddMarkup(fmt::format("<nav>{}</nav>\n", Link("/", "The whole lab")));
  return document.Text();
}

}  // namespace kvlab
