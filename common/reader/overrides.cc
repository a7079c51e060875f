#include "common/reader/overrides.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <utility>

#include "common/base/spelling.h"
#include "common/experiment/attachments.h"
#include "common/experiment/checks.h"
#include "common/experiment/sample_label.h"
#include "common/reader/keywords.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSmokeCalibrationTokens = 512;
constexpr int64_t kUsualCalibrationTokens = 4096;

Words SplitList(std::string_view flag, const std::string& list) {
  Words items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream >> std::ws, item, ',');) {
    item.erase(item.find_last_not_of(" \t") + 1);
    items.push_back(item);
  }
  if (items.empty()) Refuse("{} is empty", flag);
  return items;
}

bool ParseNumber(std::string_view text, auto& number) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && stop == text.data() + text.size();
}

int64_t ParseCount(std::string_view flag, const std::string& text) {
  int64_t count = 0;
  // Leading zeros are refused, to catch "72,000", which a list would split into 72 and 000.
  if (!ParseNumber(text, count) || count < 1 || text.starts_with('0')) {
    Refuse("{} has {}; allowed: a whole number from 1, in plain digits such as 72000", flag,
           Quoted(text));
  }
  return count;
}

std::vector<int64_t> ParseCounts(std::string_view flag, const std::string& list) {
  std::vector<int64_t> counts;
  for (const std::string& item : SplitList(flag, list)) counts.push_back(ParseCount(flag, item));
  return counts;
}

std::vector<double> ParseDepths(const std::string& list) {
  std::vector<double> depths;
  if (LowerAscii(list) == "none") return depths;
  for (const std::string& item : SplitList("--recall", list)) {
    double depth = 0;
    if (!ParseNumber(item, depth)) {
      Refuse("--recall has {}; allowed: numbers from 0 to 1 such as 0.1,0.9, or none alone",
             Quoted(item));
    }
    depths.push_back(depth + 0.0);  // Turns -0 into 0.
  }
  return depths;
}

// Parses "model" or TYPE:FACTOR[:TRAINED_POSITIONS]. CheckExperiment() checks the ranges.
RopeScaling ParseRopeFlag(const std::string& text) {
  if (LowerAscii(text) == "model") return {};
  Words parts;
  std::istringstream stream(LowerAscii(text) + ':');
  for (std::string part; std::getline(stream, part, ':');) parts.push_back(part);
  RopeScaling rope{parts[0] == "yarn" ? RopeKind::kYarn : RopeKind::kLinear};
  const bool trained = parts.size() == 3 && ParseNumber(parts[2], rope.trained_positions) &&
                       rope.trained_positions > 0;
  if ((parts[0] == "yarn" || parts[0] == "linear") && (parts.size() == 2 || trained) &&
      ParseNumber(parts[1], rope.factor)) {
    return rope;
  }
  Refuse(
      "--rope is {}; allowed: model, or yarn or linear with a factor and perhaps the trained "
      "positions, such as yarn:4 or yarn:4:32768",
      Quoted(text));
}

// Each function below whose name starts with Override returns whether it changed the experiment.

bool OverrideModel(Draft& draft, const std::string& source, const fs::path& folder) {
  ModelSpec& model = draft.experiment.model;
  const std::string location = LocateModel(source, folder);
  if (location == model.source) return false;
  model.source = location;
  model.revision.clear();
  draft.model_named_at = "--model";
  return true;
}

bool OverrideWeights(ModelSpec& model, const std::string& word) {
  const Words words = Keywords(model.weights);
  const auto found = std::ranges::find(words, LowerAscii(word));
  if (found == words.end()) Refuse("--weights is {}; {}", Quoted(word), Alternatives(word, words));
  const auto weights = static_cast<Weights>(found - words.begin());
  return std::exchange(model.weights, weights) != weights;
}

bool OverrideText(TextSpec& text, PendingSource& pending, const char* flag, const Words& sources,
                  const fs::path& folder) {
  if (sources.empty()) return false;
  if (std::ranges::count(sources, "") > 0) Refuse("{} is empty", flag);
  PendingSource located = LocateTexts(sources, folder, flag);
  if (located.locations == pending.locations) return false;
  pending = std::move(located);
  text.source = pending.name;
  return true;
}

bool OverrideCalibration(Draft& draft, const Overrides& overrides, const fs::path& folder) {
  std::optional<Calibration>& calibration = draft.experiment.calibration;
  if (!calibration && overrides.calibration.empty()) {
    if (overrides.calibration_tokens)
      Refuse("--calibration-tokens needs --calibration, as the experiment has no [calibration]");
    return false;
  }
  if (!calibration) calibration = Calibration{.tokens = kUsualCalibrationTokens};
  int64_t tokens = overrides.smoke ? kSmokeCalibrationTokens : calibration->tokens;
  if (overrides.calibration_tokens)
    tokens = ParseCount("--calibration-tokens", *overrides.calibration_tokens);
  const bool resized = std::exchange(calibration->tokens, tokens) != tokens;
  const bool replaced = OverrideText(calibration->text, draft.calibration, "--calibration",
                                     overrides.calibration, folder);
  return resized || replaced;
}

