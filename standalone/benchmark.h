#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>

#include "engine/eval/device.h"
#include "standalone/random_jobs.h"
#include "standalone/random_model.h"

namespace kvlab {

struct BenchmarkOptions {
  void Declare(CLI::App& app) {
    // If a flag other than --jobs is repeated, its last value counts. This lets the flags in
    // KVLAB_KIT_SIZE override those that the script kit/run passes.
    app.option_defaults()->take_last();
    const auto one_of = [](const auto& names) {
      const std::vector<std::string> allowed(names.begin(), names.end());
      return CLI::IsMember(allowed);
    };
    app.add_option("--model", model, "The published model whose shape it has")
        ->check(one_of(kPublishedShapes))
        ->capture_default_str();
    app.add_option("--scale", scale, "Divide its widths by this")
        ->check(CLI::IsMember({1, 2, 4, 8, 16}));
    app.add_option("--layers", layers, "Give it only this many layers")->check(CLI::Range(4, 100));
    app.add_option("--weights", weights)
        ->check(CLI::IsMember({"nf4", "native"}))
        ->capture_default_str();
    app.add_option("--context", context)->check(CLI::Range(1, 1 << 22))->capture_default_str();
    app.add_option("--scored", scored)->check(CLI::Range(1, 1 << 18))->capture_default_str();
    app.add_option("--jobs", jobs)
        ->take_all()
        ->delimiter(',')
        ->check(one_of(kRandomJobs))
        ->capture_default_str();
  }

  RandomModel MakeModel() const {
    return {PublishedShape(model, scale, layers),
            weights == "nf4" ? Weights::kNf4 : Weights::kNative};
  }

  std::string model = kPublishedShapes[0];
  int scale = 1;
  int layers = 0;
  std::string weights = "nf4";
  int64_t context = 65536;
  int64_t scored = 4096;
  std::vector<std::string> jobs = {"plain4", "v2"};
  int64_t memory_limit = 0;
  bool profile = false;
};

// Times jobs on a model with random weights, and prints a TSV row for each. With `size.profile`, it
// prints the time of each operation in the last job instead.
void RunBenchmark(int card, const CudaChoice& choice, const BenchmarkOptions& size);

}  // namespace kvlab
