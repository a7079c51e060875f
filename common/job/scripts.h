#pragma once

#include <string>
#include <vector>

#include "common/job/lease.h"

// Which jobs run a user's code.
namespace kvlab {

// In any layer, side or copy.
bool Scripted(const Arm& arm);
// Its bits are then a script's word. A script that only scores tokens states none.
bool QuantizesByScript(Arm arm);

// Fails if `scripts` lacks the one that `codec` names.
const Script& ScriptOf(const Codec& codec, const std::vector<Script>& scripts);

// Those of the experiment's scripts that the arm names.
std::vector<Script> ScriptsOf(const Arm& arm, const Experiment& experiment);

// Only Python can tell, so this errs towards yes: `import *` counts, and so does the name `fit`
// outside comments and strings, unless it is an attribute. An arm's job refuses a `fit` it missed.
bool MayDefineFit(const Script& script);

// Whether the prepare job calls this codec's script.
bool FitsByScript(const Codec& codec, const Experiment& experiment);

bool RunsScripts(const JobKey& job, const Experiment& experiment);
bool RunsScripts(const Lease& lease);

// `restricted`: the experiment was submitted from another machine than the coordinator's.
inline bool MayRunScripts(ScriptTrust trust, bool restricted) {
  return trust == ScriptTrust::kAll || (trust == ScriptTrust::kLocal && !restricted);
}

}  // namespace kvlab
