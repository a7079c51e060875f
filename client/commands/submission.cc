#include "client/commands/submission.h"

#include <algorithm>

#include "client/commands/command_helpers.h"
#include "client/commands/live_view.h"
#include "common/experiment/checks.h"

namespace kvlab {
namespace {

// With its model at the commit that it ran.
StoredExperiment ReadStored(const Options& options, const std::string& name) {
  Coordinator coordinator(options.server);
  const std::string id = FindId(coordinator, name);
  StoredExperiment stored = coordinator.lab().GetExperiment(id);
  if (const std::optional<PinnedModel> pinned = coordinator.lab().GetReport(id).model) {
    stored.experiment.model.revision = pinned->spec.revision;
  }
  return stored;
}

Draft ReadExtension(const Options& options, const std::string& base_name) {
  const Overrides& flags = options.overrides;
  if (flags.model || flags.weights || flags.rope || !flags.text.empty() ||
      !flags.calibration.empty() || flags.context || flags.scored || flags.ends || flags.recall ||
      flags.arms || flags.smoke || flags.samples) {
    Refuse("--extend takes no override: the model, texts, spans and arms stay as they ran");
  }
  if (base_name.empty()) Refuse("--extend needs an experiment's id or name");
  const StoredExperiment base = ReadStored(options, base_name);
  return OpenExtension(base.experiment, base.summary.id, options.experiment);
}

}  // namespace

Draft ReadSource(const Options& options) {
  const std::string& source = options.experiment;
  std::error_code ignored;
  if (source.empty() || source.find_first_not_of("0123456789") != std::string::npos ||
      std::filesystem::is_regular_file(source, ignored)) {
    return OpenExperiment(source);
  }
  StoredExperiment stored = ReadStored(options, source);
  if (options.overrides.model && std::ranges::any_of(stored.experiment.arms, [](const Arm& arm) {
        return !arm.layers.empty();
      })) {
    Say("Warning: layer rules keep the numbers that they came to on the stored experiment's model");
  }
  return Repeat(std::move(stored.experiment), stored.summary.id);
}

Draft ReadDraft(const Options& options) {
  if (options.extend) return ReadExtension(options, *options.extend);
  Draft draft = ReadSource(options);
  CheckHasWork(draft.experiment);
  return ApplyOverrides(std::move(draft), options.overrides, std::filesystem::current_path());
}

PrepareJob ReadSubmission(const Options& options) {
  return FreezeWithProgress(ReadDraft(options), options);
}

}  // namespace kvlab
