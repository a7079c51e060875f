#pragma once

#include <string>
#include <vector>

#include "common/results/report.h"
#include "common/results/table.h"

// An experiment's results as tables and sentences for people.
namespace kvlab {

// The lines as plain text, or in Markdown as a list.
std::string Paragraph(const std::vector<std::string>& lines, Format format);

// The model, texts and spans, a line for each.
std::vector<std::string> SetupLines(const Experiment& experiment);

// Lines on unfinished and failed jobs, warnings, matched windows, mixed devices and rounding noise.
// Only the failed `jobs` are used.
std::vector<std::string> CaveatLines(const Report& report, const std::vector<JobStatus>& jobs);

// CaveatLines(), then notes on the arms table if that is shown, and on reused results.
std::vector<std::string> StudyNotes(const Report& report, const std::vector<JobStatus>& jobs,
                                    bool with_arms);

// `context` has at least one arm.
TextTable StudyArms(const Experiment& experiment, const ContextReport& context);
TextTable StudyBars(const Experiment& experiment, const ContextReport& context);
std::string VerdictLine(const Experiment& experiment, const ContextReport& context);

struct StudyParts {
  bool arms = true;
  bool bars = true;
};

// `format` is kTable or kMarkdown.
std::string RenderStudy(const Report& report, const std::vector<JobStatus>& jobs, StudyParts parts,
                        Format format);

}  // namespace kvlab
