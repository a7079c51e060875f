#include "common/reader/parser.h"

#include "common/base/spelling.h"
#include "common/experiment/attachments.h"
#include "common/experiment/checks.h"
#include "common/experiment/sample_label.h"
#include "common/experiment/sampling_checks.h"
#include "common/job/sample_file.h"
#include "common/reader/built_in.h"
#include "common/reader/text.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostFileMib = 1;

// Returns the name that the table uses for a key: kvlab's (`own`, the default) or transformers'.
std::string Spelling(const Fields& fields, const std::string& own, const std::string& other) {
  if (!fields.Has(other)) return own;
  if (fields.Has(own)) {
    fields.Blame(fields.Get(other), fmt::format("{} is another name for {}; give one", other, own));
  }
  return other;
}

RopeScaling ReadRope(const Fields& model) {
  const std::string key = Spelling(model, "rope", "rope_scaling");
  if (!model.Has(key)) return {};
  const Fields fields = model.Table(key, {"type", "factor", "trained_positions", "rope_type",
                                          "original_max_position_embeddings"});
  const bool yarn = fields.Choice(Spelling(fields, "type", "rope_type"), {"yarn", "linear"}) == 0;
  RopeScaling rope{yarn ? RopeKind::kYarn : RopeKind::kLinear, fields.Number("factor")};
  const std::string trained =
      Spelling(fields, "trained_positions", "original_max_position_embeddings");
  fields.Read(trained, rope.trained_positions);
  if (fields.Has(trained) && rope.trained_positions < 1) {
    fields.Expected(fields.Get(trained), "a whole number from 1");
  }
  return rope;
}

ModelSpec ReadModel(const Fields& fields, const fs::path& folder) {
  ModelSpec model{.source = LocateModel(fields.Text("source"), folder)};
  fields.Read("revision", model.revision);
  fields.ReadKeyword("weights", model.weights);
  model.rope = ReadRope(fields);
  return model;
}

TextSpec ReadTextSource(const Fields& fields, const fs::path& folder, const KeyLines& lines,
                        PendingSource& pending) {
  fields.Get("source");  // Refuses a missing key, which List() would take as an empty list.
  pending = LocateTexts(fields.List<std::string>("source"), folder,
                        lines.Locate(fields.PathOf("source")));
  return {.source = pending.name};
}

Spans ReadSpans(const Fields& fields) {
  fields.Get("context");
  fields.Get("ends");
  Spans spans{fields.List<int64_t>("context"), fields.Integer("scored"),
              fields.List<int64_t>("ends"), fields.List<double>("recall")};
  if (fields.Has("recall") && spans.recall.empty()) {
    fields.Blame(fields.Get("recall"), "recall is an empty list; allowed: one depth or more");
  }
  for (double& depth : spans.recall) depth += 0.0;  // Turns -0 into 0.
  return spans;
}

void ReadNeedles(const Fields& fields, Experiment& experiment) {
  fields.Get("context");
  const int64_t samples = fields.Integer("samples");
  if (samples < 1 || samples > kMaxSamples) {
    fields.Expected(fields.Get("samples"), fmt::format("a count from 1 to {}", kMaxSamples));
  }
  experiment.spans = {.contexts = fields.List<int64_t>("context"), .ends = SampleNumbers(samples)};
  Needles& needles = experiment.sample_source.emplace<Needles>();
  fields.Read("questions", needles.questions);
  fields.Read("distractors", needles.distractors);
  fields.Read("hops", needles.hops);
  fields.ReadKeyword("values", needles.values);
  fields.Read("seed", needles.seed);
}

void ReadSampling(const Fields& top, const fs::path& folder, const KeyLines& lines, Draft& draft) {
  Experiment& experiment = draft.experiment;
  const bool sample_file = top.Has("samples");
  if (sample_file) top.Forbid({"text", "spans", "needles"}, "beside [samples]");
  const Fields text = top.Table(sample_file ? "samples" : "text", {"source"});
  experiment.text = ReadTextSource(text, folder, lines, draft.text);
  if (sample_file) {
    experiment.sample_source = SampleFile{};
    experiment.spans = {.contexts = {0}};
  } else if (top.Has("needles")) {
    top.Forbid({"spans"}, "beside [needles]");
    ReadNeedles(top.Table("needles", {"context", "samples", "questions", "distractors", "hops",
                                      "values", "seed"}),
                experiment);
  } else {
    experiment.spans = ReadSpans(top.Table("spans", {"context", "scored", "ends", "recall"}));
  }
}

