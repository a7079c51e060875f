#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/experiment.h"

// `match_bits` in a keep rule: a window sized to cost what another arm costs.
namespace kvlab {

// The arm that a `match_bits` names, whether or not it runs. Null if there is none.
const Arm* FindMatchedArm(const Experiment& experiment, const std::string& name);

// The largest `recent`, up to `length`, at which `quantizer` costs no more than `target` on a span
// of `length` tokens. Empty if there is none.
std::optional<int64_t> LargestRecent(Quantizer quantizer, const Quantizer& target, int head_dim,
                                     int64_t length);

// `arm` as it runs at `context`: with `recent` in place of `match_bits`. The experiment must have
// passed CheckFitsHead().
Arm ResolveArm(const Experiment& experiment, Arm arm, int head_dim, int64_t context);

}  // namespace kvlab
