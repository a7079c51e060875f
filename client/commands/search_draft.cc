#include "client/commands/search_draft.h"

#include <algorithm>

#include "client/commands/command_helpers.h"
#include "client/commands/submission.h"
#include "common/base/hash.h"
#include "common/experiment/checks.h"
#include "common/experiment/quantizer_checks.h"
#include "common/fetch/cache_files.h"

namespace kvlab {
namespace {

constexpr int64_t kMostReportedSpans = 4;

Draft DefaultDraft() {
  // Its end is past that of any span that the overrides may ask for.
  return ParseExperiment(fmt::format(R"(name = "search"
model.source = "given/by-flag"
text.source = "kvlab:prose"
spans = {{ context = 1024, scored = 256, ends = [{}] }}
)",
                                     kMaxEnd),
                         "the default experiment", std::filesystem::current_path());
}

// Each file is named by its contents, so it replaces nothing else.
void WriteFrozenFiles(const Options& options, Draft& draft) {
  Experiment& experiment = draft.experiment;
  CheckExperiment(experiment);
  std::filesystem::path folder = std::filesystem::absolute(options.target).replace_extension();
  folder += "-files";
  const auto named = [&](const std::string& contents) {
    return (folder / Sha256(contents).substr(0, 16)).string();
  };
  const auto save = [](const std::string& file, const std::string& contents) {
    CreateParentFolder(file);
    if (!std::filesystem::exists(file)) ReplaceFile(file, contents);
    return file;
  };
  const std::vector<std::string> texts =
      Coordinator(options.server).lab().GetTexts(std::to_string(experiment.repeats));
  draft.text.locations = {save(named(texts.at(0)) + ".txt", texts.at(0))};
  if (experiment.calibration)
    draft.calibration.locations = {save(named(texts.at(1)) + ".txt", texts.at(1))};
  for (Script& script : experiment.scripts)
    script.name = save(named(script.source) + ".py", script.source);
  for (TableSet& set : experiment.table_sets) {
    set.name = named(set.sha256);
    for (const Table& table : set.tables)
      save(fmt::format("{}/layer{}/{}.npy", set.name, table.layer, table.name), table.npy);
  }
}

}  // namespace

Draft ReadSearchDraft(const Options& options) {
  if (options.experiment.empty() && !options.overrides.model)
    Refuse("a search needs --model, or an experiment that names one");
  Draft draft = options.experiment.empty() ? DefaultDraft() : ReadSource(options);
  if (draft.experiment.repeats != 0) WriteFrozenFiles(options, draft);
  draft = ApplyOverrides(std::move(draft), options.overrides, std::filesystem::current_path());
  if (LacksEnds(options)) SpreadSpans(0, draft.experiment.spans);
  return draft;
}

bool LacksEnds(const Options& options) {
  const Overrides& flags = options.overrides;
  return options.experiment.empty() && !flags.ends && !flags.samples && !flags.smoke;
}

void SpreadSpans(int64_t text_tokens, Spans& spans) {
  const int64_t length = std::ranges::max(spans.contexts) + spans.scored;
  const int64_t room = std::min(text_tokens, kMaxEnd) / length;
  const int64_t count = std::clamp<int64_t>(room * 2 / 5, 1, kMostReportedSpans);
  spans.ends.clear();
  for (int64_t i = 0; i < count; ++i) spans.ends.push_back((i * room / count + 1) * length);
}

}  // namespace kvlab