Probe ReadProbe(const Fields& fields, QuantizerReader& quantizers) {
  Probe probe{.name = fields.Text("name")};
  probe.kind = static_cast<ProbeKind>(fields.Choice("kind", Keywords(probe.kind)));
  const std::string where = fmt::format("in a probe of kind \"{}\"", Keyword(probe.kind));
  if (probe.kind == ProbeKind::kCoAttention) {
    fields.Forbid({"values"}, where);
    fields.Choice("groups", {"sign", "kmeans"});
    fields.ReadKeyword("groups", probe.groups);
    fields.Read("count", probe.count);
  } else {
    fields.Forbid({"groups", "count"}, where);
    fields.Get("values");
    probe.values = quantizers.ReadCodec(fields, "values", Side::kValues);
    if (!quantizers.sweep().picks().empty()) {
      fields.Blame(fields.Get("values"), "values has a list, and only an arm can sweep");
    }
  }
  return probe;
}

std::optional<int> ReadBarSpans(const Fields& fields) {
  const TomlValue& value = fields.Get("spans");
  if (fields.IsText("spans") && LowerAscii(value.text) == "most") return std::nullopt;
  if (value.type != TomlValue::Type::kInteger) fields.Expected(value, "a count, or \"most\"");
  return fields.Value<int>("spans");
}

Bar ReadBar(const Fields& fields) {
  Bar bar{.name = fields.Text("name"), .arms = fields.List<std::string>("arms")};
  if (!fields.Has("exact_at_least")) {
    bar.spans = ReadBarSpans(fields);
    fields.Forbid({"relative_to"}, "without exact_at_least");
  }
  if (fields.Has("arms") && bar.arms.empty())
    fields.Expected(fields.Get("arms"), "one arm or more");
  if (fields.Has("bits_at_most")) bar.bits_at_most = fields.Number("bits_at_most");
  if (fields.Has("value_bits_at_most"))
    bar.value_bits_at_most = fields.Number("value_bits_at_most");
  if (fields.Has("exact_at_least")) {
    fields.Forbid({"kl_at_most", "gap", "closes", "probe", "figure", "at_least"},
                  "beside exact_at_least: a bar has one test");
    fields.Forbid({"spans"}, "beside exact_at_least, which pools the samples");
    bar.test = BarTest::kExactAtLeast;
    bar.at_least = fields.Number("exact_at_least");
    fields.Read("relative_to", bar.relative_to);
  } else if (fields.Has("kl_at_most")) {
    fields.Forbid({"gap", "closes", "probe", "figure", "at_least"},
                  "beside kl_at_most: a bar has one test");
    bar.kl_at_most = fields.Text("kl_at_most");
  } else if (fields.Has("gap")) {
    fields.Forbid({"probe", "figure", "at_least"}, "beside gap: a bar has one test");
    bar.test = BarTest::kClosesGap;
    bar.gap = fields.Text("gap");
    bar.closes = fields.Number("closes");
  } else if (fields.Has("probe")) {
    fields.Forbid({"closes"}, "beside probe: a bar has one test");
    bar.test = BarTest::kProbeAtLeast;
    bar.probe = fields.Text("probe");
    bar.figure = LowerAscii(fields.Text("figure"));
    bar.at_least = fields.Number("at_least");
  } else {
    fields.Blame(fmt::format("bar {} has no test; allowed: kl_at_most, gap, probe, exact_at_least",
                             Quoted(bar.name)));
  }
  return bar;
}

struct Source {
  std::string text;
  std::string label;
  fs::path folder;
};

Source OpenSource(const std::string& name_or_file) {
  if (name_or_file == "-") {
    return {ReadText("/dev/stdin", kMostFileMib), "standard input", fs::current_path()};
  }
  std::error_code ignored;
  const fs::path file = name_or_file;
  const bool exists = fs::exists(file, ignored);
  // A built-in experiment wins over a folder of the same name, which often just holds its results.
  if (!exists || fs::is_directory(file, ignored)) {
    for (const BuiltIn& built_in : BuiltIns()) {
      if (built_in.name != LowerAscii(name_or_file)) continue;
      return {std::string(built_in.text), std::string(built_in.name), fs::current_path()};
    }
  }
  if (!exists) {
    Refuse("{} is neither a file nor a built-in experiment; {}", Quoted(name_or_file),
           Alternatives(name_or_file, NamesOf(BuiltIns())));
  }
  return {ReadText(file, kMostFileMib), name_or_file, fs::absolute(file).parent_path()};
}

}  // namespace

