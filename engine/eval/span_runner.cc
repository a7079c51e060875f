#include "engine/eval/span_runner.h"

#include "common/experiment/layers.h"
#include "common/results/figures.h"
#include "engine/eval/arm_tally.h"
#include "engine/eval/dump_writer.h"
#include "engine/eval/scoring.h"
#include "engine/fit/arm_format.h"
#include "engine/model/memory_plan.h"
#include "engine/probes/probes.h"
#include "engine/probes/survey.h"

namespace kvlab {
namespace {

// The fractions of a job's progress at which the reference pass and the arm's pass end.
constexpr double kReferenceEnd = 0.48;
constexpr double kArmEnd = 0.96;

}  // namespace

SpanRunner::SpanRunner(Backend& backend, WeightSource& model, const RunnerOptions& options)
    : backend_(backend), model_(model), options_(options), weights_(CheckTensors(model)) {}

int SpanRunner::SharedLayers() const {
  return options_.shortcuts ? CacheLayers(model_.config()).front() : 0;
}

LayerRun SpanRunner::Layers(const Workspace& workspace, int begin, int end,
                            JobMonitor& monitor) const {
  const double layers = workspace.config().layer_count();
  const bool scored_only = options_.shortcuts && end == workspace.config().layer_count();
  return {.begin = begin,
          .end = end,
          .wanted = scored_only ? Wanted::kAfterContext : Wanted::kAll,
          .on_progress = [&monitor, layers](double done) { monitor.Advance(done / layers); }};
}

SpanRunner::Reference SpanRunner::MakeReference(Workspace& workspace, const PassInput& input,
                                                JobMonitor& monitor,
                                                const CacheHook& on_cache) const {
  const PassShape& shape = workspace.shape();
  Reference reference{input.samples,
                      shape.tiles,
                      {},
                      {backend_, shape.scored_tokens(), shape.config.hidden},
                      SharedLayers()};
  const int shared = SharedLayers();
  if (shared > 0) {
    reference.prefix.emplace(backend_, shape.tokens(), shape.config.hidden,
                             shape.tiles.rows_place());
  }
  workspace.BeginPass(input.tokens, /*evicts=*/false);
  Embed(workspace);
  RunLayers(workspace, Layers(workspace, 0, shared, monitor));
  if (reference.prefix) reference.prefix->CopyFrom(workspace.residual(), {0, shape.tokens()}, 0);
  LayerRun rest = Layers(workspace, shared, workspace.config().layer_count(), monitor);
  rest.on_cache = on_cache;
  RunLayers(workspace, rest);
  FinishPass(workspace, 0, static_cast<int>(input.samples.size()), reference.hidden.view());
  return reference;
}

void SpanRunner::EnsureReference(Workspace& workspace, const PassInput& input,
                                 JobMonitor& monitor) {
  if (reference_) return;
  monitor.BeginStage("reference", kReferenceEnd);
  reference_ = MakeReference(workspace, input, monitor, {});
  monitor.EndReference();
}

int64_t SpanRunner::Budget() const {
  const int64_t budget = backend_.FreeBytes() + backend_.meter().held();
  return options_.memory_limit > 0 ? std::min(budget, options_.memory_limit) : budget;
}

bool SpanRunner::HasRoomForPrefix(const PassShape& shape) const {
  const int64_t bytes = shape.tokens() * shape.config.hidden * SizeOf(shape.type());
  return !shape.tiles.spill && DeviceBytes(shape) + 2 * bytes <= Budget();
}

void SpanRunner::RequireHostMemory(const PassShape& shape) const {
  const int64_t needed = PinnedHostBytes(shape);
  if (needed == 0) return;
  // If layers come before the first KV cache, `needed` includes room for their saved output. If a
  // saved reference already holds that memory, count it as available.
  const int64_t held = reference_ && reference_->prefix
                           ? shape.tokens() * shape.config.hidden * SizeOf(shape.type())
                           : 0;
  if (const int64_t free = options_.free_host_bytes() + held; needed > free) {
    Fail(ErrorKind::kOutOfMemory,
         "a span of {} tokens is too long for the device alone, and needs {} bytes of host memory "
         "too; {} are free",
         shape.length, needed, free);
  }
}

void SpanRunner::WithWorkspace(const PassInput& input, const JobMonitor& monitor,
                               const JobBytes& job_bytes,
                               const std::function<void(Workspace&)>& job,
                               const decltype(PassShape::coded_together)& coded_together) {
  if (!reference_ || reference_->samples != input.samples) {
    reference_.reset();
    backend_.meter().ResetPeak();
  }
  const Sequence longest = std::ranges::max(input.sequences, {}, &Sequence::length);
  const BackendTraits traits = backend_.traits();
  PassShape shape{model_.config(),
                  traits,
                  weights_.widest(traits.type),
                  longest.length,
                  longest.length - longest.context,
                  {},
                  job_bytes,
                  {},
                  input.sequences};
  if (options_.shortcuts) shape.coded_together = coded_together;
  const TilePlan largest = options_.tiles.value_or(LargestTiles(shape.config, traits));
  const int64_t budget = Budget();

  // Choose the tile sizes (how many tokens run at a time) afresh. Taking those of a saved reference
  // would make this job's rounding depend on which jobs ran before it.
  std::vector<TilePlan> plans = PlansWithin(shape, largest, budget);
  shape.tiles = plans.front();
  const int64_t weight_bytes = weights_.Bytes(model_.format(), traits.type);
  // If all the weights fit on the GPU too, the best plan is tried twice: first keeping them there,
  // and then uploading each layer's weights when it runs.
  const bool weights_fit = traits.discrete && BytesWithWeights(shape, weight_bytes) <= budget;
  if (weights_fit) plans.insert(plans.begin(), shape.tiles);
  for (const TilePlan& tiles : plans) {
    shape.tiles = tiles;
    const bool first = &tiles == &plans.front();
    if (!first || !weights_fit) resident_.reset();
    if (reference_ && reference_->tiles != tiles) reference_.reset();
    if (reference_ && SharedLayers() == 0 && (!first || !HasRoomForPrefix(shape)))
      reference_->prefix.reset();
    RequireHostMemory(shape);
    try {
      if (first && weights_fit && !resident_) resident_.emplace(backend_, weight_bytes);
      Workspace workspace(backend_, model_, resident_ ? &*resident_ : nullptr, shape,
                          SizeArenas(shape), [&] { monitor.KeepAlive(); });
      return job(workspace);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kOutOfMemory) throw;
      if (&tiles == &plans.back()) {
        const int64_t host = PinnedHostBytes(shape);
        Fail(ErrorKind::kOutOfMemory, "a span of {} tokens needs {} bytes of device memory{}: {}",
             shape.length, DeviceBytes(shape),
             host > 0 ? fmt::format(" and {} of host memory", host) : "", error.what());
      }
    }
  }
}

