#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/quantizer/quantizer.h"

namespace kvlab {

enum class Weights { kNative, kNf4 };

enum class RopeKind { kModels, kLinear, kYarn };

// Stretches RoPE over more positions than the model was trained on. kModels keeps its own setting.
struct RopeScaling {
  RopeKind kind = RopeKind::kModels;
  double factor = 0;              // It is 0 if `kind` is kModels.
  int64_t trained_positions = 0;  // 0: as config.json says.

  bool operator==(const RopeScaling&) const = default;
};

struct ModelSpec {
  std::string source;    // An absolute path to a folder, or else a Hugging Face id.
  std::string revision;  // For an id; empty means its main branch.
  Weights weights = Weights::kNative;
  RopeScaling rope;

  bool is_folder() const { return source.starts_with('/'); }
  bool operator==(const ModelSpec&) const = default;
};

struct TextSpec {
  std::string source;  // As the user named it; for display only.
  std::string sha256;  // Of the text with no byte-order mark and with LF line ends.

  bool operator==(const TextSpec&) const = default;
};

struct Calibration {
  TextSpec text;
  int64_t tokens = 0;

  bool operator==(const Calibration&) const = default;
};

// Which samples an experiment runs: one for each context, recall depth and end. The span that ends
// at `e` is tokens [e - context - scored, e).
//
// Samples with answers use the same labels. `ends` then holds their numbers from 1, and `scored` is
// 0. The samples of a file all have the context 0, and are counted when the file is read.
struct Spans {
  std::vector<int64_t> contexts;
  int64_t scored = 0;
  std::vector<int64_t> ends;
  // Where in the context a copy of the scored tokens is planted, from 0 to 1. Empty: none is.
  std::vector<double> recall;

  bool operator==(const Spans&) const = default;
};

enum class NeedleValues { kNumber, kUuid };

// Facts that are hidden in the text, and asked for after it. The counts are for each sample.
struct Needles {
  int questions = 8;
  int distractors = 0;  // Facts that are not asked for.
  int hops = 0;         // How many other keys lead from the one that is asked for to its value.
  NeedleValues values = NeedleValues::kNumber;
  int64_t seed = 1;

  int facts() const { return questions * (hops + 1) + distractors; }
  bool operator==(const Needles&) const = default;
};

inline constexpr int kMostFacts = 1024;

// Where an experiment's samples come from.
struct TextSpans : std::monostate {};   // They are cut from the text, as Spans says.
struct SampleFile : std::monostate {};  // The text is JSON lines, each with a prompt and answers.
using SampleSource = std::variant<TextSpans, SampleFile, Needles>;

// A script quantizer's file, frozen with the experiment.
struct Script {
  std::string sha256;  // Of `source`.
  std::string name;    // The path as the experiment file gives it, for tracebacks.
  std::string source;  // UTF-8, with no byte-order mark and with LF line ends.

  bool operator==(const Script&) const = default;
};

// A fitted array that a quantizer or probe needs.
struct Table {
  std::string owner;  // The TableOwner() of the arm or probe that uses it.
  std::string name;   // "keys" or "values", "low" or "high", and its own: "values/low/gain".
  int layer = 0;
  std::vector<int64_t> shape;
  std::vector<float> values;
  std::string npy;  // A script's table is a .npy file of any type, with no `shape` or `values`.

  bool operator==(const Table&) const = default;
};

// The files of a folder that a quantizer names as its `tables`.
struct TableSet {
  std::string sha256;         // Of the tables' layers, names and contents.
  std::string name;           // The path as the experiment file gives it.
  std::vector<Table> tables;  // Each has `npy`, and no owner. Empty in a Report.

  bool operator==(const TableSet&) const = default;
};

// Drops context tokens from the layers that see all of them, once the context has been read.
struct Eviction {
  std::string method = "streaming_llm";  // A name in eviction_table.h, or kScriptMethod.
  double ratio = 0;
  bool adaptive = false;
  int64_t sinks = 4;
  int64_t window = 64;
  int pool = 5;
  double beta = 20;
  Codec scorer;  // The script, under kScriptMethod.

  bool operator==(const Eviction&) const = default;
};

// Other settings for some layers of an arm. No two rules of an arm set the same one in one layer.
struct LayerRule {
  // The model's own layer numbers. ResolveLayers() replaces the short forms by these: -1 for the
  // last layer with a cache, -2 for the one before, `each` for one arm per layer, and `kind`.
  std::vector<int> at;
  bool each = false;
  std::optional<Quantizer> keys;  // Empty: the arm's own.
  std::optional<Quantizer> values;
  // "sliding" selects the layers with a window, and "full" those without.
  std::string kind;
  std::optional<Eviction> evict;
  bool keeps_all = false;  // It exempts these layers from the arm's own eviction.

