#include <cerrno>
#include <cstring>
#include <memory>

#include "client/commands/command_helpers.h"
#include "client/commands/command_line.h"
#include "common/base/descriptor.h"

namespace kvlab {

void DiskCommand(CommandLine& line) {
  bool rounds = false;
  line.add_flag("--rounds", rounds, "Give a row to each experiment that a search ran as a step");
  const Format& format = line.AddFormat();
  line.Parse();
  Coordinator coordinator(line.server());
  Print(Render(DiskTable(Resumed(coordinator).lab().GetDiskUse(), rounds), format));
}

void DeleteCommand(CommandLine& line) {
  std::vector<std::string> names;
  bool rounds = false;
  line.add_option("id", names, "The experiments' ids, or names for their latest runs");
  line.add_flag("--rounds", rounds, "Delete every finished experiment that a search ran as a step");
  line.Parse();
  // An empty name is refused, because FindId() would resolve it to the latest experiment.
  if ((names.empty() && !rounds) || std::ranges::count(names, "") > 0)
    Refuse("delete needs an experiment's id or name, or --rounds");
  Coordinator coordinator(line.server());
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
}

void BackupCommand(CommandLine& line) {
  std::string name;
  line.add_option("file", name, "The file to write, which must not exist yet")->required();
  line.Parse();
  if (name.empty()) Refuse("backup needs a file's name");
  std::error_code unreadable;
  if (std::filesystem::exists(std::filesystem::symlink_status(name, unreadable)))
    Refuse("{} exists already; remove it or name another file", name);
  // Write to a private temporary file, and rename it only once the whole backup is on disk.
  std::string partial = name + ".partial-XXXXXX";
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (!file) Refuse("cannot write {}: {}", name, std::strerror(errno));
  const std::unique_ptr<const char, int (*)(const char*)> remover(partial.c_str(), unlink);
  int64_t size = 0;
  Coordinator(line.server()).lab().Backup([&](std::string_view bytes) {
    CheckFile(file.WriteAt(size, bytes), name);
    size += std::ssize(bytes);
  });
  // The second Sync() makes the rename survive a crash, on a journalling file system.
  CheckFile(file.Sync() && RenameWithoutReplacing(partial, name) && file.Sync(), name);
  Say(fmt::format("wrote {}: {}", name, BytesText(size)));
}

}  // namespace kvlab
