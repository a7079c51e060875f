#pragma once

#include <functional>
#include <string>

#include "client/connection/coordinator.h"

namespace kvlab {

// Serves the lab's pages on 127.0.0.1 until the process ends, and passes their URL to
// `on_listening`. Port 0 picks any free port. Throws kUnavailable if it cannot listen.
void ServeLab(Coordinator& coordinator, int port,
              const std::function<void(const std::string&)>& on_listening);

}  // namespace kvlab
