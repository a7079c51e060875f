#include "client/commands/command_helpers.h"
#include "client/commands/command_line.h"
#include "client/web/web_server.h"

namespace kvlab {

void ListCommand(CommandLine& line) {
  const std::vector<std::string> state_names{"queued", "running", "done", "failed", "cancelled"};
  ListFilter filter;
  std::vector<std::string> states;
  line.add_flag("--rounds", filter.rounds, "Also list the experiments that searches ran as steps");
  line.add_option("--name", filter.name, "List only names that contain this text, ignoring case");
  line.AddList("--state", states, "STATE,",
               "List only these states: " + CLI::detail::join(state_names, ", "));
  line.Add("--count", filter.count, "N", "List only the latest N experiments");
  const Format& format = line.AddFormat();
  line.Parse();
  for (const std::string& state : states)
    filter.states.push_back(
        static_cast<ExperimentState>(ChoiceIndex("--state", state, state_names)));
  if (filter.count && *filter.count < 1)
    Refuse("--count is {}; it must be 1 or more", *filter.count);
  Coordinator coordinator(line.server());
  const std::vector<ExperimentSummary> all = Resumed(coordinator).lab().ListExperiments();
  Print(Render(ExperimentsTable(Filtered(all, filter)), format));
  // The experiments that searches run are hidden by default. Mention any that still occupy workers.
  const std::string hidden = filter.rounds ? "" : UnfinishedRoundsLine(all);
  if (!hidden.empty() && format == Format::kTable) Say(hidden);
}

void IdCommand(CommandLine& line) {
  const std::string& name = line.AddExperimentId();
  line.Parse();
  Coordinator coordinator(line.server());
  Print(FindId(coordinator, name) + '\n');
}

void StatusCommand(CommandLine& line) {
  const std::string& name = line.AddExperimentId();
  bool attempts = false;
  line.add_flag("--attempts", attempts, "List every attempt at a job, including earlier failures");
  const Format& format = line.AddFormat();
  line.Parse();
  Coordinator coordinator(line.server());
  const std::string id = FindId(Resumed(coordinator), name);
  Print(RenderStatus(coordinator.lab().GetStatus(id), attempts, format));
}

void ShowCommand(CommandLine& line) {
  const std::string& name = line.AddExperimentId();
  line.Parse();
  Coordinator coordinator(line.server());
  Print(RenderFrozen(coordinator.lab().GetExperiment(FindId(Resumed(coordinator), name))));
}

void RetryCommand(CommandLine& line) {
  const std::string& name = line.AddExperimentId();
  line.Parse();
  Coordinator coordinator(line.server());
  const std::string id = FindId(coordinator, name);
  coordinator.RenewWorker();
  const Change change = coordinator.lab().Retry(id);
  Say(fmt::format("{}: {} jobs queued again", Title(change.summary), change.jobs));
  coordinator.HandToWorker(id);
}

void CancelCommand(CommandLine& line) {
  std::string name;
  line.add_option("id", name, "An experiment's id, or a name for its latest run")->required();
  line.Parse();
  if (name.empty()) Refuse("cancel needs an experiment's id or name");
  Coordinator coordinator(line.server());
  const Change change = coordinator.lab().Cancel(FindId(coordinator, name));
  Say(fmt::format("{}: {} jobs cancelled", Title(change.summary), change.jobs));
  Resumed(coordinator);
}

void WorkersCommand(CommandLine& line) {
  const Format& format = line.AddFormat();
  line.Parse();
  Coordinator coordinator(line.server());
  Print(Render(WorkersTable(Resumed(coordinator).lab().ListWorkers()), format));
}

void DrainCommand(CommandLine& line) {
  std::string rig;
  line.add_option("rig", rig, "The machine's name, as `kvctl workers` lists it")->required();
  line.Parse();
  Coordinator coordinator(line.server());
  for (const WorkerStatus& status : coordinator.lab().Drain(rig)) {
    Say(fmt::format("{} on {} leaves {}", status.worker.name, status.worker.device,
                    status.job ? "after " + Describe(*status.job) : "now"));
  }
}

void WebCommand(CommandLine& line) {
  int port = 7462;
  line.Add("--port", port, "N", "The port on 127.0.0.1, or 0 for any free one (default: 7462)")
      ->check(CLI::Range(0, 65535).description(""));
  line.Parse();
  Coordinator coordinator(line.server());
  ServeLab(coordinator, port, [](const std::string& url) {
    Print(url + '\n');
    Say("open that address in a browser; Ctrl-C stops serving it");
  });
}

}  // namespace kvlab