bool OverrideSamples(Draft& draft, const std::string& file, const fs::path& folder) {
  Experiment& experiment = draft.experiment;
  const bool other = OverrideText(experiment.text, draft.text, "--samples", {file}, folder);
  if (!other && experiment.has_sample_file()) return false;
  experiment.text.sha256.clear();
  experiment.sample_source = SampleFile{};
  experiment.spans = {.contexts = {0}};
  // A bar's required number of spans was chosen for the old spans or samples. Clearing it makes the
  // bar require more than half of the new samples.
  for (Bar& bar : experiment.bars) bar.spans.reset();
  return true;
}

void RefuseIdleFlags(const Experiment& experiment, const Overrides& overrides) {
  if (!experiment.has_answers()) return;
  if (overrides.scored || overrides.ends || overrides.recall) {
    Refuse("--scored, --ends and --recall are for [spans], and this run scores answers");
  }
  if (experiment.has_sample_file() && (overrides.context || !overrides.text.empty())) {
    Refuse("--text and --context have no meaning for a file of samples; --samples names another");
  }
}

bool OverrideSpans(Experiment& experiment, const Overrides& overrides) {
  if (experiment.has_sample_file()) return false;
  const Spans& registered = experiment.spans;
  Spans spans = overrides.smoke ? Spans{{768}, /*scored=*/256, /*ends=*/{1024, 2048}} : registered;
  if (overrides.smoke && experiment.needles()) spans = {spans.contexts, 0, SampleNumbers(2)};
  if (overrides.context) spans.contexts = ParseCounts("--context", *overrides.context);
  if (overrides.scored) spans.scored = ParseCount("--scored", *overrides.scored);
  if (overrides.ends) spans.ends = ParseCounts("--ends", *overrides.ends);
  spans.recall = overrides.recall ? ParseDepths(*overrides.recall) : registered.recall;
  if (spans.scored == registered.scored &&
      std::ranges::is_permutation(spans.recall, registered.recall) &&
      std::ranges::is_permutation(spans.ends, registered.ends) &&
      std::ranges::is_permutation(spans.contexts, registered.contexts)) {
    return false;
  }
  const int64_t before = std::ssize(registered.ends);
  const int64_t after = std::ssize(spans.ends);
  for (Bar& bar : experiment.bars) {
    if (bar.spans) bar.spans = static_cast<int>((*bar.spans * after + before - 1) / before);
  }
  experiment.spans = spans;
  return true;
}

bool OverrideArms(Experiment& experiment, const ArmGroups& groups, const std::string& list) {
  std::vector<Arm>& arms = experiment.arms;
  const Words known = NamesOf(arms);
  const Words wanted = ExpandGroups(SplitList("--arms", list), groups);
  for (const std::string& name : wanted) {
    if (std::ranges::count(known, name) > 0) continue;
    Refuse("--arms has {}; {}", Quoted(name), Alternatives(name, known));
  }
  const auto left_out = [&](const Arm& arm) { return std::ranges::count(wanted, arm.name) == 0; };
  for (const Arm& arm : arms) {
    const auto matches_it = [&](const Arm& other) {
      return !left_out(other) &&
             (other.keys.keep.match_bits == arm.name || other.values.keep.match_bits == arm.name);
    };
    if (left_out(arm) && std::ranges::any_of(arms, matches_it))
      experiment.matched_arms.push_back(arm);
  }
  return std::erase_if(arms, left_out) > 0;
}

}  // namespace

Draft ApplyOverrides(Draft draft, const Overrides& overrides, const fs::path& folder) {
  Experiment& experiment = draft.experiment;
  const auto note = [&](const char* what, bool changed) {
    if (changed && std::ranges::count(experiment.overridden, what) == 0) {
      experiment.overridden.emplace_back(what);
    }
  };
  note("model", overrides.model && OverrideModel(draft, *overrides.model, folder));
  note("weights", overrides.weights && OverrideWeights(experiment.model, *overrides.weights));
  const RopeScaling rope = overrides.rope ? ParseRopeFlag(*overrides.rope) : experiment.model.rope;
  note("rope", std::exchange(experiment.model.rope, rope) != rope);
  note("samples", overrides.samples && OverrideSamples(draft, *overrides.samples, folder));
  RefuseIdleFlags(experiment, overrides);
  note("text", OverrideText(experiment.text, draft.text, "--text", overrides.text, folder));
  note("calibration", OverrideCalibration(draft, overrides, folder));
  note("spans", OverrideSpans(experiment, overrides));
  if (std::ranges::any_of(experiment.overridden, [](const auto& what) { return what != "arms"; })) {
    for (Arm& arm : experiment.arms) arm.reported_kl.clear();
  }
  note("arms", overrides.arms && OverrideArms(experiment, draft.groups, *overrides.arms));
  DropUnusedAttachments(experiment);
  experiment.smoke |= overrides.smoke;
  try {
    CheckExperiment(experiment);
  } catch (const ExperimentFault& fault) {
    Refuse("with these overrides, {}", fault.what());
  }
  return draft;
}

}  // namespace kvlab
