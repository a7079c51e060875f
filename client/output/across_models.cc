#include "client/output/across_models.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "client/output/phrases.h"
#include "client/output/study.h"
#include "common/experiment/sample_label.h"

namespace kvlab {
namespace {

// Appends the rows of `more` to `all`, and starts each new row with the cells in `first`. Columns
// are matched by name, and one that `all` lacks is added.
void StackTable(const Row& first, const TextTable& more, TextTable& all) {
  std::vector<size_t> columns;
  for (const std::string& name : more.header) {
    const auto own = all.header.begin() + std::ssize(first);
    columns.push_back(std::find(own, all.header.end(), name) - all.header.begin());
    if (columns.back() == all.header.size()) all.header.push_back(name);
  }
  for (Row& row : all.rows) row.resize(all.header.size());
  for (const Row& row : more.rows) {
    Row& stacked = all.rows.emplace_back(first);
    stacked.resize(all.header.size());
    for (size_t i = 0; i < row.size(); ++i) stacked[columns[i]] = row[i];
  }
}

}  // namespace

std::vector<std::string> ModelLabels(const std::vector<ModelRun>& runs) {
  const auto source = [](const ModelRun& run) { return run.report.experiment.model.source; };
  const auto last_part = [&](const ModelRun& run) {
    return std::filesystem::path(source(run)).filename().string();
  };
  std::vector<std::string> labels;
  for (const ModelRun& run : runs) {
    if (std::ranges::count(runs, source(run), source) > 1) {
      labels.push_back(fmt::format("{} #{}", last_part(run), run.report.summary.id));
    } else {
      const bool unique = std::ranges::count(runs, last_part(run), last_part) == 1;
      labels.push_back(unique && !last_part(run).empty() ? last_part(run) : source(run));
    }
  }
  return labels;
}

TextTable ArmsAcrossModels(const std::vector<ModelRun>& runs) {
  const std::vector<std::string> labels = ModelLabels(runs);
  const std::vector<Condition> usual = ConditionsOf(runs.front().report.experiment.spans);
  const bool one_condition = usual.size() == 1 && std::ranges::all_of(runs, [&](const auto& run) {
                               return ConditionsOf(run.report.experiment.spans) == usual;
                             });
  TextTable table{{"Model"}};
  if (!one_condition) table.header.emplace_back("Context");
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const ContextReport& context : runs[i].report.contexts) {
      Row first{labels[i]};
      if (!one_condition) first.emplace_back(Rounded{ContextText(context.condition)});
      if (!context.arms.empty())
        StackTable(first, StudyArms(runs[i].report.experiment, context), table);
    }
  }
  return table;
}

std::vector<std::string> LimitsAcrossModels(const std::vector<ModelRun>& runs) {
  std::vector<std::string> lines{
      "Each KL is against that model's own uncompressed cache, and is per token of its own "
      "tokenizer"};
  const Experiment& first = runs.front().report.experiment;
  if (std::ranges::any_of(runs, [&](const ModelRun& run) {
        const Experiment& other = run.report.experiment;
        return other.text.sha256 != first.text.sha256 || other.spans != first.spans ||
               other.sample_source != first.sample_source;
      })) {
    lines.emplace_back("Warning: these experiments differ in their texts, spans or samples");
  }
  return lines;
}

std::vector<std::string> NotesAcrossModels(const std::vector<ModelRun>& runs) {
  const std::vector<std::string> labels = ModelLabels(runs);
  std::vector<std::string> lines = LimitsAcrossModels(runs);
  for (size_t i = 0; i < runs.size(); ++i) {
    const Report& report = runs[i].report;
    std::vector<std::string> own = StudyNotes(report, runs[i].jobs, /*with_arms=*/true);
    own.insert(own.begin(),
               fmt::format("{}. {}", Title(report.summary), SetupLines(report.experiment).front()));
    for (const ContextReport& context : report.contexts) {
      if (!report.experiment.bars.empty()) own.push_back(VerdictLine(report.experiment, context));
    }
    for (const std::string& line : own) lines.push_back(fmt::format("{}: {}", labels[i], line));
  }
  return lines;
}

RenderedResults RenderAcrossModels(const std::vector<ModelRun>& runs, Format format,
                                   ResultsTable table) {
  if (table == ResultsTable::kDefault) table = ResultsTable::kArms;
  if (table == ResultsTable::kArms && IsForPeople(format)) {
    return {fmt::format("{}\n{}", Render(ArmsAcrossModels(runs), format),
                        Paragraph(NotesAcrossModels(runs), format))};
  }
  TextTable all{{"model", "experiment"}};
  for (const ModelRun& run : runs) {
    StackTable({run.report.experiment.model.source, run.report.summary.id},
               DataTable(run.report, table, run.statistics), all);
  }
  return {Render(all, format), NotesAcrossModels(runs)};
}

}  // namespace kvlab
