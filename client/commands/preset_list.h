#pragma once

#include <string>

#include "client/commands/commands.h"

namespace kvlab {

// What `kvctl quantizers` prints. It says on standard error why a preset does not fit the head.
std::string ListPresets(const Options& options);

}  // namespace kvlab
