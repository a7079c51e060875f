#include "common/wire/convert.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <type_traits>

#include "common/quantizer/settings.h"
#include "common/wire/encoding.h"

namespace kvlab {
namespace {

// Fields<S> copies a struct S to and from its Protobuf message. KVLAB_FIELDS below specializes it.
template <typename Struct>
struct Fields;

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::same_as<T, std::string>;

template <typename T>
constexpr bool kIsOptional = false;
template <typename T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <typename T>
constexpr bool kIsVector = false;
template <typename T>
constexpr bool kIsVector<std::vector<T>> = true;

// These types have no Protobuf message of their own. Their fields are in the enclosing message.
template <typename T>
concept Inlined =
    std::same_as<T, Condition> || std::same_as<T, SampleLabel> || std::same_as<T, SampleSource> ||
    std::same_as<T, Task> || std::same_as<T, JobInput>;

// Writes `value` into `message`. `set` assigns a scalar field, and `open` returns a pointer to a
// nested message or a repeated field, which is then filled in. An optional is written only if it
// has a value, and an `Inlined` type writes its own fields straight into `message`. Both lambdas
// are generic, so one that is never called is never instantiated, and may name an accessor that
// this field lacks.
template <typename T>
void WriteField(const T& value, auto& message, auto set, auto open) {
  if constexpr (Inlined<T>) {
    Fields<T>::Write(value, message);
  } else if constexpr (kIsOptional<T>) {
    if (value) WriteField(*value, message, set, open);
  } else if constexpr (Scalar<T>) {
    set(message, value);
  } else if constexpr (!kIsVector<T>) {
    Fields<T>::Write(value, *open(message));
  } else if constexpr (Scalar<typename T::value_type>) {
    open(message)->Add(value.begin(), value.end());
  } else {
    for (const auto& item : value)
      Fields<typename T::value_type>::Write(item, *open(message)->Add());
  }
}

template <typename Wire, typename T>
void ReadValue(const Wire& wire, T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto* type = google::protobuf::GetEnumDescriptor<Wire>();
    if (type->FindValueByNumber(wire) == nullptr) {
      Refuse("this version of kvlab has no {} {}", type->name(), static_cast<int>(wire));
    }
    value = static_cast<T>(wire);
  } else if constexpr (Scalar<T>) {
    value = wire;
  } else if constexpr (kIsVector<T>) {
    value.reserve(wire.size());
    for (const auto& item : wire) ReadValue(item, value.emplace_back());
  } else {
    Fields<T>::Read(wire, value);
  }
}

template <typename T>
void ReadField(const auto& message, T& value, auto get, auto has) {
  if constexpr (Inlined<T>) {
    Fields<T>::Read(message, value);
  } else if constexpr (!kIsOptional<T>) {
    ReadValue(get(message), value);
  } else if (has(message)) {
    ReadValue(get(message), value.emplace());
  }
}

// A statistic that has no Protobuf field of its own is sent in the message's map `others`.
template <>
struct Fields<SpanFigures> {
  static void Write(const SpanFigures& figures, v1::SpanFigures& message) {
    for (const Figure& figure : Figures()) {
      if (const auto* field = v1::SpanFigures::GetDescriptor()->FindFieldByName(figure.name)) {
        v1::SpanFigures::GetReflection()->SetDouble(&message, field, figures.*figure.member);
      } else {
        (*message.mutable_others())[figure.name] = figures.*figure.member;
      }
    }
  }

