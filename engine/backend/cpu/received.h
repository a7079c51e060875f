#pragma once

#include "engine/backend/attention.h"

namespace kvlab::cpu {

// Backend::AddAttentionReceived, on all threads. The sums do not depend on how many there are.
void AddAttentionReceived(const ReceivedCall& call);

}  // namespace kvlab::cpu
