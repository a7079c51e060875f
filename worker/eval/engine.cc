#include "worker/eval/engine.h"

#include <optional>

#include "common/error.h"
#include "common/files.h"
#include "worker/backend/cpu/cpu_backend.h"
#include "worker/checkpoint/model_files.h"
#include "worker/eval/prepare.h"
#include "worker/eval/span_runner.h"

namespace kvlab {
namespace {

std::unique_ptr<Backend> OpenBackend(const EngineOptions& options) {
  if (options.device != "auto" && options.device != "cpu") {
    Refuse("device \"{}\" is not available: this build runs on the CPU only", options.device);
  }
  if (options.precision == "bf16") Refuse("the CPU computes in fp32 only, not in bf16");
  return MakeCpuBackend(options.threads);
}

ModelFiles Locate(const ModelSpec& spec, const ProgressSink& sink) {
  return LocateModel(spec, [&](std::string_view file, int64_t done, int64_t total) {
    sink({.stage = fmt::format("download {}", file),
          .fraction = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0});
  });
}

class Engine final : public Executor {
 public:
  explicit Engine(const EngineOptions& options)
      : backend_(OpenBackend(options)), options_{.memory_limit = options.memory_limit} {}

  std::string DeviceName() const override { return backend_->Name(); }

  Prepared Prepare(const PrepareJob& job, const ProgressSink& sink) override {
    const ModelFiles files = Locate(job.experiment.model, sink);
    sink({.stage = "check the model"});
    PinnedModel model{job.experiment.model, Fingerprint(files.folder)};
    model.spec.revision = files.commit;
    Open(model, files);

    sink({.stage = "tokenize"});
    const Tokenizer tokenizer(ReadFile(files.folder / "tokenizer.json"));
    Prepared prepared = PrepareText(job, weights_->config(), tokenizer);
    prepared.model = model;
    return prepared;
  }

  ArmResult RunArm(const ArmJob& job, const ProgressSink& sink) override {
    return RunnerFor(job.span.model, sink).RunArm(job, sink);
  }

  ProbeResult RunProbes(const ProbeJob& /*job*/, const ProgressSink& /*sink*/) override {
    Refuse("this worker cannot run probes yet");
  }

  NoiseResult MeasureNoise(const Span& span, const ProgressSink& sink) override {
    return RunnerFor(span.model, sink).MeasureNoise(span, nullptr, sink);
  }

 private:
  SpanRunner& RunnerFor(const PinnedModel& model, const ProgressSink& sink) {
    const ModelFiles files = Locate(model.spec, sink);
    if (Fingerprint(files.folder) != model.fingerprint) {
      Refuse("the files in {} are not those that the experiment was prepared with",
             files.folder.string());
    }
    Open(model, files);
    return *runner_;
  }

  void Open(const PinnedModel& model, const ModelFiles& files) {
    if (runner_ && model == model_) return;
    runner_.reset();
    weights_.reset();
    weights_ = OpenWeights(files.folder, model.spec.weights);
    runner_.emplace(*backend_, *weights_, options_);
    model_ = model;
  }

  std::unique_ptr<Backend> backend_;
  RunnerOptions options_;
  // The model of the last job.
  PinnedModel model_;
  std::unique_ptr<WeightSource> weights_;
  std::optional<SpanRunner> runner_;
};

}  // namespace

std::unique_ptr<Executor> MakeEngine(const EngineOptions& options) {
  return std::make_unique<Engine>(options);
}

}  // namespace kvlab