void SpanRunner::GatherMoments(const Experiment& experiment, const std::vector<Span>& passages,
                               const ProgressSink& sink) {
  if (passages.empty()) return;
  if (std::exchange(moment_passages_, passages) != passages) moments_.clear();
  const ModelConfig& config = model_.config();
  const std::vector<int> layers = CacheLayers(config);
  std::set<MomentsKind> kinds = MomentsNeeded(experiment, config);
  std::erase_if(kinds, [&](const MomentsKind& kind) {
    return moments_.contains({kind, layers.front(), Side::kKeys});
  });
  if (kinds.empty()) return;
  JobMonitor monitor(backend_, sink);
  monitor.BeginStage("calibration", 1);
  const PassInput input(passages, /*evicts=*/false);
  WithWorkspace(input, monitor, {}, [&](Workspace& workspace) {
    Moments found;
    MomentsGatherer gatherer(kinds, std::ssize(input.tokens), found);
    const bool shares = std::ranges::any_of(config.layers, &LayerSpec::reuses_kv);
    LayerRun run = Layers(workspace, 0, shares ? config.layer_count() : layers.back() + 1, monitor);
    run.wanted = shares ? Wanted::kAll : Wanted::kNone;
    run.on_cache = run.on_shared = [&](const LayerView& layer) { gatherer.Add(layer); };
    workspace.BeginPass(input.tokens, /*evicts=*/false);
    Embed(workspace);
    RunLayers(workspace, run);
    gatherer.Finish();
    moments_.merge(found);
  });
}

