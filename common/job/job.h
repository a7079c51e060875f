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

// A script that no rig can run is at fault itself.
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
  // No other rig could run its scripts, so a lack of Python, a module or memory fails their arms
  // and not this job.
  bool last_resort = false;
};

struct Prepared {
  PinnedModel model;
  CacheShapes caches;
  std::optional<int32_t> bos;    // Replaces the first token of each sample.
  std::vector<int32_t> tokens;   // The text's, as far as samples need them.
  std::vector<int64_t> offsets;  // Each token's first byte in the text, then the last one's end.
  std::vector<Table> tables;
  std::vector<FailedFit> failed_fits;
  std::vector<std::string> warnings;  // Of the model's files, a line each.
  bool peak_bits = true;        // Release 0.1.0 counted bits only as the last query sees the cache.
  std::vector<Sample> samples;  // Sorted by label. Release 0.1.0 gave none: they are CutSamples().
  std::string text;  // Unless it is empty, `offsets` point into it, not into the experiment's.
  // Release 0.1.0 gave neither of these.
  int64_t text_tokens = 0;  // Of the whole text, if spans are cut from it.
  int layer_count = 0;      // With or without a cache.
  std::string family;       // The model's `model_type`. Empty up to release 0.2.0.

  bool operator==(const Prepared&) const = default;
};

// Tokens [begin, end) of a sample, which count as one.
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

struct ArmJob {
  Span span;
  Arm arm;
  std::vector<Table> tables;
  std::vector<Script> scripts;  // Those that the arm names.
  // Other jobs' work that can share this one's pass. The worker keeps their results for them.
  std::vector<Span> pack;  // PackOf() its sample, with no model; `span` is the one at `place`.
  int place = 0;
  std::vector<Arm> companions;  // Like `arm` they only evict. They change none of its figures.
  int64_t experiment_id = 0;    // A kept result serves no other experiment.
};

struct DumpJob {
  ArmJob pass;           // Its arm quantizes nothing unless `decoded`.
  bool decoded = false;  // Whether an arm was named.
  std::vector<int> layers;
};

struct DumpResult {
  int64_t bytes = 0;
};

struct ProbeJob {
  Span span;
  std::vector<Probe> probes;
  std::vector<Table> tables;
  std::vector<Arm> arms;  // Those of a survey.
  std::vector<Script> scripts;
};

// |decoded - original| / |original| over a layer's whole span, for the low copy.
struct LayerError {
  int layer = 0;
  double keys = 0;
  double values = 0;

  bool operator==(const LayerError&) const = default;
};

// Exact: each of its tokens is the argmax, so greedy decoding gives it.
struct AnswerFigures {
  Answer answer;
  bool exact = false;
  bool ref_exact = false;

  bool operator==(const AnswerFigures&) const = default;
};

// Each vector but the last is [scored]. Every number is finite.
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
  double seconds = 0;             // Without the reference.
  double reference_seconds = 0;   // 0 if the worker already held it.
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
  bool script_looks_ahead = false;  // One of its scripts decoded a prefix differently.
  bool clamped = false;             // A scale or an outlier may have been clamped to fp16's range.
  double reading_bits = 0;          // Bits::reading
  double reading_value_bits = 0;

  bool operator==(const ArmResult&) const = default;
};

struct ProbeFigure {
  std::string probe;
  int layer = 0;
  std::string figure;
  double value = 0;

  bool operator==(const ProbeFigure&) const = default;
};

// A survey's figures of an arm in a layer. The error is that of the residual stream after the
// layer's attention, over its norm. Only an arm with a script has the others.
inline constexpr const char* kSurveyError = "error";
inline constexpr const char* kSurveyKeyBits = "key_bits";
inline constexpr const char* kSurveyValueBits = "value_bits";
inline constexpr const char* kSurveyLooksAhead = "looks_ahead";

struct ProbeResult {
  std::vector<ProbeFigure> figures;
  Usage usage;

  bool operator==(const ProbeResult&) const = default;
};

// Mean KL between passes that differ only in their rounding: what no arm's figure can resolve.
struct NoiseResult {
  double tile_kl = 0;                  // Two tile sizes.
  std::optional<double> precision_kl;  // bf16 against fp32, on a device that computes in bf16.

  bool operator==(const NoiseResult&) const = default;
};

struct Progress {
  std::string stage;    // For people: "download model.safetensors", "reference", "arm", ...
  double fraction = 0;  // Of this job, 0 to 1; of the file during a download.
  // Over the tokens scored so far.
  int64_t scored_tokens = 0;
  double mean_kl = 0;
  double top1 = 0;
  int64_t peak_device_bytes = 0;
  int64_t peak_host_bytes = 0;
  int64_t steps = 0;  // How often the job has reported progress. It stands still in a hung job.
};

}  // namespace kvlab
