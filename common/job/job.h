#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "common/experiment/cache_shape.h"
#include "common/job/samples.h"

// The work that a worker is handed and what it hands back, free of any wire format.
namespace kvlab {

struct Failure {
  ErrorKind kind = ErrorKind::kInternal;
  std::string message;  // One line.
  std::string detail;   // Lines that say more, such as a script's traceback. Often empty.

  bool operator==(const Failure&) const = default;
};

// The failure to show once every rig has declined a job. A script that runs nowhere is bad input.
inline Failure AsFinal(Failure failure) {
  if (failure.kind == ErrorKind::kScriptNotHere) failure.kind = ErrorKind::kBadInput;
  return failure;
}

// An arm whose script failed in `fit`. Its jobs fail, and no others.
struct FailedFit {
  std::string arm;
  Failure failure;

  bool operator==(const FailedFit&) const = default;
};

inline std::string TableOwner(const Arm& arm) { return "arm/" + arm.name; }
inline std::string TableOwner(const Probe& probe) { return "probe/" + probe.name; }

// The model as the prepare job found it. Every later job must find the same files.
struct PinnedModel {
  ModelSpec spec;           // A Hub model's revision is a commit here.
  std::string fingerprint;  // Of the contents of the configuration, tokenizer and weights.

  bool operator==(const PinnedModel&) const = default;
};

struct PrepareJob {
  Experiment experiment;
  std::string text;
  std::string calibration_text;
  // No other rig could run the scripts. If this one lacks Python, a module or memory, the scripts'
  // arms fail, and the job still succeeds for the other arms.
  bool last_resort = false;
};

// What a text or a file of samples has more than once. A search needs this to report on other text
// than it chose on.
struct Repeats {
  static constexpr int64_t kRun = 64;

  // For a text: the sorted numbers i for which some of the tokens [i * kRun, (i + 1) * kRun) belong
  // to a passage that also occurs elsewhere.
  std::vector<int64_t> runs;
  // For a file of samples: for each sample, the number of the first one with the same context.
  std::vector<int64_t> contexts;

  bool operator==(const Repeats&) const = default;
};

struct Prepared {
  PinnedModel model;
  CacheShapes caches;
  std::optional<int32_t> bos;    // Replaces the first token of each sample.
  std::vector<int32_t> tokens;   // The text's, as far as samples need them.
  std::vector<int64_t> offsets;  // Each token's first byte in the text, then the last one's end.
  std::vector<Table> tables;
  std::vector<FailedFit> failed_fits;
  std::vector<std::string> warnings;  // One line each.
  std::vector<Sample> samples;        // Sorted by label.
  std::string text;  // Unless it is empty, `offsets` point into it, not into the experiment's text.
  int64_t text_tokens = 0;  // The length of the whole text, if spans are cut from it.
  int layer_count = 0;      // It includes the layers that have no cache.
  std::string family;       // The model's `model_type`.
  Repeats repeats;          // Only an experiment whose task is PrepareOnly gets these.

  bool operator==(const Prepared&) const = default;
};

// The tokens [begin, end) of a sample, which are judged right or wrong together.
struct Answer {
  int64_t begin = 0;
  int64_t end = 0;
  std::optional<double> depth;  // Where the context states it, from 0 to 1.

  bool operator==(const Answer&) const = default;
};

// One sample's tokens, with its BOS in place, and the model to run on it.
struct Span {
  PinnedModel model;
  std::vector<int32_t> tokens;  // [context + scored]
  int64_t context = 0;
  std::vector<Answer> answers;  // In order, after the context. If any, only they are scored.

