#include "standalone/benchmark.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "common/figures.h"
#include "standalone/random_model.h"
#include "worker/eval/capacity.h"
#include "worker/eval/span_runner.h"
#include "worker/model/work.h"

namespace kvlab {
namespace {

Span RandomSpan(const BenchmarkSize& size, int64_t vocab) {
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

}  // namespace

void RunBenchmark(Backend& backend, const BenchmarkSize& size) {
  RandomModel model(Qwen35Shape(size.scale));
  const Span span = RandomSpan(size, model.config().vocab);
  // The model's largest product.
  const double product_rate =
      ProductRate(backend, std::min(span.length(), backend.traits().token_tile),
                  model.config().hidden, 2 * int64_t{model.config().intermediate}, {.seconds = 1});
  const double flops = ArmFlops(model.config(), size.context, size.scored);

  SpanRunner runner(backend, model, {.memory_limit = size.memory_limit});
  fmt::print(
      "arm\tseconds\treference_seconds\ttflops\tcublas_tflops\tshare_of_cublas\t"
      "peak_device_bytes\tpeak_host_bytes\tmean_kl\ttiles\tdevice\n");
  for (const Arm& arm : TimedArms()) {
    const ArmResult result = runner.RunArm({span, arm}, [](const Progress&) {});
    const Usage& usage = result.usage;
    const double rate = flops / usage.seconds;
    fmt::print("{}\t{:.3f}\t{:.3f}\t{:.4g}\t{:.4g}\t{:.3f}\t{}\t{}\t{:.4g}\t{}\t{}\n", arm.name,
               usage.seconds, usage.reference_seconds, rate / 1e12, product_rate / 1e12,
               rate / product_rate, usage.peak_device_bytes, usage.peak_host_bytes,
               Summarize(result.tokens).mean_kl, usage.tile_plan, backend.Name());
    std::fflush(stdout);
  }
}

}  // namespace kvlab
