// `kvctl dump` and `kvctl tables`.
#include <csignal>
#include <cstdlib>

#include "client/commands/command_helpers.h"
#include "client/commands/live_view.h"
#include "client/commands/submission.h"
#include "client/data/dump_files.h"
#include "client/data/table_files.h"
#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

// Runs `work`, which calls StopIfAsked() now and then. A signal that would end the program does so
// only after `work` has unwound and removed its partial files. A second one does not wait.
void Interruptibly(const std::function<void()>& work) {
  struct sigaction action {};
  action.sa_handler = [](int signal) { caught_signal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before {};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);  // As under nohup.
  }
  try {
    work();
  } catch (const Error&) {
    if (caught_signal == 0) throw;
    Say("stopped; nothing was written");
    std::_Exit(128 + caught_signal);
  }
}

void StopIfAsked() {
  if (caught_signal != 0) Fail(ErrorKind::kCancelled, "interrupted");
}

void ThrowUnlessDumped(const ExperimentSummary& summary) {
  if (summary.state == ExperimentState::kDone) return;
  if (!summary.failure) Fail(ErrorKind::kCancelled, "{} was cancelled", Title(summary));
  const Failure& failure = *summary.failure;
  const std::string advice =
      failure.detail.empty() ? ""
                             : fmt::format("; `kvctl status {}` shows the traceback", summary.id);
  Fail(failure.kind, "{} failed: {}{}", Title(summary), failure.message, advice);
}

// Takes a dump's updates, and shows how far it is.
class DumpReceiver {
 public:
  DumpReceiver(Coordinator& coordinator, DumpFiles& files)
      : coordinator_(coordinator), files_(files) {}

  void Receive(const DumpUpdate& update) {
    receiving_ = true;
    StopIfAsked();
    if (update.part) Take(*update.part);
    if (update.status) Show(*update.status);
    receiving_ = false;
  }

  // Whether an error came from the coordinator, after it had taken the dump.
  bool was_cut_off() const { return !receiving_ && summary_.id != 0; }
  const ExperimentSummary& summary() const { return summary_; }

 private:
  void Take(const DumpPart& part) {
    if (part.listing) {
      const bool again = files_.total() > 0;
      const int64_t total = files_.Begin(*part.listing);
      view_.Note(fmt::format("{} {} in {} files", again ? "starting again:" : "the dump is",
                             BytesText(total), part.listing->files.size()));
      files_.RequireRoom();
    }
    for (const DumpPiece& piece : part.pieces) files_.Write(piece);
  }

  void Show(const ExperimentStatus& status) {
    summary_ = status.summary;
    WarnOfIdleCards(coordinator_, status, view_);
    if (summary_.finished()) return;
    coordinator_.EnsureWorker();
    if (files_.total() == 0)
      return view_.Show(status.fraction, LiveLines(status), PlainLine(status));
    const std::string line =
        fmt::format("{} of {} received", BytesText(files_.written()), BytesText(files_.total()));
    std::vector<std::string> lines = LiveLines(status);
    const double received =
        static_cast<double>(files_.written()) / static_cast<double>(files_.total());
    lines.push_back(fmt::format("{}  {}", ProgressBar(received), line));
    view_.Show(received, lines, fmt::format("{}; {}", line, PlainLine(status)));
  }

  Coordinator& coordinator_;
  DumpFiles& files_;
  LiveView view_;
  ExperimentSummary summary_;
  bool receiving_ = false;
};

void ReceiveDump(const Options& options, const PrepareJob& job, DumpFiles& files) {
  Coordinator coordinator(options.server);
  coordinator.RenewWorker();
  DumpReceiver receiver(coordinator, files);
  try {
    coordinator.lab().Dump(job.experiment, TextsToSend(job), options.queueing,
                           std::bind_front(&DumpReceiver::Receive, &receiver));
  } catch (const Error& error) {
    if (!receiver.was_cut_off()) throw;
    Fail(error.kind(), "the dump was cut off and nothing was written; run it again: {}",
         error.what());
  }
  ThrowUnlessDumped(receiver.summary());
}

}  // namespace

ExitCode DumpCommand(const Options& options) {
  const Draft draft = DumpDraft(ReadSource(options), options.overrides, options.dump,
                                std::filesystem::current_path());
  { const DumpFiles trial(options.target); }  // A bad folder is refused before any download.
  const PrepareJob job = FreezeWithProgress(draft, options);
  Interruptibly([&] {
    DumpFiles files(options.target);
    ReceiveDump(options, job, files);
    files.Commit(job.experiment);
    Say(fmt::format("wrote {}: {}", options.target, BytesText(files.total())));
  });
  return ExitCode::kDone;
}

ExitCode TablesCommand(const Options& options) {
  Coordinator coordinator(options.server);
  const std::string id = FindId(Resumed(coordinator), options.experiment);
  Interruptibly([&] {
    TableFiles files(options.target);
    coordinator.lab().GetTables(id, [&](const Table& table) {
      StopIfAsked();
      files.Add(table);
    });
    files.Commit();
    if (files.owners().empty()) {
      Say(fmt::format("experiment {} has no tables: nothing in it is fitted", id));
    }
    for (const TableFiles::Owner& owner : files.owners()) {
      const size_t cut = owner.owner.find('/');
      Say(fmt::format("wrote {}: {} files of {} {}, {}",
                      (std::filesystem::path(options.target) / owner.path).string(), owner.files,
                      owner.owner.substr(0, cut), Quoted(owner.owner.substr(cut + 1)),
                      BytesText(owner.bytes)));
    }
  });
  return ExitCode::kDone;
}

}  // namespace kvlab
