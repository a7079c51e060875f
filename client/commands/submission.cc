#include "client/commands/submission.h"

#include "client/commands/command_helpers.h"

namespace kvlab {
namespace {

Draft ReadExtension(const Options& options, const std::string& base_name) {
  const Overrides& flags = options.overrides;
  if (flags.model || flags.weights || flags.rope || !flags.text.empty() ||
      !flags.calibration.empty() || flags.context || flags.scored || flags.ends || flags.recall ||
      flags.arms || flags.smoke) {
    Refuse("--extend takes no override: the model, texts, spans and arms stay as they ran");
  }
  if (base_name.empty()) Refuse("--extend needs an experiment's id or name");
  Coordinator coordinator(options.server);
  const std::string id = FindId(coordinator, base_name);
  StoredExperiment base = coordinator.lab().GetExperiment(id);
  if (const std::optional<PinnedModel> pinned = coordinator.lab().GetReport(id).model) {
    base.experiment.model.revision = pinned->spec.revision;
  }
  return OpenExtension(base.experiment, base.summary.id, options.experiment);
}

}  // namespace

Draft ReadDraft(const Options& options) {
  if (options.extend) return ReadExtension(options, *options.extend);
  return ApplyOverrides(OpenExperiment(options.experiment), options.overrides,
                        std::filesystem::current_path());
}

PrepareJob ReadSubmission(const Options& options) {
  return FreezeWithProgress(ReadDraft(options), options);
}

}  // namespace kvlab
