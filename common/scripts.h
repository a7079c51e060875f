#pragma once

#include <string>
#include <vector>

#include "common/lease.h"

// Which jobs run a user's code.
namespace kvlab {

// Fails if `scripts` lacks the one that `codec` names.
const Script& ScriptOf(const Codec& codec, const std::vector<Script>& scripts);

// Those of the experiment's scripts that the arm names.
std::vector<Script> ScriptsOf(const Arm& arm, const Experiment& experiment);

// Whether the prepare job calls this codec's script. Only Python can tell whether a file defines
// `fit`, so any file that has the word counts.
bool FitsByScript(const Codec& codec, const Experiment& experiment);

bool RunsScripts(const JobKey& job, const Experiment& experiment);
bool RunsScripts(const Lease& lease);

// `restricted`: the experiment was submitted from another machine than the coordinator's.
inline bool MayRunScripts(ScriptTrust trust, bool restricted) {
  return trust == ScriptTrust::kAll || (trust == ScriptTrust::kLocal && !restricted);
}

}  // namespace kvlab
