#pragma once

#include "engine/backend/backend.h"

namespace kvlab::cpu {

void DeltaRule(const DeltaRuleCall& call);

}  // namespace kvlab::cpu
