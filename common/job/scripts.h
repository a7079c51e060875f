#pragma once

#include <vector>

#include "common/job/lease.h"

// Which jobs run a user's code.
namespace kvlab {

// Whether the arm uses a script anywhere, to quantize or to score tokens for eviction.
bool Scripted(const Arm& arm);
// Whether a script quantizes for the arm. If so, kvlab takes the script's count of bits on trust.
bool QuantizesByScript(Arm arm);

// Returns the script that `codec` names, and fails if it is not among `scripts`.
const Script& ScriptOf(const Codec& codec, const std::vector<Script>& scripts);

// Those of the experiment's scripts that the arm names.
std::vector<Script> ScriptsOf(const Arm& arm, const Experiment& experiment);

// Whether the script seems to define `fit`. It errs towards yes: `import *` counts, and so does the
// name `fit` outside comments and strings, unless it is an attribute. A miss fails the arm's job.
bool MayDefineFit(const Script& script);

// Whether the prepare job calls this codec's script.
bool FitsByScript(const Codec& codec, const Experiment& experiment);

bool RunsScripts(const JobKey& job, const Experiment& experiment);
bool RunsScripts(const JobInput& input);

// Whether a worker with that trust may run an experiment's scripts. `restricted` means that the
// experiment was submitted from another machine than the coordinator's.
inline bool MayRunScripts(ScriptTrust trust, bool restricted) {
  return trust == ScriptTrust::kAll || (trust == ScriptTrust::kLocal && !restricted);
}

}  // namespace kvlab