Fits SpanRunner::Fit(const PrepareJob& job, const std::vector<int32_t>& tokens,
                     const ProgressSink& sink, int64_t longest) {
  JobMonitor monitor(backend_, sink);
  monitor.BeginStage("calibration", 1);
  const std::vector<int> layers = CacheLayers(model_.config());
  if (!Calibrates(job.experiment, model_.config())) {
    Fitter fitter(model_, job, moments_, longest, options_.python, monitor);
    for (const int layer : layers) fitter.FitLayer(layer, nullptr);
    return fitter.Finish();
  }
  Fits fits;
  const auto bytes = [&](const AttentionShape& shape, int layer) {
    return FitterBytes(shape, job.experiment, layer);
  };
  const PassInput input(Span{.tokens = tokens, .context = std::ssize(tokens) - 1});
  WithWorkspace(input, monitor, bytes, [&](Workspace& workspace) {
    Fitter fitter(model_, job, moments_, longest, options_.python, monitor);
    LayerRun run = Layers(workspace, 0, layers.back() + 1, monitor);
    run.on_cache = [&](const LayerView& layer) { fitter.FitLayer(layer.index(), &layer); };
    Visit(workspace, input, run);
    fits = fitter.Finish();
  });
  return fits;
}

void SpanRunner::Visit(Workspace& workspace, const PassInput& input, LayerRun run) {
  run.wanted = Wanted::kNone;
  workspace.BeginPass(input.tokens, /*evicts=*/true);
  Embed(workspace);
  RunLayers(workspace, run);
}

DumpResult SpanRunner::RunDump(const DumpJob& job, DumpSink& files, const ProgressSink& sink) {
  JobMonitor monitor(backend_, sink);
  JobScripts scripts(job.pass.scripts, options_.python, [&] { monitor.KeepAlive(); });
  const auto bytes = [&](const AttentionShape& shape, int layer) {
    return std::max(BytesOf<DumpRoom>(shape), ArmCacheBytes(shape, job.pass.arm, layer));
  };
  DumpResult result;
  const PassInput input(job.pass.span, Evicts(job.pass.arm));
  WithWorkspace(input, monitor, bytes, [&](Workspace& workspace) {
    monitor.BeginStage("dump", 1);
    DumpWriter writer(job, workspace.shape(), files);
    const auto dumped = [&](const LayerView& layer) {
      return std::ranges::count(job.layers, layer.index()) > 0;
    };
    LayerRun run = Layers(workspace, 0, std::ranges::max(job.layers) + 1, monitor);
    run.on_cache = [&](const LayerView& layer) {
      if (dumped(layer)) writer.WriteExact(layer);
    };
    run.format = [&](const LayerView& layer) {
      return FormatOf(job.pass.arm, job.pass.tables, scripts, layer);
    };
    run.on_compressed = [&](const LayerView& layer) {
      if (dumped(layer) && job.decoded) writer.WriteDecoded(layer);
    };
    Visit(workspace, input, run);
    result.bytes = writer.bytes();
  });
  return result;
}