void ReadLists(const Fields& top, KeyLines& lines, QuantizerReader& quantizers, ArmGroups& groups,
               Experiment& experiment) {
  experiment.arms = ReadArms(top, lines, quantizers, groups);
  for (const Fields& probe : top.Tables("probe", {"name", "kind", "groups", "count", "values"})) {
    experiment.probes.push_back(ReadProbe(probe, quantizers));
  }
  for (const Fields& gap : top.Tables("gap", {"name", "from", "to"})) {
    experiment.gaps.push_back({gap.Text("name"), gap.Text("from"), gap.Text("to")});
  }
  for (const Fields& bar :
       top.Tables("bar", {"name", "spans", "arms", "kl_at_most", "gap", "closes", "probe", "figure",
                          "at_least", "bits_at_most", "value_bits_at_most", "exact_at_least",
                          "relative_to"})) {
    experiment.bars.push_back(ReadBar(bar));
  }
}

Fields TopLevel(const TomlValue& root, KeyLines& lines) {
  return {root,
          "",
          {"name", "description", "verdict", "model", "text", "spans", "samples", "needles",
           "calibration", "quantizer", "arm", "probe", "gap", "bar"},
          lines};
}

void ReadCalibration(const Fields& top, const fs::path& folder, const KeyLines& lines,
                     Draft& draft) {
  if (!top.Has("calibration")) return;
  const Fields fields = top.Table("calibration", {"source", "tokens"});
  draft.experiment.calibration = {ReadTextSource(fields, folder, lines, draft.calibration),
                                  fields.Integer("tokens")};
}

Draft ParseExperiment(std::string_view text, const std::string& label, const fs::path& folder) {
  const TomlValue root = ParseToml(text, label);
  KeyLines lines{.file = label};
  const Fields top = TopLevel(root, lines);
  Draft draft{.folder = folder};
  Experiment& experiment = draft.experiment;
  experiment.file_text = text;
  experiment.name = top.Text("name");
  top.Read("description", experiment.description);
  top.Read("verdict", experiment.verdict);
  experiment.model = ReadModel(
      top.Table("model", {"source", "revision", "weights", "rope", "rope_scaling"}), folder);
  draft.model_named_at = lines.Locate("model/source");
  ReadSampling(top, folder, lines, draft);
  ReadCalibration(top, folder, lines, draft);
  AttachmentReader attachments(folder, experiment);
  QuantizerReader quantizers(top, lines, attachments, {});
  ReadLists(top, lines, quantizers, draft.groups, experiment);
  for (Bar& bar : experiment.bars) bar.arms = ExpandGroups(bar.arms, draft.groups, bar.control());
  try {
    quantizers.CheckNamed();
    DropUnusedAttachments(experiment);
    CheckExperiment(experiment);
  } catch (const ExperimentFault& fault) {
    Refuse("{}: {}", lines.Locate(fault.path()), fault.what());
  }
  return draft;
}

Draft OpenExperiment(const std::string& name_or_file) {
  const Source source = OpenSource(name_or_file);
  return ParseExperiment(source.text, source.label, source.folder);
}

std::string LoadSamples(const std::string& text, const PendingSource& source,
                        Experiment& experiment) {
  if (source.locations.size() != 1) Refuse("{}: samples come from one file", source.named_at);
  experiment.spans.ends = SampleNumbers(std::ssize(ParseSampleFile(text, source.locations[0])));
  CheckExperiment(experiment);
  return OneSamplePerLine(text);
}

Draft Repeat(Experiment stored, int64_t id) {
  if (stored.dump()) Refuse("experiment {} is a dump; run `kvctl dump` again", id);
  Draft draft{.experiment = std::move(stored), .model_named_at = fmt::format("experiment {}", id)};
  draft.experiment.repeats = id;
  // When an [[arm]] lists several values for a setting, it expands into arms named "NAME-...", and
  // the stored experiment has only those. Regroup them by the prefixes of their names, so that
  // --arms NAME selects them all.
  const Words names = NamesOf(draft.experiment.arms);
  for (const std::string& name : names) {
    for (size_t end = name.find('-'); end != std::string::npos; end = name.find('-', end + 1)) {
      const std::string group = name.substr(0, end);
      if (std::ranges::count(names, group) == 0) draft.groups[group].push_back(name);
    }
  }
  return draft;
}

Draft OpenExtension(const Experiment& base, int64_t id, const std::string& name_or_file) {
  const Source source = OpenSource(name_or_file);
  return ParseExtension(base, id, source.text, source.label, source.folder);
}

}  // namespace kvlab
