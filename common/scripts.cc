#include "common/scripts.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "common/layers.h"

namespace kvlab {
namespace {

bool HasWord(std::string_view text, std::string_view word) {
  const auto in_name = [&](size_t at) {
    return at < text.size() &&
           (text[at] == '_' || std::isalnum(static_cast<unsigned char>(text[at])) != 0);
  };
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if ((at == 0 || !in_name(at - 1)) && !in_name(at + word.size())) return true;
  }
  return false;
}

bool Scripted(const Arm& arm) { return std::ranges::any_of(CodecsOf(arm), &Codec::scripted); }

}  // namespace

const Script& ScriptOf(const Codec& codec, const std::vector<Script>& scripts) {
  const auto found = std::ranges::find(scripts, codec.script, &Script::sha256);
  if (found == scripts.end()) Refuse("the experiment lacks the script {}", codec.script);
  return *found;
}

std::vector<Script> ScriptsOf(const Arm& arm, const Experiment& experiment) {
  std::vector<Script> scripts;
  for (const Codec* codec : CodecsOf(arm)) {
    if (codec->scripted() && std::ranges::count(scripts, codec->script, &Script::sha256) == 0) {
      scripts.push_back(ScriptOf(*codec, experiment.scripts));
    }
  }
  return scripts;
}

bool FitsByScript(const Codec& codec, const Experiment& experiment) {
  return codec.scripted() && codec.tables.empty() && experiment.calibration &&
         HasWord(ScriptOf(codec, experiment.scripts).source, "fit");
}

bool RunsScripts(const JobKey& job, const Experiment& experiment) {
  if (experiment.scripts.empty()) return false;
  return std::ranges::any_of(experiment.arms, [&](const Arm& arm) {
    if (job.kind == JobKind::kPrepare) {
      return std::ranges::any_of(
          CodecsOf(arm), [&](const Codec* codec) { return FitsByScript(*codec, experiment); });
    }
    const bool runs =
        job.kind == JobKind::kDump || (job.kind == JobKind::kArm && job.arm == arm.name);
    return runs && Scripted(arm);
  });
}

bool RunsScripts(const Lease& lease) {
  return (lease.prepare && RunsScripts(JobKey{}, lease.prepare->experiment)) ||
         (lease.arm && Scripted(lease.arm->arm)) || (lease.dump && Scripted(lease.dump->pass.arm));
}

}  // namespace kvlab
