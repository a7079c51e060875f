#include "engine/eval/engine.h"

#include <chrono>
#include <exception>
#include <optional>

#include "common/base/error.h"
#include "common/experiment/layers.h"
#include "common/job/fingerprint.h"
#include "engine/eval/prepare.h"
#include "engine/eval/span_runner.h"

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

  Prepared Prepare(const PrepareJob& job, const ProgressSink& sink) override {
    const FoundModel found = find_model_(job.experiment.model, sink);
    Prepared prepared;
    WithModel(found, sink,
              [&](const ProgressSink& checked) { prepared = PrepareOpen(job, checked); });
    return prepared;
  }

  BatchResult RunArms(const ArmBatch& batch, const ProgressSink& sink) override {
    return OnPinned(batch.samples.at(0), sink,
                    [&](const auto& checked) { return runner_->RunArms(batch, checked); });
  }

  DumpResult RunDump(const DumpJob& job, DumpSink& files, const ProgressSink& sink) override {
    return OnPinned(job.pass.span, sink,
                    [&](const auto& checked) { return runner_->RunDump(job, files, checked); });
  }

  ProbeResult RunProbes(const ProbeJob& job, const ProgressSink& sink) override {
    return OnPinned(job.span, sink,
                    [&](const auto& checked) { return runner_->RunProbes(job, checked); });
  }

  NoiseResult MeasureNoise(const Span& span, const ProgressSink& sink) override {
    return OnPinned(span, sink, [&](const auto& checked) {
      const std::unique_ptr<Backend> precise =
          device_.open_precise ? device_.open_precise() : nullptr;
      return runner_->MeasureNoise(span, precise.get(), checked);
    });
  }

 private:
  Prepared PrepareOpen(PrepareJob job, const ProgressSink& sink) {
    job.experiment = ResolveLayers(std::move(job.experiment), CachesOf(weights_->config()));
    sink({.stage = "tokenize"});
    Tokenizer tokenizer = model_.checkpoint->ReadTokenizer();
    tokenizer.set_bos(BosOf(weights_->config(), tokenizer));
    const std::vector<std::string> warnings = model_.checkpoint->Warnings(*weights_, tokenizer);
    Prepared prepared;
    CalibrationRecords records;
    {
      // This block limits the life of the renderer's Python process, which is not needed for
      // fitting.
      ChatRenderer chats(*model_.checkpoint, options_.python, [&] { sink({.stage = "tokenize"}); });
      prepared = PrepareText(job, weights_->config(), tokenizer, chats);
      records = TokenizeCalibrationRecords(job, tokenizer, chats, prepared.warnings);
      prepared.model = {model_.pinned.spec, WithTemplate(model_.pinned.fingerprint, chats.hash())};
    }
    prepared.layer_count = weights_->config().layer_count();
    prepared.family = weights_->config().family;
    prepared.warnings.insert(prepared.warnings.begin(), warnings.begin(), warnings.end());
    const std::vector<int32_t> calibration =
        CalibrationTokens(job, records, prepared, weights_->config(), tokenizer);
    runner_->GatherMoments(job.experiment,
                           MomentPassages(job, records, prepared, weights_->config(), tokenizer),
                           sink);
    const int64_t longest = std::ranges::max(prepared.samples, {}, &Sample::length).length();
    if (const auto dropped = tokenizer.WarningOfDropped()) prepared.warnings.push_back(*dropped);
    Fits fits;
    do {
      fits = runner_->Fit(job, calibration, sink, longest);
      for (const FailedFit& failed : fits.failures) {
        prepared.failed_fits.push_back(failed);
        std::erase_if(job.experiment.arms, [&](const Arm& arm) { return arm.name == failed.arm; });
      }
    } while (fits.disturbed);
    prepared.tables = std::move(fits.tables);
    return prepared;
  }

  template <typename Job>
  std::invoke_result_t<Job, ProgressSink> OnPinned(const Span& span, const ProgressSink& sink,
                                                   const Job& job) {
    const FoundModel found = FindPinned(span.model.spec, sink);
    if (found.pinned.fingerprint != span.model.fingerprint) {
      Fail(ErrorKind::kNotHere,
           "the files in {} are not those that the experiment was prepared with",
           found.checkpoint->path().string());
    }
    std::invoke_result_t<Job, ProgressSink> result;
    WithModel(found, sink, [&](const ProgressSink& checked) { result = job(checked); });
    return result;
  }

  // Opens the model and runs `job`. If the model's files change meanwhile, this closes the model
  // and reports the change as the job's failure, in place of any result or other error.
  void WithModel(const FoundModel& found, const ProgressSink& sink,
                 const std::function<void(const ProgressSink&)>& job) {
    const auto require_unchanged = [&](bool by_contents) {
      if (found.checkpoint->TakeStamp().text == found.stamp.text &&
          (!by_contents ||
           FindPinned(found.pinned.spec, [](const Progress&) {}).pinned == found.pinned)) {
        return;
      }
      Fail(ErrorKind::kNotHere,
           "the files in {} changed during the job, or could not be read, so its result is "
           "discarded; run a copy that nothing writes to",
           found.checkpoint->path().string());
    };
    auto next_look = std::chrono::steady_clock::now();
    std::exception_ptr failure;
    try {
      Open(found);
      job([&](const Progress& progress) {
        sink(progress);
        if (std::chrono::steady_clock::now() < next_look) return;
        require_unchanged(false);
        next_look = std::chrono::steady_clock::now() + std::chrono::seconds(1);
      });
    } catch (...) {
      failure = std::current_exception();
    }
    try {
      require_unchanged(!found.stamp.settled);
    } catch (...) {
      Close();
      throw;
    }
    if (failure) std::rethrow_exception(failure);
  }

  // Finds a model that was already opened successfully when the experiment was prepared. Bad files
  // must then be this machine's fault, so the error becomes kNotHere and another worker can try.
  FoundModel FindPinned(const ModelSpec& spec, const ProgressSink& sink) const {
    try {
      return find_model_(spec, sink);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kBadInput) throw;
      throw Error(ErrorKind::kNotHere, error.what());
    }
  }

  void Close() {
    runner_.reset();
    weights_.reset();
  }

  void Open(const FoundModel& found) {
    if (!weights_ || found.pinned != model_.pinned || found.stamp.text != model_.stamp.text) {
      Close();
      weights_ = found.checkpoint->OpenWeights(found.pinned.spec.weights, found.pinned.spec.rope);
      model_ = found;
    }
    if (!runner_) runner_.emplace(*device_.backend, *weights_, options_);
  }

  Device device_;
  ModelFinder find_model_;
  RunnerOptions options_;
  // The latest job's model stays open, in case the next job uses it too.
  FoundModel model_;
  std::unique_ptr<WeightSource> weights_;
  std::optional<SpanRunner> runner_;
};

}  // namespace

std::unique_ptr<Executor> MakeEngine(Device device, ModelFinder find_model,
                                     const EngineOptions& options) {
  return std::make_unique<Engine>(std::move(device), std::move(find_model), options);
}

}  // namespace kvlab
