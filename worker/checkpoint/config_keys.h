#pragma once

#include "worker/checkpoint/config.h"
#include "worker/checkpoint/json_fields.h"

namespace kvlab {

// Warns of the keys of config.json that nothing has read by now, but for those known to change no
// figure. `text` is the text model's part of `root`, and may be all of it.
void WarnOfUnreadKeys(const JsonField& root, const JsonField& text, ModelConfig& config);

}  // namespace kvlab
