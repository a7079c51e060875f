#pragma once

#include <string>
#include <vector>

#include "common/results/report.h"
#include "common/results/table.h"

// An experiment's results as tables and sentences for people.
namespace kvlab {

// Joins the lines as plain text, or in Markdown as a list.
std::string Paragraph(const std::vector<std::string>& lines, Format format);

// Returns a line each on the model, the texts and the spans.
std::vector<std::string> SetupLines(const Experiment& experiment);

// Returns lines on unfinished and failed jobs, warnings, windows chosen by `match_bits`, mixed
// devices and rounding noise. Only the failed `jobs` are used.
std::vector<std::string> CaveatLines(const Report& report, const std::vector<JobStatus>& jobs);

// Returns CaveatLines(), then notes on the arms table if `with_arms`, and on reused results.
std::vector<std::string> StudyNotes(const Report& report, const std::vector<JobStatus>& jobs,
                                    bool with_arms);

// Returns the table of arms for people. `context` must have at least one arm.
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
