#include <fmt/format.h>

#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "client/output/study.h"
#include "common/base/spelling.h"
#include "common/experiment/layers.h"
#include "common/job/scripts.h"
#include "common/reader/keywords.h"

namespace kvlab {
namespace {

using Lines = std::vector<std::string>;

std::string CodecText(const Codec& codec, const Experiment& experiment) {
  if (!codec.quantizes()) return codec.grid;
  std::string text = fmt::format("{} at {} bits", codec.grid, codec.rate());
  if (codec.scripted()) {
    text = "script " + NameByHash(experiment.scripts, codec.script);
    if (!codec.options.empty() && codec.options != "{}") text += " with options " + codec.options;
  }
  if (!codec.tables.empty()) text += ", tables " + NameByHash(experiment.table_sets, codec.tables);
  return text;
}

std::string SidesText(const std::optional<Quantizer>& keys, const std::optional<Quantizer>& values,
                      const std::optional<Eviction>& evict, bool keeps_all,
                      const Experiment& experiment) {
  Lines sides;
  const auto add = [&](const char* side, const Quantizer& quantizer) {
    sides.push_back(fmt::format("{}: {}", side, CodecText(quantizer.codec, experiment)));
    if (quantizer.keep.active()) {
      sides.back() += ", with some tokens stored as " + CodecText(quantizer.keep.high, experiment);
    }
  };
  if (keys) add("keys", *keys);
  if (values) add("values", *values);
  if (evict) {
    sides.push_back("evicts by " + (evict->scorer.scripted() ? CodecText(evict->scorer, experiment)
                                                             : evict->method));
  }
  if (keeps_all) sides.emplace_back("evicts nothing");
  return fmt::format("{}", fmt::join(sides, "; "));
}

// Describes an arm that uses a Python script, saved arrays or per-layer settings. For any other
// arm, the TOML file says enough.
void DescribeArm(const Arm& arm, const Experiment& experiment, Lines& lines) {
  if (arm.layers.empty() && !Scripted(arm) && !HasGivenTables(arm)) return;
  lines.push_back(
      fmt::format("Arm {}: {}", arm.name,
                  SidesText(arm.keys, arm.values, arm.evict, /*keeps_all=*/false, experiment)));
  for (const LayerRule& rule : arm.layers) {
    const std::string where = rule.each ? "each layer in turn"
                              : !rule.kind.empty()
                                  ? rule.kind + " layers"
                                  : fmt::format("layer {}", fmt::join(rule.at, ", "));
    lines.push_back(
        fmt::format("  in {}: {}", where,
                    SidesText(rule.keys, rule.values, rule.evict, rule.keeps_all, experiment)));
  }
}

std::string Appendix(const std::string& title, const std::string& contents) {
  return fmt::format("\n# ---- {} ----\n{}", Printable(title), PrintableLines(contents, "# "));
}

}  // namespace

Lines FrozenLines(const StoredExperiment& stored) {
  const auto& [summary, experiment] = stored;
  Lines lines = SetupLines(experiment);
  lines.insert(lines.begin(),
               fmt::format("Experiment {} ({}), submitted {}: {}", summary.id, summary.name,
                           TimeText(summary.submitted_ms), StateText(summary)));
  lines.push_back(fmt::format("Arms: {}", fmt::join(NamesOf(experiment.arms), ", ")));
  for (const Arm& arm : experiment.arms) DescribeArm(arm, experiment, lines);
  lines.push_back("Text SHA-256: " + experiment.text.sha256);
  for (const Script& script : experiment.scripts) {
    lines.push_back(fmt::format("Script {}, SHA-256: {}", script.name, script.sha256));
  }
  for (const TableSet& set : experiment.table_sets) {
    lines.push_back(fmt::format("Tables {}, SHA-256: {}", set.name, set.sha256));
  }
  return lines;
}

std::string RenderFrozen(const StoredExperiment& stored) {
  const Experiment& experiment = stored.experiment;
  Lines lines = FrozenLines(stored);
  lines.emplace_back("The file follows as it was submitted, before any override.");
  std::string text;
  for (const std::string& line : lines) text += fmt::format("# {}\n", Printable(line));
  text += '\n' + PrintableLines(experiment.file_text);
  for (const std::string& file : experiment.earlier_files) {
    text += Appendix("A file that it extends", file);
  }
  for (const Script& script : experiment.scripts) {
    text += Appendix("Script " + script.name, script.source);
  }
  return text;
}

}  // namespace kvlab
