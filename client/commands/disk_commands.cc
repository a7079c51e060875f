// `kvctl disk` and `kvctl delete`.
#include <algorithm>

#include "client/commands/command_helpers.h"
#include "client/output/listings.h"
#include "client/output/phrases.h"

namespace kvlab {

ExitCode DiskCommand(const Options& options) {
  Coordinator coordinator(options.server);
  const DiskUse use = Resumed(coordinator).lab().GetDiskUse();
  Print(Render(DiskTable(use, options.listed.rounds), options.format));
  return ExitCode::kDone;
}

ExitCode DeleteCommand(const Options& options) {
  const std::vector<std::string>& names = options.deleted;
  const bool rounds = options.listed.rounds;
  // An empty name would stand for the latest experiment.
  if ((names.empty() && !rounds) || std::ranges::count(names, "") > 0)
    Refuse("delete needs an experiment's id or name, or --rounds");
  Coordinator coordinator(options.server);
  std::vector<int64_t> ids;
  ids.reserve(names.size());
  for (const std::string& name : names) ids.push_back(std::stoll(FindId(coordinator, name)));

  const Deletion deletion = coordinator.lab().Delete(ids, rounds);
  int64_t unnamed = 0;
  for (const ExperimentSummary& summary : deletion.experiments) {
    if (std::ranges::count(ids, summary.id) > 0) {
      Say("deleted " + Title(summary));
    } else {
      ++unnamed;
    }
  }
  if (rounds) {
    Say(fmt::format("deleted {} rounds of searches", unnamed));
    const std::string left = UnfinishedRoundsLine(coordinator.lab().ListExperiments());
    if (!left.empty()) Say(left);
  }
  Say("the database now takes " + BytesText(deletion.total_bytes));
  Resumed(coordinator);
  return ExitCode::kDone;
}

}  // namespace kvlab
