#include "standalone/benchmark.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "common/figures.h"
#include "standalone/random_model.h"
#include "worker/backend/owned_matrix.h"
#include "worker/eval/span_runner.h"
#include "worker/model/work.h"

namespace kvlab {
namespace {

// A card draws more power on random numbers than on zeros, and slows down for it.
OwnedMatrix RandomMatrix(Backend& backend, int64_t rows, int64_t cols) {
  std::mt19937 random(rows);
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * cols);
  std::ranges::generate(values, [&] { return normal(random); });
  OwnedMatrix matrix(backend, rows, cols);
  UploadFloats(backend, values, matrix.view());
  return matrix;
}

// FLOP/s of the model's largest product, kept up for at least a second.
double ProductRate(Backend& backend, const ModelConfig& config, int64_t tokens) {
  const int64_t outputs = 2 * int64_t{config.intermediate};
  const OwnedMatrix x = RandomMatrix(backend, tokens, config.hidden);
  const OwnedMatrix w = RandomMatrix(backend, outputs, config.hidden);
  const OwnedMatrix out(backend, tokens, outputs);
  for (int64_t repeats = 1;; repeats *= 2) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < repeats; ++i) backend.MatMul(x.view(), w.view(), false, out.view());
    DownloadFloats(backend, out.view().Rows(0, 1));
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (took.count() >= 1) {
      return 2.0 * static_cast<double>(repeats * tokens * outputs * config.hidden) / took.count();
    }
  }
}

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
  const double product_rate =
      ProductRate(backend, model.config(), std::min(span.length(), backend.traits().token_tile));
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
