#pragma once

#include <vector>

#include "common/job/lease.h"

// Which jobs run a user's code.
namespace kvlab {

// Whether the arm uses a script anywhere, to quantize or to score tokens for eviction.
bool Scripted(const Arm& arm);
// Whether a script quantizes for the arm. If so, kvlab takes the script's count of bits on trust.
bool QuantizesByScript(Arm arm);

// Fails if `scripts` lacks the one that `codec` names.
const Script& ScriptOf(const Codec& codec, const std::vector<Script>& scripts);

// Those of the experiment's scripts that the arm names.
std::vector<Script> ScriptsOf(const Arm& arm, const Experiment& experiment);

// Guesses from the source, and errs towards yes: `import *` counts, and so does the name `fit`
// outside comments and strings, unless it is an attribute. If it misses one, the arm's job fails.
bool MayDefineFit(const Script& script);

// Whether the prepare job calls this codec's script.
bool FitsByScript(const Codec& codec, const Experiment& experiment);

bool RunsScripts(const JobKey& job, const Experiment& experiment);
bool RunsScripts(const JobInput& input);

// `restricted`: the experiment was submitted from another machine than the coordinator's.
inline bool MayRunScripts(ScriptTrust trust, bool restricted) {
  return trust == ScriptTrust::kAll || (trust == ScriptTrust::kLocal && !restricted);
}

}  // namespace kvlab
