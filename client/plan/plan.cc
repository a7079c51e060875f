#include "client/plan/plan.h"

#include <algorithm>

#include "client/plan/memory.h"
#include "client/plan/sample_limits.h"
#include "client/plan/schedule.h"
#include "common/base/spelling.h"
#include "common/experiment/arm_bits.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"
#include "common/experiment/warnings.h"
#include "common/job/job_plan.h"
#include "common/job/sample_file.h"
#include "common/job/scripts.h"
#include "engine/checkpoint/model_files.h"
#include "engine/eval/prepare.h"
#include "engine/fit/fitter.h"
#include "engine/model/decoder.h"

namespace kvlab {
namespace {

constexpr double kBitsPerGib = 8.0 * (1 << 30);

// Stands in for an unquantized checkpoint, of which only config.json is at hand.
class DeclaredWeights final : public WeightSource {
 public:
  explicit DeclaredWeights(const ModelConfig& config) : config_(config) {}

  const ModelConfig& config() const override { return config_; }
  StoredMatrix Tensor(const std::string& /*name*/, int64_t rows, int64_t cols,
                      const TensorPart& /*part*/) override {
    return {config_.declared_weight_bytes == 4 ? Encoding::kF32 : Encoding::kBf16, rows, cols};
  }
  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    return Tensor(name, rows, cols, part);
  }

 private:
  const ModelConfig& config_;
};

PlannedModel ReadModel(const ModelSpec& spec, const DownloadProgress& progress) {
  const auto checkpoint = LocateModel(spec, progress, ModelPart::kConfig).checkpoint;
  const ModelConfig config = checkpoint->ReadConfig(spec.rope);
  PlannedModel model{config, config.warnings, spec.weights};
  if (DeclaredWeights declared(config); config.quant_method.empty())
    model.weights = CheckTensors(declared);
  if (!checkpoint->HasWeights()) return model;
  // Errors in the weights or tokenizer are only warnings, because this machine's copy may still be
  // downloading, or the workers may have their own.
  try {
    const auto weights = checkpoint->OpenWeights(Weights::kNative, spec.rope);
    model.weights = CheckTensors(*weights);
    model.warnings = checkpoint->Warnings(*weights, checkpoint->ReadTokenizer());
  } catch (const Error& error) {
    model.warnings.push_back(fmt::format("a run would be refused: {}", error.what()));
  }
  return model;
}

CacheSize SizeAt(const Experiment& experiment, Arm arm, const CacheShapes& caches,
                 const SpanSize& span) {
  const double gib_per_bit = StoredValues(caches, span.length) / kBitsPerGib;
  CacheSize size{.unquantized_gib = kUnquantizedBits * gib_per_bit};
  for (const Side side : {Side::kKeys, Side::kValues}) {
    const bool keys = side == Side::kKeys;
    Quantizer& quantizer = keys ? arm.keys : arm.values;
    Keep& keep = quantizer.keep;
    if (!keep.match_bits.empty()) {
      // Find the longest window of recent tokens with which this side (keys or values) takes no
      // more bits than the same side of the arm that `match_bits` names. At this span's length,
      // even a window of 0 tokens may take too many bits. ResolveArm() would throw in that case, so
      // it is not used here.
      const std::optional<int64_t> recent = LargestRecent(
          quantizer, FindMatchedArm(experiment, keep.match_bits)->side(side), side, caches, span);
      if (!recent) continue;
      keep.recent = *recent;
      keep.match_bits.clear();
    }
    (keys ? size.key_recent : size.value_recent) = keep.recent;
    (keys ? size.key_bits : size.value_bits) = ExpectedArmBits(arm, side, caches, span);
  }
  if (!size.key_bits || !size.value_bits) return size;
  const Bits bits = ExpectedArmBits(arm, caches, span).value();
  size.bits = bits.mean();
  size.reading_bits = bits.reading;
  size.gib = bits.reading * gib_per_bit;
  return size;
}

// Returns the cache's size over all samples: the average of mean bits, and the highest peak.
CacheSize SizeOver(const Experiment& experiment, const Arm& arm, const CacheShapes& caches,
                   const std::vector<Sample>& samples) {
  CacheSize all;
  const auto count = static_cast<double>(samples.size());
  for (const Sample& sample : samples) {
    const CacheSize size = SizeAt(experiment, arm, caches, {sample.context(), sample.length()});
    for (const auto mean : {&CacheSize::key_bits, &CacheSize::value_bits, &CacheSize::bits}) {
      if (const std::optional<double> bits = size.*mean)
        all.*mean = (all.*mean).value_or(0) + *bits / count;
    }
    for (const auto most : {&CacheSize::reading_bits, &CacheSize::gib, &CacheSize::unquantized_gib})
      all.*most = std::max(all.*most, size.*most);
    all.key_recent = size.key_recent;
    all.value_recent = size.value_recent;
  }
  return all;
}

// Computes each arm's cache size. `samples` is empty unless a file of samples could be tokenized.
std::vector<ArmPlan> PlanArms(const Experiment& experiment,
                              const std::optional<PlannedModel>& model,
                              const std::vector<Sample>& samples) {
  std::vector<ArmPlan> arms;
  const int64_t scored = experiment.spans.scored;
  for (const int64_t context : experiment.spans.contexts) {
    for (const Arm& arm : experiment.arms) {
      ArmPlan& plan = arms.emplace_back(ArmPlan{arm.name, context, Scripted(arm)});
      if (!model) continue;
      const CacheShapes caches = CachesOf(model->config);
      plan.at_span = samples.empty() ? SizeAt(experiment, arm, caches, {context, context + scored})
                                     : SizeOver(experiment, arm, caches, samples);
      plan.at_length =
          SizeAt(experiment, arm, caches, {kLongCacheTokens - scored, kLongCacheTokens});
    }
  }
  return arms;
}

// Sets the plan's span lengths to a rough estimate of the samples' lengths, without a tokenizer.
void EstimateLengths(std::string_view sample_file, Plan& plan) {
  constexpr int64_t kBytesPerToken = 4;
  Spans& spans = plan.experiment.spans;
  if (const Needles* needles = plan.experiment.needles()) {
    spans.scored = needles->questions * (needles->values == NeedleValues::kUuid ? 48 : 20);
    plan.missing.push_back(
        fmt::format("Questions and answers are assumed to have {} tokens", spans.scored));
  } else if (sample_file.empty()) {
    plan.model.reset();
    plan.missing.emplace_back("No bits, sizes, memory or time without the file of samples");
  } else {
    for (const SampleRecord& record : ParseSampleFile(sample_file, "")) {
      int64_t before = 0;
      int64_t after = 0;
      for (const TextPart& part : record.parts)
        (part.scored || part.question || after > 0 ? after : before) += std::ssize(part.text);
      spans.contexts[0] = std::max(spans.contexts[0], before / kBytesPerToken + 1);
      spans.scored = std::max(spans.scored, after / kBytesPerToken + 1);
    }
    plan.missing.push_back(
        fmt::format("For memory and time, every sample is assumed to be as long as the longest: {} "
                    "+ {} tokens, at {} bytes each",
                    spans.contexts[0], spans.scored, kBytesPerToken));
  }
}

std::string WhyLeftOut(const WorkerStatus& status, Fit fit, const std::string& device) {
  const WorkerIdentity& worker = status.worker;
  if (status.draining) return "draining";
  if (LowerAscii(worker.device).find(LowerAscii(device)) == std::string::npos) {
    return "not the --device";
  }
  if (fit == Fit::kTooSmall) return "too little memory";
  if (fit == Fit::kUnknown) return "an unknown kind of device";
  const bool measured = worker.capacity.product_flops > 0 && worker.capacity.attention_flops > 0;
  return measured ? "" : "no measured speed";
}

}  // namespace

