#pragma once

#include "engine/backend/attention.h"

namespace kvlab::cpu {

// Backend::Attend, on all threads.
void Attend(const AttentionCall& call);

}  // namespace kvlab::cpu