  int64_t length() const { return static_cast<int64_t>(tokens.size()); }
  int64_t scored() const { return length() - context; }
  bool operator==(const Span&) const = default;
};

// One arm on one sample.
struct ArmJob {
  Span span;
  Arm arm;
  std::vector<Table> tables;
  std::vector<Script> scripts;  // Those that the arm names.
};

// Each of the arms on each of the samples, which go through one model together.
struct ArmBatch {
  std::vector<Span> samples;
  std::vector<Arm> arms;  // If there are several, they all evict and none quantizes.
  std::vector<Table> tables;
  std::vector<Script> scripts;
  // No results are wanted of the samples before this one. They still run, because a sample's
  // rounding depends on its place in the batch.
  int first = 0;
};

struct DumpJob {
  ArmJob pass;           // Its arm quantizes nothing unless `decoded`.
  bool decoded = false;  // Whether the user named an arm, whose decoded cache is then dumped too.
  std::vector<int> layers;
};

struct DumpResult {
  int64_t bytes = 0;
};

struct ProbeJob {
  Span span;
  std::vector<Probe> probes;
  std::vector<Table> tables;
  std::vector<Arm> arms;  // The arms that a survey tries in each layer.
  std::vector<Script> scripts;
};

// |decoded - original| / |original| over a layer's whole span, for the low copy.
struct LayerError {
  int layer = 0;
  double keys = 0;
  double values = 0;

  bool operator==(const LayerError&) const = default;
};

// An answer is exact if each of its tokens is the argmax, so that greedy decoding gives it.
struct AnswerFigures {
  Answer answer;
  bool exact = false;
  bool ref_exact = false;

  bool operator==(const AnswerFigures&) const = default;
};

// Each vector but `answers` has an element for each scored token. Every number is finite.
struct TokenFigures {
  std::vector<float> kl;            // Nats.
  std::vector<float> log_prob;      // Of the true token, under the arm.
  std::vector<float> ref_log_prob;  // The same under the reference.
  std::vector<uint8_t> top1;        // 1 where the two argmaxes are equal.
  std::vector<AnswerFigures> answers;

  bool operator==(const TokenFigures&) const = default;
};

// What a job cost, and how it was run.
struct Usage {
  double seconds = 0;             // It leaves out the reference pass.
  double reference_seconds = 0;   // It is 0 if the worker still held the reference.
  int64_t peak_device_bytes = 0;  // On the CPU, the engine's own buffers.
  int64_t peak_host_bytes = 0;    // The process's resident peak during the job.
  std::string tile_plan;

  bool operator==(const Usage&) const = default;
};

struct ArmResult {
  double key_bits = 0;
  double value_bits = 0;
  TokenFigures tokens;
  std::vector<LayerError> layers;
  Usage usage;
  bool script_looks_ahead = false;  // A script's output for a token depends on later tokens.
  bool clamped = false;             // A scale or an outlier may have been clamped to fp16's range.
  double reading_bits = 0;          // The cache's peak bits per value, at any query.
  double reading_value_bits = 0;

  bool operator==(const ArmResult&) const = default;
};

// A batch's results for its first arm, sample by sample, then for its second arm, and so on. The
// list is never empty, but it may end early, for example if not all the arms fit in one pass.
struct BatchResult {
  std::vector<ArmResult> results;
};

struct ProbeFigure {
  std::string probe;
  int layer = 0;
  std::string figure;
  double value = 0;

  bool operator==(const ProbeFigure&) const = default;
};

// The names of a survey's figures for one arm in one layer. The first is the relative error of the
// residual stream after the layer's attention. Only an arm with a script has the others.
inline constexpr const char* kSurveyError = "error";
inline constexpr const char* kSurveyKeyBits = "key_bits";
inline constexpr const char* kSurveyValueBits = "value_bits";
inline constexpr const char* kSurveyLooksAhead = "looks_ahead";

struct ProbeResult {
  std::vector<ProbeFigure> figures;
  Usage usage;

  bool operator==(const ProbeResult&) const = default;
};

// The mean KL between passes that differ only in their rounding. Smaller differences are noise.
struct NoiseResult {
  double tile_kl = 0;                  // Between two tile sizes.
  std::optional<double> precision_kl;  // bf16 against fp32, on a device that computes in bf16.

  bool operator==(const NoiseResult&) const = default;
};

struct Progress {
  std::string stage;    // For people: "download model.safetensors", "reference", "arm", ...
  double fraction = 0;  // Of this job, 0 to 1; of the file during a download.
  // These two cover the tokens that have been scored so far.
  int64_t scored_tokens = 0;
  double mean_kl = 0;
  double top1 = 0;
  int64_t peak_device_bytes = 0;
  int64_t peak_host_bytes = 0;
  int64_t steps = 0;  // How often the job has reported progress. It stands still in a hung job.
};

}  // namespace kvlab
