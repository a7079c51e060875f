#pragma once

#include <string>
#include <vector>

#include "common/results/report.h"
#include "common/results/table.h"

namespace kvlab {

std::string Paragraph(const std::vector<std::string>& lines, Format format);

std::vector<std::string> SetupLines(const Experiment& experiment);

// Returns the notes that a reader of the results needs, such as failed jobs, warnings, and arms
// that ran on different kinds of device. `jobs` is read only for its failures.
std::vector<std::string> CaveatLines(const Report& report, const std::vector<JobStatus>& jobs);

// Returns CaveatLines() and a note on reused results. `with_arms` adds notes on the table of arms.
std::vector<std::string> StudyNotes(const Report& report, const std::vector<JobStatus>& jobs,
                                    bool with_arms);

// Returns the human-readable table of arms. `context` must have at least one arm.
TextTable StudyArms(const Experiment& experiment, const ContextReport& context);
TextTable StudyBars(const Experiment& experiment, const ContextReport& context);
std::string VerdictLine(const Experiment& experiment, const ContextReport& context);

struct StudyParts {
  bool arms = true;
  bool bars = true;
};

// Returns the chosen `parts` of the results as text. `format` is kTable or kMarkdown.
std::string RenderStudy(const Report& report, const std::vector<JobStatus>& jobs, StudyParts parts,
                        Format format);

}  // namespace kvlab
