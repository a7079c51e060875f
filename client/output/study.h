#pragma once

#include <string>
#include <vector>

#include "common/results/report.h"
#include "common/results/table.h"

// A report for people, laid out like a study's.
namespace kvlab {

// The lines as plain text, or in Markdown as a list.
std::string Paragraph(const std::vector<std::string>& lines, Format format);

// The model, texts and spans, a line for each.
std::vector<std::string> SetupLines(const Experiment& experiment);

// Whatever is unfinished or failed, matched windows, mixed devices and the noise figures. `jobs`
// need hold only the failed ones.
std::vector<std::string> CaveatLines(const Report& report, const std::vector<JobStatus>& jobs);

// CaveatLines(), what the arms table's * means if that is shown, and how much was reused.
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
