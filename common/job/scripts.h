#pragma once

#include <vector>

#include "common/job/lease.h"

namespace kvlab {

// Whether the arm uses a script anywhere, to quantize or to score tokens for eviction.
bool Scripted(const Arm& arm);
// Whether the arm quantizes with a Python script. If so, its bits are as the script reports them.
bool QuantizesByScript(Arm arm);

const Script& ScriptOf(const Codec& codec, const std::vector<Script>& scripts);

std::vector<Script> ScriptsOf(const Arm& arm, const Experiment& experiment);

// Guesses from its source whether a Python script defines fit(). Any use of the bare name `fit`
// counts, and so does `import *`, because a wrong "no" would make the arm's jobs fail.
bool MayDefineFit(const Script& script);

// Whether the experiment's first job must run this quantizer's script, to call its fit() function.
bool FitsByScript(const Codec& codec, const Experiment& experiment);

bool RunsScripts(const JobKey& job, const Experiment& experiment);
bool RunsScripts(const JobInput& input);

// Whether a worker with that trust may run an experiment's scripts. `restricted` means that the
// experiment was submitted from another machine than the coordinator's.
inline bool MayRunScripts(ScriptTrust trust, bool restricted) {
  return trust == ScriptTrust::kAll || (trust == ScriptTrust::kLocal && !restricted);
}

}  // namespace kvlab