Plan PlanExperiment(const Experiment& experiment, const DownloadProgress& progress,
                    std::string_view sample_file) {
  Plan plan{.experiment = experiment, .warnings = WarningsOf(experiment)};
  try {
    plan.model = ReadModel(experiment.model, progress);
    plan.warnings.insert(plan.warnings.begin(), plan.model->warnings.begin(),
                         plan.model->warnings.end());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotHere && error.kind() != ErrorKind::kUnavailable) throw;
    plan.missing.push_back(fmt::format(
        "No bits, sizes, memory or time without the model's configuration: {}", error.what()));
    if (std::ranges::any_of(experiment.arms, IsTemplate)) {
      plan.missing.emplace_back(
          "An `each` arm is counted once, but will run once for each layer that has a cache");
    }
  }
  if (plan.model) {
    const ModelConfig& config = plan.model->config;
    plan.experiment = ResolveLayers(experiment, CachesOf(config));
    CheckFitsCaches(plan.experiment, CachesOf(config));
    CheckSpanPositions(plan.experiment, config);
    if (Calibrates(plan.experiment, config)) CheckCalibrationPositions(plan.experiment, config);
  }
  Prepared tokenized;
  if (experiment.has_answers()) {
    const ModelConfig* config = plan.model ? &plan.model->config : nullptr;
    tokenized = CheckSampleLimits(plan.experiment, sample_file, config, progress);
    std::ranges::move(tokenized.warnings, std::back_inserter(plan.warnings));
    EstimateLengths(sample_file, plan);
  }
  plan.jobs = PlanJobs(plan.experiment);
  plan.arms = PlanArms(plan.experiment, plan.model, tokenized.samples);
  if (plan.model) {
    plan.memory = MemoryNeeds(plan.experiment, *plan.model);
    plan.work = CountWork(plan.experiment, plan.jobs, plan.model->config).OnOneWorker();
  }
  return plan;
}

void PlanOnWorkers(const std::vector<WorkerStatus>& workers, const std::string& device,
                   Plan& plan) {
  const PlannedModel& model = plan.model.value();
  for (const WorkerStatus& status : workers) {
    if (!status.online) continue;
    WorkerPlan& worker = plan.workers.emplace_back(FitOn(status.worker, plan.experiment, model));
    worker.left_out = WhyLeftOut(status, worker.fit, device);
  }
  std::vector<WorkerPlan*> able;
  for (WorkerPlan& worker : plan.workers) {
    if (worker.left_out.empty()) able.push_back(&worker);
  }
  if (able.empty()) {
    plan.missing.emplace_back(plan.workers.empty()
                                  ? "No estimate of the time: no worker is connected"
                                  : "No estimate of the time: no connected worker can run it");
    return;
  }
  plan.seconds = ShareOut(CountWork(plan.experiment, plan.jobs, model.config), able);
}

}  // namespace kvlab