ProbeResult SpanRunner::RunProbes(const ProbeJob& job, const ProgressSink& sink) {
  reference_.reset();
  JobMonitor monitor(backend_, sink);
  JobScripts scripts(job.scripts, options_.python, [&] { monitor.KeepAlive(); });
  const auto bytes = [&](const AttentionShape& shape, int /*layer*/) {
    int64_t most = SurveyBytes(shape, job.arms);
    for (const Probe& probe : job.probes) most = std::max(most, ProbeBytes(shape, probe));
    return most;
  };
  ProbeResult result;
  const PassInput input(job.span);
  WithWorkspace(input, monitor, bytes, [&](Workspace& workspace) {
    result = {};
    monitor.BeginStage("probes", 1);
    reference_ = MakeReference(workspace, input, monitor, [&](const LayerView& layer) {
      for (const Probe& probe : job.probes) {
        std::ranges::move(RunProbe(layer, probe, job.tables), std::back_inserter(result.figures));
        monitor.KeepAlive();
      }
      std::ranges::move(SurveyLayer(layer, job, scripts), std::back_inserter(result.figures));
    });
    result.usage = monitor.Finish(workspace.shape().tiles.Describe());
  });
  return result;
}

int SpanRunner::FirstLayerToRun(const Workspace& workspace, const ArmBatch& job) const {
  const PassShape& shape = workspace.shape();
  const Arm& arm = job.arms.front();
  // An arm that evicts batches its tokens differently from the reference, which changes the
  // rounding. So it cannot reuse the reference's output of any layer that has a cache.
  if (!options_.shortcuts || Evicts(arm)) return SharedLayers();
  const std::vector<int> layers = CacheLayers(shape.config);
  const auto first = std::ranges::find_if(layers, [&](int layer) {
    return shape.config.attention(layer).shares_kv ||
           QuantizerAt(arm, Side::kKeys, layer) != Quantizer{} ||
           QuantizerAt(arm, Side::kValues, layer) != Quantizer{};
  });
  const bool has_room = SharedLayers() > 0 || HasRoomForPrefix(shape);
  return first != layers.end() && has_room ? *first : SharedLayers();
}

void SpanRunner::ResumeAt(Workspace& workspace, const PassInput& input, int layer,
                          JobMonitor& monitor) {
  const PassShape& shape = workspace.shape();
  std::optional<TokenRows>& prefix = reference_->prefix;
  const int saved = prefix && reference_->prefix_end <= layer ? reference_->prefix_end : 0;
  workspace.BeginPass(input.tokens, /*evicts=*/false);
  if (saved > 0) {
    workspace.residual().CopyFrom(*prefix, {0, shape.tokens()}, 0);
  } else {
    Embed(workspace);
  }
  if (saved == layer) return;
  RunLayers(workspace, Layers(workspace, saved, layer, monitor));
  if (!prefix) prefix.emplace(backend_, shape.tokens(), shape.config.hidden, Place::kDevice);
  prefix->CopyFrom(workspace.residual(), {0, shape.tokens()}, 0);
  reference_->prefix_end = layer;
}

std::vector<ArmResult> SpanRunner::Evaluate(Workspace& workspace, const PassInput& input,
                                            const ArmBatch& job, JobScripts& scripts,
                                            JobMonitor& monitor) {
  const PassShape& shape = workspace.shape();
  const OwnedMatrix hidden(backend_, shape.scored_tokens(), shape.config.hidden);
  monitor.BeginStage("arm", kArmEnd);
  const int start = FirstLayerToRun(workspace, job);
  ResumeAt(workspace, input, start, monitor);
  workspace.BeginPass(input.tokens, /*evicts=*/true);
  TokenRows& residual = workspace.residual();
  for (const Sequence& sequence : input.sequences) {
    if (sequence.branch) residual.CopyFrom(residual, sequence.own(), sequence.row);
  }
  std::vector<ArmTally> tallies;
  tallies.reserve(input.sequences.size());
  for (const Sequence& sequence : input.sequences) {
    ArmTally& tally = tallies.emplace_back(sequence.length);
    for (const CacheShape& cache : CachesOf(shape.config)) {
      if (cache.layer < start)
        tally.AddExact(cache, {sequence.context, sequence.length, cache.window});
    }
  }
  LayerRun run = Layers(workspace, start, shape.config.layer_count(), monitor);
  run.format = [&](const LayerView& layer) {
    return FormatOf(*input.arms[layer.sequence.index], job.tables, scripts, layer);
  };
  run.on_compressed = [&](const LayerView& layer) {
    if (options_.on_outcome) options_.on_outcome(layer.cache);
    tallies[layer.sequence.index].Add(layer.cache);
  };
  RunLayers(workspace, run);

  std::vector<ArmResult> results;
  while (results.size() < tallies.size()) {
    const auto first = static_cast<int>(results.size());
    const auto samples = static_cast<int>(input.samples.size());
    FinishPass(workspace, first, samples, hidden.view());
    monitor.BeginStage(
        "scoring",
        std::lerp(kArmEnd, 1.0, (first + samples) / static_cast<double>(tallies.size())));
    for (TokenFigures& figures :
         ScorePasses(workspace, reference_->hidden.view(), hidden.view(), input, monitor)) {
      const size_t place = results.size();
      ArmResult& result = results.emplace_back(tallies[place].Result());
      result.tokens = std::move(figures);
      result.script_looks_ahead = scripts.looks_ahead();
    }
  }
  return results;
}

