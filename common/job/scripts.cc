#include "common/job/scripts.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "common/experiment/layers.h"

namespace kvlab {
namespace {

bool InName(unsigned char c) { return c == '_' || c >= 0x80 || std::isalnum(c) != 0; }

// Returns the length of the Python comment, string, word or other character that starts `code`.
size_t TokenLength(std::string_view code) {
  if (code.front() == '#') return std::min(code.find('\n'), code.size());
  if (InName(code.front())) return std::ranges::find_if_not(code, InName) - code.begin();
  if (code.front() != '"' && code.front() != '\'') return 1;
  const bool triple = code.starts_with(std::string(3, code.front()));
  const std::string_view quote = code.substr(0, triple ? 3 : 1);
  for (size_t at = quote.size(); at < code.size(); at += code[at] == '\\' ? 2 : 1) {
    if (code.substr(at).starts_with(quote)) return at + quote.size();
    if (!triple && code[at] == '\n') return at;
  }
  return code.size();
}

}  // namespace

bool Scripted(const Arm& arm) { return std::ranges::any_of(CodecsOf(arm), &Codec::scripted); }

bool QuantizesByScript(Arm arm) {
  arm.evict.reset();
  for (LayerRule& rule : arm.layers) rule.evict.reset();
  return Scripted(arm);
}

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

bool MayDefineFit(const Script& script) {
  std::string_view previous;
  for (std::string_view code = script.source; !code.empty();) {
    const std::string_view token = code.substr(0, TokenLength(code));
    code.remove_prefix(token.size());
    if ((token == "fit" && previous != ".") || (token == "*" && previous == "import")) return true;
    if (token != " " && token != "\t") previous = token;
  }
  return false;
}

bool FitsByScript(const Codec& codec, const Experiment& experiment) {
  return codec.scripted() && codec.tables.empty() && experiment.calibration &&
         MayDefineFit(ScriptOf(codec, experiment.scripts));
}

bool RunsScripts(const JobKey& job, const Experiment& experiment) {
  if (experiment.scripts.empty()) return false;
  return std::ranges::any_of(experiment.arms, [&](const Arm& arm) {
    if (job.kind == JobKind::kPrepare) {
      return std::ranges::any_of(
          CodecsOf(arm), [&](const Codec* codec) { return FitsByScript(*codec, experiment); });
    }
    const bool runs = experiment.is_survey() || job.kind == JobKind::kDump ||
                      (job.kind == JobKind::kArm && job.arm == arm.name);
    return runs && Scripted(arm);
  });
}

bool RunsScripts(const JobInput& input) {
  if (const auto* job = std::get_if<PrepareJob>(&input)) return RunsScripts({}, job->experiment);
  if (const auto* job = std::get_if<ArmBatch>(&input))
    return std::ranges::any_of(job->arms, Scripted);
  if (const auto* job = std::get_if<ProbeJob>(&input))
    return std::ranges::any_of(job->arms, Scripted);
  return std::holds_alternative<DumpJob>(input) && Scripted(std::get<DumpJob>(input).pass.arm);
}

}  // namespace kvlab
