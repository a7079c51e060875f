#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "common/experiment/cache_shape.h"
#include "common/job/samples.h"

namespace kvlab {

struct Failure {
  ErrorKind kind = ErrorKind::kInternal;
  std::string message;  // One line.
  std::string detail;   // Lines that say more, such as a script's traceback. Often empty.

  bool operator==(const Failure&) const = default;
};

// Returns the failure to report once every machine has declined a job. If no machine can run a
// user's Python script, the script is at fault, so the failure becomes bad input.
inline Failure AsFinal(Failure failure) {
  if (failure.kind == ErrorKind::kScriptNotHere) failure.kind = ErrorKind::kBadInput;
  return failure;
}

// Records that an arm's Python script failed in its fit() function. Only that arm's jobs fail.
struct FailedFit {
  std::string arm;
  Failure failure;

  bool operator==(const FailedFit&) const = default;
};

inline std::string TableOwner(const Arm& arm) { return "arm/" + arm.name; }
inline std::string TableOwner(const Probe& probe) { return "probe/" + probe.name; }

// Identifies the model files that an experiment's first job found. Later jobs must find the same.
struct PinnedModel {
  ModelSpec spec;           // For a Hugging Face model, the revision here is a commit hash.
  std::string fingerprint;  // A hash of the configuration, the tokenizer and the weights.

  bool operator==(const PinnedModel&) const = default;
};

// An experiment's first job, which loads the model, tokenizes the text and fits the quantizers.
struct PrepareJob {
  Experiment experiment;
  std::string text;
  std::string calibration_text;
  // Whether no other worker could run this job. If so, and this machine lacks the Python, module or
  // memory that a script's fit() needs, only that script's arms fail and the job still succeeds.
  bool last_resort = false;
};

// Says which passages of a text, or which samples of a file, are duplicates. A search uses this to
// avoid testing its winner on a copy of the text that it was chosen on.
struct Repeats {
  static constexpr int64_t kRun = 64;

  // A text is divided into runs of kRun tokens. These are the sorted indexes of the runs that
  // overlap a passage that also occurs elsewhere.
  std::vector<int64_t> runs;
  // Samples of a file form one group of duplicates if they share their context, their last tokens
  // or a long passage. For each sample, this is the number, from 1, of the first in its group.
  std::vector<int64_t> contexts;

  bool operator==(const Repeats&) const = default;
};

struct Prepared {
  PinnedModel model;
  CacheShapes caches;
  std::optional<int32_t> bos;   // If set, this token replaces the first token of each sample.
  std::vector<int32_t> tokens;  // The tokenized text, up to the last token that a sample uses.
  // The byte offset of each token's start, and of the last one's end.
  std::vector<int64_t> offsets;
  std::vector<Table> tables;
  std::vector<FailedFit> failed_fits;
  std::vector<std::string> warnings;  // One line each.
  std::vector<Sample> samples;        // Sorted by label.
  // The text of all the samples, if they have answers. `offsets` then refer to this instead of the
  // experiment's text.
  std::string text;
  int64_t text_tokens = 0;  // The whole text's token count, if the samples are spans of it.
  int layer_count = 0;      // It includes the layers that have no cache.
  std::string family;       // The model's `model_type`.
  Repeats repeats;          // Only an experiment whose task is PrepareOnly gets these.

  bool operator==(const Prepared&) const = default;
};

// An answer is the tokens [begin, end) of a sample. It is judged right or wrong as a whole.
struct Answer {
  int64_t begin = 0;
  int64_t end = 0;
  std::optional<double> depth;  // Where its fact lies in the context, from 0 (start) to 1 (end).

  bool operator==(const Answer&) const = default;
};

// The tokens of one span or sample, including any BOS token, and the model to run on them.
struct Span {
  PinnedModel model;
  std::vector<int32_t> tokens;  // The context tokens, followed by the scored ones.
  int64_t context = 0;
  // The answers, in order of position, all after the context. If there are any, only their tokens
  // are scored, although scored() still counts every token after the context.
  std::vector<Answer> answers;

