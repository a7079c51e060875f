#include "client/output/phrases.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <array>
#include <cmath>

#include "common/base/spelling.h"
#include "common/reader/keywords.h"

namespace kvlab {

std::string KlText(double kl) {
  if (kl == 0) return "0";
  return std::abs(kl) >= 0.01 ? fmt::format("{:.4f}", kl) : fmt::format("{:#.3g}", kl);
}

std::string BitsText(double bits) {
  return std::fmod(bits, 0.25) == 0.125 ? fmt::format("{:.3f}", bits)
                                        : fmt::format("{:.2f} ", bits);
}

std::string PercentText(double share, int decimals) {
  const std::string text = fmt::format("{:.{}f}%", 100 * share, decimals);
  return text == "-0%" ? "0%" : text;
}

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  if (bytes < 1 << 20) return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / 1024);
  const double mib = static_cast<double>(bytes) / (1 << 20);
  return mib < 1024 ? fmt::format("{:.1f} MiB", mib) : fmt::format("{:.2f} GiB", mib / 1024);
}

std::string DurationText(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

std::string TimeText(int64_t unix_ms) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time_t{unix_ms / 1000}));
}

std::string NeedlesText(const Needles& needles) {
  return fmt::format("{} questions, {} distractors, {} hops, {} values, seed {}", needles.questions,
                     needles.distractors, needles.hops, Keyword(needles.values), needles.seed);
}

std::string StateName(ExperimentState state) {
  constexpr std::array kNames{"queued", "running", "done", "failed", "cancelled"};
  return kNames.at(static_cast<size_t>(state));
}

std::string StateName(JobState state) {
  constexpr std::array kNames{"waiting", "queued", "running", "done", "failed", "cancelled"};
  return kNames.at(static_cast<size_t>(state));
}

std::string StateName(AttemptState state) {
  constexpr std::array kNames{"running", "done", "failed", "lost", "cancelled"};
  return kNames.at(static_cast<size_t>(state));
}

std::string StateName(const WorkerStatus& worker) {
  if (!worker.online) return "offline";
  if (worker.draining) return "draining";
  return worker.job ? "busy" : "idle";
}

std::string Title(const ExperimentSummary& summary) {
  return fmt::format("experiment {} ({})", summary.id, summary.name);
}

std::string StateText(const ExperimentSummary& summary) {
  const JobCounts& jobs = summary.jobs;
  std::string text =
      fmt::format("{}, {} of {} jobs done", StateName(summary.state), jobs.done, jobs.total());
  if (jobs.failed > 0) text += fmt::format(", {} failed", jobs.failed);
  if (jobs.cancelled > 0) text += fmt::format(", {} cancelled", jobs.cancelled);
  return text;
}

std::string TracebackAdvice(const ExperimentSummary& summary) {
  if (!summary.failure || summary.failure->detail.empty()) return "";
  return fmt::format("; `kvctl status {}` shows the traceback", summary.id);
}

void ThrowFailure(const ExperimentSummary& summary) {
  if (const std::optional<Failure>& failure = summary.failure)
    Fail(failure->kind, "{} failed: {}{}", Title(summary), failure->message,
         TracebackAdvice(summary));
}

std::string IdleCardLine(const WorkerIdentity& worker) {
  return fmt::format("Warning: {} runs on the CPU instead of its GPU: {}", worker.name,
                     worker.notice);
}

std::string ProgressText(const Progress& progress) {
  std::string text = fmt::format("{} {}", progress.stage.empty() ? "starting" : progress.stage,
                                 PercentText(progress.fraction, 0));
  if (progress.scored_tokens > 0) {
    text +=
        fmt::format(", KL {}, top-1 {}", KlText(progress.mean_kl), PercentText(progress.top1, 1));
  }
  if (progress.peak_device_bytes > 0) text += ", device " + BytesText(progress.peak_device_bytes);
  if (progress.peak_host_bytes > 0) text += ", host " + BytesText(progress.peak_host_bytes);
  return text;
}

Failure LastFailure(const JobStatus& job) {
  return job.failure.value_or(
      job.attempts.empty() ? Failure{} : job.attempts.back().failure.value_or(Failure{}));
}

std::string PrintableLines(std::string_view text, std::string_view margin) {
  std::string printable;
  while (!text.empty()) {
    if (printable.empty() || printable.ends_with('\n')) printable += margin;
    const size_t end = std::min(text.find_first_of("\n\t"), text.size());
    printable += Printable(text.substr(0, end));
    printable += text.substr(end, 1);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  if (!printable.empty() && !printable.ends_with('\n')) printable += '\n';
  return printable;
}

}  // namespace kvlab