  static void Read(const v1::SpanFigures& message, SpanFigures& figures) {
    for (const Figure& figure : Figures()) {
      const auto* field = v1::SpanFigures::GetDescriptor()->FindFieldByName(figure.name);
      const auto other = message.others().find(figure.name);
      figures.*figure.member = field != nullptr
                                   ? v1::SpanFigures::GetReflection()->GetDouble(message, field)
                               : other != message.others().end() ? other->second
                                                                 : NAN;
    }
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define KVLAB_WRITE(field)                                                       \
  WriteField(                                                                    \
      value.field, message,                                                      \
      [](auto& m, const auto& x) {                                               \
        m.set_##field(static_cast<std::remove_cvref_t<decltype(m.field())>>(x)); \
      },                                                                         \
      [](auto& m) { return m.mutable_##field(); });
#define KVLAB_READ(field)                                                              \
  ReadField(                                                                           \
      message, value.field, [](const auto& m) -> decltype(auto) { return m.field(); }, \
      [](const auto& m) { return m.has_##field(); });

// KVLAB_EACH(F, a, b) is F(a) F(b), for up to 40 arguments.
#define KVLAB_PARENS ()
#define KVLAB_SCAN(...) KVLAB_SCAN2(KVLAB_SCAN2(KVLAB_SCAN2(__VA_ARGS__)))
#define KVLAB_SCAN2(...) KVLAB_SCAN3(KVLAB_SCAN3(KVLAB_SCAN3(__VA_ARGS__)))
#define KVLAB_SCAN3(...) KVLAB_SCAN4(KVLAB_SCAN4(KVLAB_SCAN4(__VA_ARGS__)))
#define KVLAB_SCAN4(...) __VA_ARGS__
#define KVLAB_NEXT() KVLAB_STEP
#define KVLAB_STEP(F, first, ...) F(first) __VA_OPT__(KVLAB_NEXT KVLAB_PARENS(F, __VA_ARGS__))
#define KVLAB_EACH(F, ...) KVLAB_SCAN(KVLAB_STEP(F, __VA_ARGS__))

// Pairs each field of a struct with the message's field of the same name. The structured binding
// stops the build if the list leaves one out.
#define KVLAB_FIELDS(Struct, ...)                                                                  \
  template <>                                                                                      \
  struct Fields<Struct> {                                                                          \
    static void Write(const Struct& value, auto& message) { KVLAB_EACH(KVLAB_WRITE, __VA_ARGS__) } \
    static void Read(const auto& message, Struct& value) { KVLAB_EACH(KVLAB_READ, __VA_ARGS__) }   \
    [[maybe_unused]] static void CheckListed(const Struct& checked) {                              \
      [[maybe_unused]] const auto& [__VA_ARGS__] = checked;                                        \
    }                                                                                              \
  }

// KVLAB_ONEOF specializes Fields to copy a std::variant to and from a Protobuf oneof. It takes a
// (type, field) pair for each of the variant's types. Reading an empty oneof leaves the variant
// unchanged, so a new one still holds its first type.
#define KVLAB_WRITE_CASE(Type, field)         \
  if (auto* held = std::get_if<Type>(&value)) \
    Fields<Type>::Write(*held, *message.mutable_##field());
#define KVLAB_READ_CASE(Type, field) \
  if (message.has_##field()) Fields<Type>::Read(message.field(), value.emplace<Type>());
#define KVLAB_WRITE_PAIR(pair) KVLAB_WRITE_CASE pair
#define KVLAB_READ_PAIR(pair) KVLAB_READ_CASE pair
#define KVLAB_ONEOF(Variant, ...)                            \
  template <>                                                \
  struct Fields<Variant> {                                   \
    static void Write(const Variant& value, auto& message) { \
      KVLAB_EACH(KVLAB_WRITE_PAIR, __VA_ARGS__)              \
    }                                                        \
    static void Read(const auto& message, Variant& value) {  \
      KVLAB_EACH(KVLAB_READ_PAIR, __VA_ARGS__)               \
    }                                                        \
  }

// Works like KVLAB_FIELDS, for the structs that hold a quantizer's settings. Do not list a new
// setting here: any setting that is not listed is sent as JSON in the field `more_settings`.
#define KVLAB_SETTINGS(Struct, ...)                                     \
  template <>                                                           \
  struct Fields<Struct> {                                               \
    static void Write(const Struct& value, auto& message) {             \
      KVLAB_EACH(KVLAB_WRITE, __VA_ARGS__)                              \
      Quantizer whole, carried;                                         \
      PartOf<Struct>(whole) = value;                                    \
      Read(message, PartOf<Struct>(carried));                           \
      message.set_more_settings(EncodeSettings(whole, carried));        \
    }                                                                   \
    static void Read(const auto& message, Struct& result) {             \
      Quantizer whole;                                                  \
      Struct& value = PartOf<Struct>(whole);                            \
      KVLAB_EACH(KVLAB_READ, __VA_ARGS__)                               \
      DecodeSettings(message.more_settings(), kOwnerOf<Struct>, whole); \
      result = std::move(value);                                        \
    }                                                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

KVLAB_SETTINGS(Codec, grid, bits, group, basis, axis, outliers, dictionary_bits, boost, boost_bits,
               ledger, ledger_groups, gain_rule, gain, script, options, timeout, tables,
               hadamard_width, signs, balance);
KVLAB_SETTINGS(Keep, high, demote, recent, sinks, attended, ranking, block, match_bits);
KVLAB_SETTINGS(Quantizer, codec, keep, before_rope);
KVLAB_FIELDS(RopeScaling, kind, factor, trained_positions);
KVLAB_FIELDS(ModelSpec, source, revision, weights, rope);
KVLAB_FIELDS(TextSpec, source, sha256);
KVLAB_FIELDS(Calibration, text, tokens);
KVLAB_FIELDS(Spans, contexts, scored, ends, recall);
KVLAB_FIELDS(Needles, questions, distractors, hops, values, seed);
KVLAB_FIELDS(Script, sha256, name, source);
KVLAB_FIELDS(Table, owner, name, layer, shape, values, npy, sharers);
KVLAB_FIELDS(TableSet, sha256, name, tables);

// An eviction method is sent as a Protobuf enum value if it has one, and otherwise by its name.
template <>
struct Fields<Eviction> {
  static constexpr std::array<std::string_view, v1::EVICT_METHOD_NAMED> kInEnum{
      "streaming_llm",      "knorm", "keydiff", "tova", "snapkv", "pyramidkv",
      "expected_attention", "script"};

  static void Write(const Eviction& value, v1::Eviction& message) {
    const auto& [method, ratio, adaptive, sinks, window, pool, beta, scorer, tokens, every] = value;
    message.set_method(
        static_cast<v1::EvictMethod>(std::ranges::find(kInEnum, method) - kInEnum.begin()));
    if (message.method() == v1::EVICT_METHOD_NAMED) message.set_method_name(method);
    KVLAB_EACH(KVLAB_WRITE, ratio, adaptive, sinks, window, pool, beta, scorer, tokens, every)
  }
  static void Read(const v1::Eviction& message, Eviction& value) {
    v1::EvictMethod number{};
    ReadValue(message.method(), number);
    value.method = number < v1::EVICT_METHOD_NAMED ? kInEnum[number] : message.method_name();
    KVLAB_EACH(KVLAB_READ, ratio, adaptive, sinks, window, pool, beta, scorer, tokens, every)
  }
};

KVLAB_FIELDS(LayerRule, at, each, keys, values, kind, evict, keeps_all);
KVLAB_FIELDS(Arm, name, keys, values, reported_kl, layers, evict);
KVLAB_FIELDS(Probe, name, kind, groups, count, values);
KVLAB_FIELDS(Gap, name, from, to);
KVLAB_FIELDS(Bar, name, spans, test, arms, kl_at_most, gap, closes, probe, figure, at_least,
             bits_at_most, value_bits_at_most, after_the_fact, relative_to);
KVLAB_FIELDS(DumpRequest, layers);

template <>
struct Fields<SampleSource> {
  static void Write(const SampleSource& source, v1::Experiment& message) {
    message.set_sample_file(std::holds_alternative<SampleFile>(source));
    if (const auto* needles = std::get_if<Needles>(&source))
      Fields<Needles>::Write(*needles, *message.mutable_needles());
  }
  static void Read(const v1::Experiment& message, SampleSource& source) {
    if (message.sample_file() && message.has_needles()) Refuse("give samples or needles, not both");
    if (message.sample_file()) source = SampleFile{};
    if (message.has_needles()) ReadValue(message.needles(), source.emplace<Needles>());
  }
};

// The message has no field for the task PrepareOnly, so it is sent as a LayerSurvey with no arms.
template <>
struct Fields<Task> {
  static void Write(const Task& task, v1::Experiment& message) {
    message.set_survey(std::holds_alternative<LayerSurvey>(task) ||
                       std::holds_alternative<PrepareOnly>(task));
    if (const auto* dump = std::get_if<DumpRequest>(&task))
      Fields<DumpRequest>::Write(*dump, *message.mutable_dump());
  }
  static void Read(const v1::Experiment& message, Task& task) {
    if (message.survey() && message.has_dump()) Refuse("ask for a survey or a dump, not both");
    if (message.survey()) task = message.arms().empty() ? Task(PrepareOnly{}) : LayerSurvey{};
    if (message.has_dump()) ReadValue(message.dump(), task.emplace<DumpRequest>());
  }
};

KVLAB_FIELDS(Experiment, name, description, verdict, model, text, spans, sample_source, task,
             calibration, arms, probes, gaps, bars, overridden, smoke, file_text, matched_arms,
             scripts, table_sets, extends, earlier_files, repeats);

KVLAB_FIELDS(Failure, kind, message, detail);
KVLAB_FIELDS(FailedFit, arm, failure);
KVLAB_FIELDS(PinnedModel, spec, fingerprint);
KVLAB_FIELDS(PrepareJob, experiment, text, calibration_text, last_resort);
KVLAB_FIELDS(CacheShape, layer, heads, key_dim, value_dim, window, latent);
KVLAB_FIELDS(Condition, context, recall);
KVLAB_FIELDS(SampleLabel, context, recall, span_end);
KVLAB_FIELDS(SamplePart, begin, end, scored, depth);
KVLAB_FIELDS(Sample, label, parts, questions_from);
KVLAB_FIELDS(Repeats, runs, contexts);
KVLAB_FIELDS(Prepared, model, caches, bos, tokens, offsets, tables, failed_fits, warnings, samples,
             text, text_tokens, layer_count, family, repeats);
KVLAB_FIELDS(Answer, begin, end, depth);
KVLAB_FIELDS(Span, model, tokens, context, answers);
KVLAB_FIELDS(ArmJob, span, arm, tables, scripts);
KVLAB_FIELDS(ArmBatch, samples, arms, tables, scripts, first);
KVLAB_FIELDS(DumpJob, pass, decoded, layers);
KVLAB_FIELDS(DumpResult, bytes);
KVLAB_FIELDS(ProbeJob, span, probes, tables, arms, scripts);
KVLAB_FIELDS(LayerError, layer, keys, values);
KVLAB_FIELDS(AnswerFigures, answer, exact, ref_exact);
KVLAB_FIELDS(TokenFigures, kl, log_prob, ref_log_prob, top1, answers);
KVLAB_FIELDS(Usage, seconds, reference_seconds, peak_device_bytes, peak_host_bytes, tile_plan);
KVLAB_FIELDS(ArmResult, key_bits, value_bits, tokens, layers, usage, script_looks_ahead, clamped,
             reading_bits, reading_value_bits);
KVLAB_FIELDS(BatchResult, results);
KVLAB_FIELDS(ProbeFigure, probe, layer, figure, value);
KVLAB_FIELDS(ProbeResult, figures, usage);
KVLAB_FIELDS(NoiseResult, tile_kl, precision_kl);
KVLAB_FIELDS(Progress, stage, fraction, scored_tokens, mean_kl, top1, peak_device_bytes,
             peak_host_bytes, steps);

KVLAB_FIELDS(JobKey, experiment_id, kind, sample, arm);
KVLAB_FIELDS(Capacity, memory_bytes, product_flops, attention_flops);
KVLAB_FIELDS(WorkerIdentity, id, name, device, engine, scripts, capacity, notice);
KVLAB_ONEOF(JobInput, (PrepareJob, prepare), (ArmBatch, batch), (ProbeJob, probes), (Span, noise),
            (DumpJob, dump));
KVLAB_FIELDS(Lease, attempt_id, duration_ms, job, input, restricted);
KVLAB_FIELDS(Offer, lease, drain, protocol);
KVLAB_ONEOF(Outcome, (BatchResult, batch), (Prepared, prepared), (ProbeResult, probes),
            (NoiseResult, noise), (DumpResult, dump), (Failure, failure));

KVLAB_FIELDS(JobCounts, waiting, queued, running, done, failed, cancelled);
KVLAB_FIELDS(SubmitOptions, priority, device, fresh, search_round, idempotency_key);
KVLAB_FIELDS(ExperimentSummary, id, name, model, overridden, state, jobs, submitted_ms, started_ms,
             finished_ms, failure, options, withdrawn);
KVLAB_FIELDS(Attempt, id, worker, device, state, started_ms, ended_ms, failure);
KVLAB_FIELDS(JobStatus, id, key, state, attempts, progress, waiting_for, reused, failure);
KVLAB_FIELDS(ExperimentStatus, summary, now_ms, fraction, seconds_left, workers_online, jobs,
             waiting_for);
KVLAB_FIELDS(WorkerStatus, worker, online, silent_seconds, jobs_done, job, progress, draining,
             peak_device_bytes, peak_host_bytes);
KVLAB_FIELDS(StoredExperiment, summary, experiment);
KVLAB_FIELDS(Change, summary, jobs);
KVLAB_FIELDS(ExperimentBytes, summary, bytes);
KVLAB_FIELDS(DiskUse, experiments, shared_bytes, total_bytes);
KVLAB_FIELDS(Deletion, experiments, total_bytes);

KVLAB_FIELDS(DumpFile, path, bytes);
KVLAB_FIELDS(DumpListing, files, model, device);
KVLAB_FIELDS(DumpPiece, file, offset, data);
KVLAB_FIELDS(DumpPart, listing, pieces);
KVLAB_FIELDS(DumpUpdate, status, part);

KVLAB_FIELDS(SpanTokens, arm, sample, figures, ids, text, offsets, ends);
KVLAB_FIELDS(Bits, keys, values, reading, reading_values, key_share);
KVLAB_FIELDS(GapShare, gap, closed, partial);
KVLAB_FIELDS(SpanRow, arm, sample, bits, figures, gaps, layers, usage, worker, device, reused,
             looks_ahead, clamped);
KVLAB_FIELDS(MixedSpan, sample, devices);
KVLAB_FIELDS(ProbeRow, sample, figure);
KVLAB_FIELDS(SpanKl, span_end, mean_kl);
KVLAB_FIELDS(Comparison, against, at_or_below, compared);
KVLAB_FIELDS(ArmSummary, arm, bits, spans_done, partial, figures, spans, comparisons, gaps,
             matched_key_recent, matched_value_recent, looks_ahead);
KVLAB_FIELDS(BarCount, name, met, missing);
KVLAB_FIELDS(BarOutcome, bar, verdict, needed, spans, counts, over_budget, reason);
KVLAB_FIELDS(ContextReport, condition, arms, bars, verdict);
KVLAB_FIELDS(Dimensions, caches, layer_count, text_tokens, shortest_context, shortest_length,
             context_share, longest_length, family, repeats);
KVLAB_FIELDS(Report, summary, experiment, model, spans, probes, noise, contexts, mixed_spans,
             engine, version, warnings, dimensions);

template <typename Message>
auto Decode(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) {
    Fail(ErrorKind::kInternal, "a stored {} is damaged", message.GetTypeName());
  }
  return FromProto(message);
}

}  // namespace

#define KVLAB_DEFINE_CONVERSIONS(Struct, Message) \
  v1::Message ToProto(const Struct& value) {      \
    v1::Message message;                          \
    Fields<Struct>::Write(value, message);        \
    return message;                               \
  }                                               \
  Struct FromProto(const v1::Message& message) {  \
    Struct value;                                 \
    Fields<Struct>::Read(message, value);         \
    return value;                                 \
  }
KVLAB_WIRE_TYPES(KVLAB_DEFINE_CONVERSIONS)

std::string Encode(const Experiment& experiment) { return ToProto(experiment).SerializeAsString(); }
std::string Encode(const Prepared& prepared) { return ToProto(prepared).SerializeAsString(); }
std::string Encode(const ArmBatch& batch) { return ToProto(batch).SerializeAsString(); }

Experiment DecodeExperiment(const std::string& bytes) { return Decode<v1::Experiment>(bytes); }
Prepared DecodePrepared(const std::string& bytes) { return Decode<v1::Prepared>(bytes); }

}  // namespace kvlab