  bool sets_eviction() const { return evict || keeps_all; }
  bool operator==(const LayerRule&) const = default;
};

// One way of storing the cache. An experiment compares each arm with the unquantized reference.
struct Arm {
  std::string name;
  Quantizer keys;
  Quantizer values;
  // An earlier report's mean KL at each of Spans::ends, for display only. Empty if there is none,
  // or if an override makes it incomparable.
  std::vector<double> reported_kl;
  std::vector<LayerRule> layers;
  std::optional<Eviction> evict;

  // The quantizer of the layers that no rule names. QuantizerAt() gives that of any layer.
  const Quantizer& side(Side side) const { return side == Side::kKeys ? keys : values; }
  bool operator==(const Arm&) const = default;
};

enum class ProbeKind { kCoAttention, kProjectionError };

struct Probe {
  std::string name;
  ProbeKind kind = ProbeKind::kCoAttention;
  KeyGrouping groups = KeyGrouping::kNone;  // A kCoAttention probe uses kSign or kKmeans.
  int count = 64;                           // The number of key groups, for kCoAttention.
  Codec values;                             // The codec that a kProjectionError probe tests.

  bool operator==(const Probe&) const = default;
};

// The difference in KL between two arms. After --arms, a gap or a bar may name a removed arm.
struct Gap {
  std::string name;
  std::string from;
  std::string to;

  bool operator==(const Gap&) const = default;
};

enum class BarTest { kKlAtMost, kClosesGap, kProbeAtLeast, kExactAtLeast };

// The name by which Bar::relative_to refers to the unquantized reference.
inline constexpr const char* kReferenceName = "reference";

// A pass mark that is set before the experiment runs.
struct Bar {
  std::string name;
  // In how many spans the test must hold, scaled to any override. Empty means more than half.
  std::optional<int> spans;
  BarTest test = BarTest::kKlAtMost;
  std::vector<std::string> arms;  // Empty: every arm but those compared against.
  std::string kl_at_most;         // kKlAtMost: an arm.
  std::string gap;                // kClosesGap, with `closes`.
  double closes = 0;
  std::string probe;  // kProbeAtLeast, with `figure` and `at_least`.
  std::string figure;
  double at_least = 0;  // For kExactAtLeast too.
  std::optional<double> bits_at_most;
  std::optional<double> value_bits_at_most;
  bool after_the_fact = false;  // It was added by an extension, when results could be known.
  std::string relative_to;  // kExactAtLeast: whose `exact` is multiplied by `at_least`. Optional.

  // Returns the name of the arm that the bar compares with, or "" if there is none.
  std::string control() const {
    return relative_to == kReferenceName ? "" : kl_at_most + relative_to;
  }
  bool operator==(const Bar&) const = default;
};

// One job writes the queries, keys and values of one span to files, under one arm or none.
struct DumpRequest {
  std::vector<int> layers;  // As LayerRule::at. Empty: every layer that has a cache.

  bool operator==(const DumpRequest&) const = default;
};

// What the workers do once the prepare job has read the model and the text.
struct Evaluation : std::monostate {};   // Each arm and probe runs on each sample.
struct LayerSurvey : std::monostate {};  // A reference pass tries each arm on one layer at a time.
struct PrepareOnly : std::monostate {};  // Nothing runs, and the report gives the model's shape.
using Task = std::variant<Evaluation, DumpRequest, LayerSurvey, PrepareOnly>;

// An experiment as it is frozen at submit, with overrides applied.
struct Experiment {
  std::string name;
  std::string description;
  std::string verdict;  // The bar that decides. Empty: all must pass.
  ModelSpec model;
  TextSpec text;
  Spans spans;
  SampleSource sample_source;
  Task task;
  std::optional<Calibration> calibration;
  std::vector<Arm> arms;
  std::vector<Probe> probes;
  std::vector<Gap> gaps;
  std::vector<Bar> bars;
  // What the command line changed, of: model, weights, rope, text, calibration, samples, spans,
  // arms.
  std::vector<std::string> overridden;
  bool smoke = false;     // Adds a job that measures the rounding noise.
  std::string file_text;  // The experiment file itself, for `kvctl show`.
  // Arms that --arms left out and that a `match_bits` names. They do not run.
  std::vector<Arm> matched_arms;
  std::vector<Script> scripts;
  std::vector<TableSet> table_sets;
  int64_t extends = 0;                     // The id of the experiment that this one adds to.
  std::vector<std::string> earlier_files;  // The `file_text` of those it extends, oldest first.
  int64_t repeats = 0;  // The id of the stored experiment that this one was made from.

  bool has_answers() const { return !std::holds_alternative<TextSpans>(sample_source); }
  bool has_sample_file() const { return std::holds_alternative<SampleFile>(sample_source); }
  const Needles* needles() const { return std::get_if<Needles>(&sample_source); }
  const DumpRequest* dump() const { return std::get_if<DumpRequest>(&task); }
  bool is_survey() const { return std::holds_alternative<LayerSurvey>(task); }
  bool operator==(const Experiment&) const = default;
};

}  // namespace kvlab
