#pragma once

#include <array>
#include <string_view>

#include "engine/eval/span_runner.h"

namespace kvlab {

// The jobs that a benchmark can time:
// - "plain4" is plain 4-bit, and "v2" has 4-bit keys and 2-bit values after a Hadamard rotation.
// - "transform" and "kvarn-k4v2" are the presets of those names.
// - "attended" has 2-bit values, but leaves the recent and most attended tokens unquantized.
// - "evict" evicts at the context's end, and "branches" runs kBranches such arms in one pass.
// - "survey" measures the error of 48 integer quantizers in each layer of an uncompressed run,
//   and "transform-survey" that of 30 variants of the transform code.
inline constexpr std::array kRandomJobs = {"plain4",     "v2",       "transform",
                                           "kvarn-k4v2", "attended", "evict",
                                           "branches",   "survey",   "transform-survey"};
inline constexpr int kBranches = 4;

struct JobFigures {
  Usage usage;         // Its `seconds` are those of the whole job.
  double mean_kl = 0;  // For a survey, this is the mean of the errors that it found.
  double ref_ppl = 0;
};

// Runs jobs that together use each part of the engine, on one span of random tokens. A quantizer
// that needs fitted arrays gets made-up ones, which are the same on every run.
class RandomJobs {
 public:
  RandomJobs(Backend& backend, WeightSource& model, int64_t context, int64_t scored,
             int64_t memory_limit = 0);

  // `name` must be one of kRandomJobs. The first call also runs the reference pass.
  JobFigures Run(std::string_view name);

 private:
  const ModelConfig& config_;
  Span span_;
  SpanRunner runner_;
};

}  // namespace kvlab