  int64_t length() const { return static_cast<int64_t>(tokens.size()); }
  int64_t scored() const { return length() - context; }
  bool operator==(const Span&) const = default;
};

struct ArmJob {
  Span span;
  Arm arm;
  std::vector<Table> tables;
  std::vector<Script> scripts;  // The Python scripts that the arm uses.
};

// Asks a worker to run every one of `arms` on every one of `samples`, in one pass of the model.
struct ArmBatch {
  std::vector<Span> samples;
  std::vector<Arm> arms;  // If there are several, they all evict and none quantizes.
  std::vector<Table> tables;
  std::vector<Script> scripts;
  // The index of the first sample whose results are wanted. Earlier samples are still run, because
  // floating-point rounding depends on a sample's position in the batch.
  int first = 0;
};

struct DumpJob {
  ArmJob pass;           // The span and the arm to run. The arm is empty unless `decoded` is set.
  bool decoded = false;  // Whether to also write the keys and values after the arm's compression.
  std::vector<int> layers;
};

struct DumpResult {
  int64_t bytes = 0;
};

struct ProbeJob {
  Span span;
  std::vector<Probe> probes;
  std::vector<Table> tables;
  // In a survey (see kSurveyError), the job estimates the error of each of these arms in each
  // layer. The list is empty if the experiment is not a survey.
  std::vector<Arm> arms;
  std::vector<Script> scripts;
};

// The relative quantization error, |decoded - original| / |original|, of a layer's keys and of its
// values over the span. It is measured as if no token were kept at higher precision.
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

// An arm's results. Each vector except `answers` has one finite number for each scored token.
struct TokenFigures {
  std::vector<float> kl;            // It is in nats.
  std::vector<float> log_prob;      // The arm's log probability of the text's actual token.
  std::vector<float> ref_log_prob;  // The reference's log probability of that token.
  std::vector<uint8_t> top1;        // 1 if the arm and the reference have the same likeliest token.
  std::vector<AnswerFigures> answers;

  bool operator==(const TokenFigures&) const = default;
};

struct Usage {
  double seconds = 0;             // The job's time, not counting the reference's pass.
  double reference_seconds = 0;   // It is 0 if an earlier job's reference was reused.
  int64_t peak_device_bytes = 0;  // On the CPU backend, this counts only the engine's buffers.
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
  bool clamped = false;             // A number, such as a scale, may have been too large for fp16.
  double reading_bits = 0;          // The cache's largest bits per value at any point in the span.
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

// A survey compares arms cheaply by compressing one layer at a time. These are the names of the
// ProbeFigures that it gives for each arm and layer. kSurveyError is the relative error of the
// residual stream after the layer's attention. The other three exist only for arms with a script.
inline constexpr const char* kSurveyError = "error";
inline constexpr const char* kSurveyKeyBits = "key_bits";
inline constexpr const char* kSurveyValueBits = "value_bits";
inline constexpr const char* kSurveyLooksAhead = "looks_ahead";

struct ProbeResult {
  std::vector<ProbeFigure> figures;
  Usage usage;

  bool operator==(const ProbeResult&) const = default;
};

// The mean KL between two runs that differ only in floating-point rounding. A smaller difference
// between two arms is noise.
struct NoiseResult {
  double tile_kl = 0;                  // The runs process different numbers of tokens at a time.
  std::optional<double> precision_kl;  // The runs use bf16 and fp32. Only a bf16 device sets it.

  bool operator==(const NoiseResult&) const = default;
};

struct Progress {
  std::string stage;    // A label to display, such as "download model.safetensors" or "reference".
  double fraction = 0;  // The share of the job that is done, or of the file during a download.
  // `mean_kl` and `top1` cover the `scored_tokens` tokens that have been scored so far.
  int64_t scored_tokens = 0;
  double mean_kl = 0;
  double top1 = 0;
  int64_t peak_device_bytes = 0;
  int64_t peak_host_bytes = 0;
  int64_t steps = 0;  // Counts the job's progress reports, so it stops growing if the job hangs.
};

}  // namespace kvlab
