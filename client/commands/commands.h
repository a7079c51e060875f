#pragma once

#include <string>

#include "client/commands/exit_code.h"
#include "client/commands/search_flags.h"
#include "client/data/dump_draft.h"
#include "client/output/listings.h"
#include "client/output/results.h"
#include "client/report/contents.h"
#include "common/reader/overrides.h"

// kvctl's commands, as docs/commands.md describes them. Each throws Error if it cannot do its work.
namespace kvlab {

struct Options {
  std::string server;      // Empty: the local coordinator.
  std::string experiment;  // A file or built-in name to submit; else an id, a name or empty.
  std::string arm_a;       // Of `compare` and `worst`, as ParseArmName() reads them.
  std::string arm_b;
  std::string target;                 // The rig of `drain`, the file of `backup`, or what -o names.
  std::optional<std::string> extend;  // The experiment that `experiment` adds to.
  Overrides overrides;
  SubmitOptions queueing;
  DumpFlags dump;
  SearchFlags search;
  ListFilter listed;                 // Of `list`. `disk` and `delete` take its `rounds`.
  std::vector<std::string> deleted;  // Ids or names.
  Format format = Format::kTable;
  ResultsTable table = ResultsTable::kDefault;
  int64_t head_dim = 128;  // With `cached_tokens`, where `quantizers` counts bits.
  int64_t cached_tokens = 65536;
  std::vector<std::string> shown_arms;        // Of `results`. Empty: all.
  int64_t count = 20;                         // Of `worst`.
  std::optional<std::string> report_file;     // Empty: standard output.
  std::optional<ReportFormat> report_format;  // Empty: by that file's extension, else HTML.
  int port = 7462;                            // Of `web`.
  bool check = false;
  bool attempts = false;  // `status` lists attempts rather than jobs.
};

ExitCode NewCommand(const Options& options);  // Its name is `target`.
ExitCode PlanCommand(const Options& options);
ExitCode QuantizersCommand(const Options& options);
ExitCode SubmitCommand(const Options& options);
ExitCode RunCommand(const Options& options);
ExitCode SearchCommand(const Options& options);
ExitCode ResultsCommand(const Options& options);
ExitCode ReportCommand(const Options& options);
ExitCode CompareCommand(const Options& options);
ExitCode WorstCommand(const Options& options);
ExitCode ListCommand(const Options& options);
ExitCode IdCommand(const Options& options);
ExitCode StatusCommand(const Options& options);
ExitCode WatchCommand(const Options& options);
ExitCode WaitCommand(const Options& options);
ExitCode RetryCommand(const Options& options);
ExitCode ShowCommand(const Options& options);
ExitCode WorkersCommand(const Options& options);
ExitCode WebCommand(const Options& options);
ExitCode CancelCommand(const Options& options);
ExitCode DeleteCommand(const Options& options);
ExitCode DiskCommand(const Options& options);
ExitCode DrainCommand(const Options& options);
ExitCode BackupCommand(const Options& options);
ExitCode DumpCommand(const Options& options);
ExitCode TablesCommand(const Options& options);

}  // namespace kvlab
