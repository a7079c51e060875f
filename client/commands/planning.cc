// `kvctl plan` queues nothing, but it starts the local worker to learn its speed.
#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "client/commands/command_helpers.h"
#include "client/commands/submission.h"
#include "client/plan/render.h"
#include "common/experiment/check_scope.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kWorkerPatience = 60s;

std::vector<WorkerStatus> AskForWorkers(const std::string& server) {
  Coordinator coordinator(server);
  for (const auto deadline = Clock::now() + kWorkerPatience;;) {
    coordinator.EnsureWorker();
    std::vector<WorkerStatus> workers = coordinator.lab().ListWorkers();
    const bool local_one_is_starting =
        server.empty() && std::ranges::none_of(workers, [](const WorkerStatus& worker) {
          // A draining worker has been told to exit, and does so as soon as it has no job.
          return worker.online && (!worker.draining || worker.job);
        });
    if (!local_one_is_starting || Clock::now() > deadline) return workers;
    std::this_thread::sleep_for(50ms);
  }
}

}  // namespace

void PlanCommand(CommandLine& line) {
  Submission submission(line);
  submission.AddExtendFlag(line);
  const Format& format = line.AddFormat();
  CardQuestion card;
  CLI::Option* const has_card =
      line.Add("--card-gib", card.gib, "X",
               "Give each arm's longest context in transformers, on a GPU with this many GiB");
  line.Add("--at", card.at, "TOKENS", "For --card-gib: also say whether this length fits")
      ->needs(has_card);
  line.AddPrefillChunk(card.prefill_chunk);
  // These flags do not affect a plan. They are accepted so that any `submit` line works here.
  for (const char* flag : {"--priority", "--fresh"}) line.get_option(flag)->group("");
  line.Parse();
  const CheckScope scope;
  scope.InRange("--card-gib", card.gib, 0, 1 << 20);
  if (card.at) scope.InRange("--at", *card.at, 2, kMaxSpanTokens);
  scope.InRange("--prefill-chunk", card.prefill_chunk, 1, kMaxSpanTokens);
  Draft draft = submission.ReadDraft();
  // Do not describe the plan as a repeat of a stored experiment. It is one only if the model's
  // files are unchanged, which only a worker can check.
  draft.experiment.repeats = 0;
  // Avoid downloading texts. The only text that a plan needs is a file of samples, from which it
  // finds the samples' lengths.
  draft.calibration = {};
  if (!draft.experiment.has_sample_file()) draft.text = {};
  const PrepareJob job = submission.ReadTexts(draft);
  std::string said;
  Plan plan = PlanExperiment(
      job.experiment,
      [&](std::string_view what, int64_t, int64_t) {
        // `what` names the download. While the download is waiting to be tried again, `what` ends
        // with a note in parentheses.
        const bool waits = what.ends_with(')');
        if (waits && std::exchange(said, what) != what) Say(said);
      },
      job.text);
  if (has_card->count() > 0) plan.card = PlanOnCard(plan, card);
  try {
    if (plan.model) PlanOnWorkers(AskForWorkers(line.server()), submission.queueing.device, plan);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    plan.missing.push_back(fmt::format("No estimate of the time: {}", error.what()));
  }
  PrintRendered(RenderPlan(plan, format));
}

}  // namespace kvlab