BatchResult SpanRunner::RunArms(const ArmBatch& batch, const ProgressSink& sink) {
  const PassInput input(batch, model_.config());
  JobMonitor monitor(backend_, sink);
  JobScripts scripts(batch.scripts, options_.python, [&] { monitor.KeepAlive(); });
  const auto bytes = [&](const AttentionShape& shape, int layer) {
    int64_t most = 0;
    for (const Arm& arm : batch.arms) most = std::max(most, ArmCacheBytes(shape, arm, layer));
    return most;
  };
  std::vector<ArmResult> results;
  Usage usage;
  const auto run_arms = [&](Workspace& workspace) {
    EnsureReference(workspace, input, monitor);
    results = Evaluate(workspace, input, batch, scripts, monitor);
    usage = monitor.Finish(workspace.shape().tiles.Describe());
  };
  WithWorkspace(input, monitor, bytes, run_arms,
                [&](int layer) { return CodedTogether(batch.arms[0], layer); });

  // Divide the pass's time equally among the results. Only the first gets the reference's time.
  usage.seconds /= static_cast<double>(results.size());
  BatchResult wanted;
  for (size_t i = batch.first; i < results.size(); ++i, usage.reference_seconds = 0)
    wanted.results.emplace_back(std::move(results[i])).usage = usage;
  return wanted;
}

NoiseResult SpanRunner::MeasureNoise(const Span& span, Backend* precise, const ProgressSink& sink) {
  JobMonitor monitor(backend_, sink);
  const PassInput input(span);
  WithWorkspace(input, monitor, {},
                [&](Workspace& workspace) { EnsureReference(workspace, input, monitor); });
  const std::vector<float> hidden = DownloadFloats(backend_, reference_->hidden.view());
  RunnerOptions retiled = options_;
  retiled.tiles = reference_->tiles;
  // Run about 0.3 times as many tokens at a time, so that the two runs share few batch boundaries.
  retiled.tiles->tokens = retiled.tiles->tokens * 3 / 10 + 1;
  // The runners made below may need all the device's memory.
  reference_.reset();
  resident_.reset();

  NoiseResult noise{.tile_kl = SpanRunner(backend_, model_, retiled).KlTo(hidden, span, sink)};
  if (precise != nullptr) {
    noise.precision_kl = SpanRunner(*precise, model_, options_).KlTo(hidden, span, sink);
  }
  return noise;
}

double SpanRunner::KlTo(const std::vector<float>& other, const Span& span,
                        const ProgressSink& sink) {
  JobMonitor monitor(backend_, sink);
  double kl = 0;
  const PassInput input(span);
  WithWorkspace(input, monitor, {}, [&](Workspace& workspace) {
    EnsureReference(workspace, input, monitor);
    const Matrix& own = reference_->hidden.view();
    const OwnedMatrix hidden(backend_, own.rows, own.cols);
    UploadFloats(backend_, other, hidden.view());
    monitor.BeginStage("scoring", 1);
    kl = Summarize(ScorePasses(workspace, own, hidden.view(), input, monitor).front()).mean_kl;
  });
  return kl;
}

}  // namespace kvlab
