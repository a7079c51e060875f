#include "engine/eval/span_runner.h"

#include "common/results/figures.h"
#include "engine/eval/dump_writer.h"
#include "engine/eval/scoring.h"
#include "engine/model/memory_plan.h"
#include "engine/probes/probes.h"

namespace kvlab {
namespace {

// Where each stage ends, as a fraction of the job.
constexpr double kReferenceEnd = 0.48;
constexpr double kArmEnd = 0.96;

std::span<const int32_t> TrueIds(const Span& span) {
  return std::span(span.tokens).subspan(span.context);
}

CacheOutcome ApplyArm(const ArmJob& job, JobScripts& scripts, AttentionLayer& layer) {
  const Arm arm = ArmAtLayer(job.arm, layer.index());
  const auto find = [&](Side side, bool high) {
    const CodecUse use = UseOf(arm, side, high, layer.index());
    FittedCodec fitted = FindFitted(use, layer.workspace().config(), layer.index(), job.tables);
    // A high copy is seen before its block is complete.
    const int64_t block = high ? 1 : arm.side(side).keep.block;
    if (use.codec.scripted()) fitted.script = scripts.Bind(layer, use, block, job.tables);
    return fitted;
  };
  return LayOut<ArmCache>(layer.workspace().job_arena(), layer.shape(), arm)
      .Apply(layer, {find(Side::kKeys, false), find(Side::kKeys, true)},
             {find(Side::kValues, false), find(Side::kValues, true)});
}

}  // namespace

SpanRunner::SpanRunner(Backend& backend, WeightSource& model, const RunnerOptions& options)
    : backend_(backend),
      model_(model),
      options_(options),
      stored_weight_bytes_(CheckTensors(model)) {}

int SpanRunner::SharedLayers() const {
  return options_.shortcuts ? CacheLayers(model_.config()).front() : 0;
}

LayerRun SpanRunner::Layers(const Workspace& workspace, int begin, int end,
                            JobMonitor& monitor) const {
  const PassShape& shape = workspace.shape();
  const double layers = workspace.config().layer_count();
  const bool scored_only = options_.shortcuts && end == workspace.config().layer_count();
  return {.begin = begin,
          .end = end,
          .wanted = scored_only ? shape.scored_queries() : TokenRange{0, shape.length},
          .on_progress = [&monitor, layers](double done) { monitor.Advance(done / layers); }};
}

SpanRunner::Reference SpanRunner::MakeReference(Workspace& workspace, const Span& span,
                                                JobMonitor& monitor,
                                                const CacheHook& on_cache) const {
  const PassShape& shape = workspace.shape();
  Reference reference{span, shape.tiles, {}, {backend_, shape.scored, shape.config.hidden}};
  const int shared = SharedLayers();
  if (shared > 0) {
    reference.prefix.emplace(backend_, shape.length, shape.config.hidden, shape.tiles.rows_place());
  }
  Embed(workspace, span.tokens);
  RunLayers(workspace, Layers(workspace, 0, shared, monitor));
  if (reference.prefix) reference.prefix->CopyFrom(workspace.residual());
  LayerRun rest = Layers(workspace, shared, workspace.config().layer_count(), monitor);
  rest.on_cache = on_cache;
  RunLayers(workspace, rest);
  FinishPass(workspace, reference.hidden.view());
  return reference;
}

void SpanRunner::EnsureReference(Workspace& workspace, const Span& span, JobMonitor& monitor) {
  if (reference_) return;
  monitor.BeginStage("reference", kReferenceEnd);
  reference_ = MakeReference(workspace, span, monitor, {});
  monitor.EndReference();
}

void SpanRunner::RequireHostMemory(const PassShape& shape) const {
  const int64_t needed = PinnedHostBytes(shape);
  if (needed == 0) return;
  // A saved prefix is one of the two streams.
  const int64_t held = reference_ && reference_->prefix ? needed / 2 : 0;
  if (const int64_t free = options_.free_host_bytes() + held; needed > free) {
    Fail(ErrorKind::kOutOfMemory,
         "a span of {} tokens is too long for the device alone, and needs {} bytes of host memory "
         "too; {} are free",
         shape.length, needed, free);
  }
}

void SpanRunner::WithWorkspace(const Span& span, const JobMonitor& monitor,
                               const JobBytes& job_bytes,
                               const std::function<void(Workspace&)>& job,
                               const decltype(PassShape::coded_together)& coded_together) {
  if (reference_ && reference_->span != span) {
    reference_.reset();
    backend_.meter().ResetPeak();
  }
  const BackendTraits traits = backend_.traits();
  PassShape shape{model_.config(), traits, stored_weight_bytes_, span.length(), span.scored(), {},
                  job_bytes};
  if (options_.shortcuts) shape.coded_together = coded_together;
  const TilePlan largest = options_.tiles.value_or(TilePlan{traits.token_tile, traits.vocab_tile});
  int64_t budget = backend_.FreeBytes() + backend_.meter().held();
  if (options_.memory_limit > 0) budget = std::min(budget, options_.memory_limit);

  // Not the held reference's plan, which would make a job's rounding depend on the jobs before it.
  const std::vector<TilePlan> plans = PlansWithin(shape, largest, budget);
  for (const TilePlan& tiles : plans) {
    shape.tiles = tiles;
    if (reference_ && reference_->tiles != tiles) reference_.reset();
    RequireHostMemory(shape);
    try {
      Workspace workspace(backend_, model_, shape, SizeArenas(shape), [&] { monitor.KeepAlive(); });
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

Fits SpanRunner::Fit(const PrepareJob& job, const std::vector<int32_t>& tokens,
                     const ProgressSink& sink) {
  JobMonitor monitor(backend_, sink);
  monitor.BeginStage("calibration", 1);
  const std::vector<int> layers = CacheLayers(model_.config());
  if (!Calibrates(job.experiment, model_.config())) {
    Fitter fitter(model_, job, options_.python, monitor);
    for (const int layer : layers) fitter.FitLayer(layer, nullptr);
    return fitter.Finish();
  }
  Fits fits;
  const auto bytes = [&](const AttentionShape& shape, int layer) {
    return FitterBytes(shape, job.experiment, layer);
  };
  WithWorkspace({.tokens = tokens, .context = std::ssize(tokens) - 1}, monitor, bytes,
                [&](Workspace& workspace) {
                  Fitter fitter(model_, job, options_.python, monitor);
                  Visit(workspace, tokens, layers.back(), monitor,
                        [&](AttentionLayer& layer) { fitter.FitLayer(layer.index(), &layer); });
                  fits = fitter.Finish();
                });
  return fits;
}

void SpanRunner::Visit(Workspace& workspace, const std::vector<int32_t>& tokens, int last_layer,
                       JobMonitor& monitor, const CacheHook& on_cache) const {
  LayerRun run = Layers(workspace, 0, last_layer + 1, monitor);
  run.wanted = {};
  run.on_cache = on_cache;
  Embed(workspace, tokens);
  RunLayers(workspace, run);
}

DumpResult SpanRunner::RunDump(const DumpJob& job, DumpSink& files, const ProgressSink& sink) {
  JobMonitor monitor(backend_, sink);
  JobScripts scripts(job.pass.scripts, options_.python, [&] { monitor.KeepAlive(); });
  const auto bytes = [&](const AttentionShape& shape, int layer) {
    return std::max(BytesOf<DumpRoom>(shape), ArmCacheBytes(shape, job.pass.arm, layer));
  };
  DumpResult result;
  WithWorkspace(job.pass.span, monitor, bytes, [&](Workspace& workspace) {
    monitor.BeginStage("dump", 1);
    DumpWriter writer(job, workspace.shape(), files);
    Visit(workspace, job.pass.span.tokens, std::ranges::max(job.layers), monitor,
          [&](AttentionLayer& layer) {
            const bool dumped = std::ranges::count(job.layers, layer.index()) > 0;
            if (dumped) writer.WriteExact(layer);
            ApplyArm(job.pass, scripts, layer);
            if (dumped && job.decoded) writer.WriteDecoded(layer);
          });
    result.bytes = writer.bytes();
  });
  return result;
}

ProbeResult SpanRunner::RunProbes(const ProbeJob& job, const ProgressSink& sink) {
  reference_.reset();
  JobMonitor monitor(backend_, sink);
  const auto bytes = [&](const AttentionShape& shape, int /*layer*/) {
    int64_t most = 0;
    for (const Probe& probe : job.probes) most = std::max(most, ProbeBytes(shape, probe));
    return most;
  };
  ProbeResult result;
  WithWorkspace(job.span, monitor, bytes, [&](Workspace& workspace) {
    result = {};
    monitor.BeginStage("probes", 1);
    reference_ = MakeReference(workspace, job.span, monitor, [&](AttentionLayer& layer) {
      for (const Probe& probe : job.probes) {
        std::ranges::move(RunProbe(layer, probe, job.tables), std::back_inserter(result.figures));
        monitor.KeepAlive();
      }
    });
    result.usage = monitor.Finish(workspace.shape().tiles.Describe());
  });
  return result;
}

ArmResult SpanRunner::RunArm(const ArmJob& job, const ProgressSink& sink) {
  JobMonitor monitor(backend_, sink);
  JobScripts scripts(job.scripts, options_.python, [&] { monitor.KeepAlive(); });
  ArmResult result;
  const auto bytes = [&](const AttentionShape& shape, int layer) {
    return ArmCacheBytes(shape, job.arm, layer);
  };
  const auto run_arm = [&](Workspace& workspace) {
    EnsureReference(workspace, job.span, monitor);
    const PassShape& shape = workspace.shape();
    const OwnedMatrix hidden(backend_, shape.scored, shape.config.hidden);
    result = {};
    monitor.BeginStage("arm", kArmEnd);
    if (reference_->prefix) {
      workspace.BeginPass(job.span.tokens);
      workspace.residual().CopyFrom(*reference_->prefix);
    } else {
      Embed(workspace, job.span.tokens);
    }
    LayerRun run = Layers(workspace, SharedLayers(), workspace.config().layer_count(), monitor);
    double values = 0;
    SquaredError key_error;
    SquaredError value_error;
    run.on_cache = [&](AttentionLayer& layer) {
      const CacheOutcome outcome = ApplyArm(job, scripts, layer);
      if (options_.on_outcome) options_.on_outcome(outcome);
      result.clamped |= outcome.keys.clamped || outcome.values.clamped;
      key_error += outcome.keys.error;
      value_error += outcome.values.error;
      if (layer.stretch().queries.begin > 0) return;  // The layer has more stretches.
      result.layers.push_back({layer.index(), std::exchange(key_error, {}).Relative(),
                               std::exchange(value_error, {}).Relative()});
      // A running mean stays exact while the layers agree, as a budget of bits needs.
      const CacheShape cache = CacheOf(shape.config, layer.index());
      const double own = cache.values(Side::kKeys) * cache.Held(shape.length);
      const double layers = (values += own) / own;
      result.key_bits += (outcome.keys.bits - result.key_bits) / layers;
      result.value_bits += (outcome.values.bits - result.value_bits) / layers;
    };
    RunLayers(workspace, run);
    FinishPass(workspace, hidden.view());

    monitor.BeginStage("scoring", 1);
    result.tokens = ScorePasses(workspace, reference_->hidden.view(), hidden.view(),
                                TrueIds(job.span), monitor);
    result.script_looks_ahead = scripts.looks_ahead();
    result.usage = monitor.Finish(shape.tiles.Describe());
  };
  WithWorkspace(job.span, monitor, bytes, run_arm,
                [&](int layer) { return CodedTogether(job.arm, layer); });
  return result;
}

NoiseResult SpanRunner::MeasureNoise(const Span& span, Backend* precise, const ProgressSink& sink) {
  JobMonitor monitor(backend_, sink);
  WithWorkspace(span, monitor, {},
                [&](Workspace& workspace) { EnsureReference(workspace, span, monitor); });
  const std::vector<float> hidden = DownloadFloats(backend_, reference_->hidden.view());
  RunnerOptions retiled = options_;
  retiled.tiles = reference_->tiles;
  // Not a divisor of the first size, so that few tiles share an edge.
  retiled.tiles->tokens = retiled.tiles->tokens * 3 / 10 + 1;
  // The other runners may need all of the device.
  reference_.reset();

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
  WithWorkspace(span, monitor, {}, [&](Workspace& workspace) {
    EnsureReference(workspace, span, monitor);
    const Matrix& own = reference_->hidden.view();
    const OwnedMatrix hidden(backend_, own.rows, own.cols);
    UploadFloats(backend_, other, hidden.view());
    monitor.BeginStage("scoring", 1);
    kl = Summarize(ScorePasses(workspace, own, hidden.view(), TrueIds(span), monitor)).mean_kl;
  });
  return kl;
}

}  // namespace kvlab
