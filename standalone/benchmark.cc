#include "standalone/benchmark.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "common/results/figures.h"
#include "engine/backend/cuda/cards.h"
#include "engine/backend/profiler.h"
#include "engine/eval/capacity.h"
#include "engine/eval/span_runner.h"
#include "engine/model/work.h"
#include "standalone/random_model.h"

namespace kvlab {
namespace {

Span RandomSpan(const BenchmarkOptions& size, int64_t vocab) {
  std::mt19937 random(1);
  Span span{.tokens = std::vector<int32_t>(size.context + size.scored), .context = size.context};
  std::ranges::generate(span.tokens, [&] { return static_cast<int32_t>(random() % vocab); });
  return span;
}

std::vector<Arm> TimedArms() {
  const auto rotated = [](int bits) {
    return Quantizer{{.grid = "signed", .bits = bits, .group = 128, .basis = Basis::kHadamard}};
  };
  const Quantizer plain4{{.grid = "signed", .bits = 4}};
  return {{"plain4", plain4, plain4}, {"v2", rotated(4), rotated(2)}};
}

ArmResult Run(SpanRunner& runner, const Span& span, const Arm& arm) {
  return runner.RunArm({span, arm}, [](const Progress&) {});
}

void PrintProfile(std::unique_ptr<Backend> device, RandomModel& model, const Span& span,
                  const RunnerOptions& options) {
  Profile profile;
  const std::unique_ptr<Backend> backend = WithProfile(std::move(device), profile);
  SpanRunner runner(*backend, model, options);
  Run(runner, span, TimedArms().front());
  profile.Clear();
  const Usage usage = Run(runner, span, TimedArms().back()).usage;
  fmt::print("{}", profile.Table(Profile::Seconds(usage.seconds)));
}

}  // namespace

void RunBenchmark(int card, const CudaChoice& choice, const BenchmarkOptions& size) {
  // Making the model takes seconds, so it comes before CUDA starts and stays out of GPU profiles.
  RandomModel model(Qwen35Shape(size.scale));
  const Span span = RandomSpan(size, model.config().vocab);
  const RunnerOptions options{.memory_limit = size.memory_limit};
  const int64_t free_at_start = CudaFreeBytes(card);
  Device device = OpenCudaDevice(card, choice);
  if (size.profile) return PrintProfile(std::move(device.backend), model, span, options);

  Backend& backend = *device.backend;
  // Measures cuBLAS's speed on the model's largest matrix product, as a yardstick for the arms.
  const double product_rate = ProductRate(
      backend, std::min(span.length(), backend.traits().token_tile), model.config().hidden,
      2 * int64_t{model.config().layers[0].feed_forward.width}, {.seconds = 1});
  const double flops = ArmFlops(model.config(), size.context, size.scored);

  SpanRunner runner(backend, model, options);
  fmt::print(
      "arm\tseconds\treference_seconds\ttflops\tcublas_tflops\tshare_of_cublas\t"
      "peak_device_bytes\tpeak_host_bytes\tmean_kl\ttiles\tdevice\tlibrary_bytes\tref_ppl\n");
  for (const Arm& arm : TimedArms()) {
    const ArmResult result = Run(runner, span, arm);
    const Usage& usage = result.usage;
    const SpanFigures figures = Summarize(result.tokens);
    const double rate = flops / usage.seconds;
    // The GPU memory that is used outside kvlab's own buffers, by cuBLAS, cuDNN and loaded kernels.
    const int64_t library_bytes = free_at_start - CudaFreeBytes(card) - backend.meter().held();
    fmt::print("{}\t{:.3f}\t{:.3f}\t{:.4g}\t{:.4g}\t{:.3f}\t{}\t{}\t{:.4g}\t{}\t{}\t{}\t{:.7g}\n",
               arm.name, usage.seconds, usage.reference_seconds, rate / 1e12, product_rate / 1e12,
               rate / product_rate, usage.peak_device_bytes, usage.peak_host_bytes, figures.mean_kl,
               usage.tile_plan, backend.Name(), library_bytes, figures.ref_ppl);
    std::fflush(stdout);
  }
}

}  // namespace kvlab
