#include "worker/eval/engine.h"

#include <optional>

#include "common/error.h"
#include "common/files.h"
#include "common/layers.h"
#include "worker/eval/prepare.h"
#include "worker/eval/span_runner.h"

namespace kvlab {
namespace {

class Engine final : public Executor {
 public:
  Engine(Device device, ModelFinder find_model, const EngineOptions& options)
      : device_(std::move(device)),
        find_model_(std::move(find_model)),
        options_{.memory_limit = options.memory_limit, .python = options.python} {}

  std::string DeviceName() const override { return device_.backend->Name(); }
  bool DeviceLost() override { return device_.backend->Lost(); }
  void Release() override { runner_.reset(); }

  Prepared Prepare(const PrepareJob& submitted, const ProgressSink& sink) override {
    const FoundModel found = find_model_(submitted.experiment.model, sink);
    Open(found);
    PrepareJob job = submitted;
    job.experiment = ResolveLayers(std::move(job.experiment), CacheLayers(weights_->config()));

    sink({.stage = "tokenize"});
    const Tokenizer tokenizer(ReadFile(found.folder / "tokenizer.json"));
    Prepared prepared = PrepareText(job, weights_->config(), tokenizer);
    prepared.model = found.pinned;
    const std::vector<int32_t> calibration =
        CalibrationTokens(job, prepared, weights_->config(), tokenizer);
    Fits fits;
    do {
      fits = runner_->Fit(job, calibration, sink);
      for (const FailedFit& failed : fits.failures) {
        prepared.failed_fits.push_back(failed);
        std::erase_if(job.experiment.arms, [&](const Arm& arm) { return arm.name == failed.arm; });
      }
    } while (fits.disturbed);
    prepared.tables = std::move(fits.tables);
    return prepared;
  }

  ArmResult RunArm(const ArmJob& job, const ProgressSink& sink) override {
    return RunnerFor(job.span.model, sink).RunArm(job, sink);
  }

  DumpResult RunDump(const DumpJob& job, DumpSink& files, const ProgressSink& sink) override {
    return RunnerFor(job.pass.span.model, sink).RunDump(job, files, sink);
  }

  ProbeResult RunProbes(const ProbeJob& job, const ProgressSink& sink) override {
    return RunnerFor(job.span.model, sink).RunProbes(job, sink);
  }

  NoiseResult MeasureNoise(const Span& span, const ProgressSink& sink) override {
    SpanRunner& runner = RunnerFor(span.model, sink);
    const std::unique_ptr<Backend> precise =
        device_.open_precise ? device_.open_precise() : nullptr;
    return runner.MeasureNoise(span, precise.get(), sink);
  }

 private:
  SpanRunner& RunnerFor(const PinnedModel& model, const ProgressSink& sink) {
    const FoundModel found = FindPinned(model.spec, sink);
    if (found.pinned.fingerprint != model.fingerprint) {
      Fail(ErrorKind::kNotHere,
           "the files in {} are not those that the experiment was prepared with",
           found.folder.string());
    }
    Open(found);
    return *runner_;
  }

  // The model was sound where it was prepared, so any fault in its files is this rig's.
  FoundModel FindPinned(const ModelSpec& spec, const ProgressSink& sink) const {
    try {
      return find_model_(spec, sink);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kBadInput) throw;
      throw Error(ErrorKind::kNotHere, error.what());
    }
  }

  void Open(const FoundModel& found) {
    if (!weights_ || found.pinned != model_) {
      runner_.reset();
      weights_.reset();
      weights_ = OpenWeights(found.folder, found.pinned.spec.weights, found.pinned.spec.rope);
      model_ = found.pinned;
    }
    if (!runner_) runner_.emplace(*device_.backend, *weights_, options_);
  }

  Device device_;
  ModelFinder find_model_;
  RunnerOptions options_;
  // The model of the last job.
  PinnedModel model_;
  std::unique_ptr<WeightSource> weights_;
  std::optional<SpanRunner> runner_;
};

}  // namespace

std::unique_ptr<Executor> MakeEngine(Device device, ModelFinder find_model,
                                     const EngineOptions& options) {
  return std::make_unique<Engine>(std::move(device), std::move(find_model), options);
}

}  // namespace kvlab
