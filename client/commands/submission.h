#pragma once

#include "client/commands/command_line.h"
#include "common/job/job.h"
#include "common/job/status.h"
#include "common/reader/overrides.h"

namespace kvlab {

// The arguments of a command that takes an experiment to run. They are set when `line` is parsed.
struct Submission {
  explicit Submission(CommandLine& line, int default_priority = 0);
  void AddExtendFlag(CommandLine& line);

  // Returns the file, built-in or stored experiment that was named, before its overrides.
  Draft ReadSource() const;
  // Returns the experiment with its overrides or --extend applied. Its texts are not read yet.
  Draft ReadDraft() const;
  // Reads the draft's texts, and shows the progress of any download.
  PrepareJob ReadTexts(const Draft& draft) const;

  const std::string& server;
  std::string experiment;
  std::optional<std::string> extend;  // The stored experiment that `experiment` adds to.
  Overrides overrides;
  SubmitOptions queueing;
};

}  // namespace kvlab
