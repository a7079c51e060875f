#pragma once

#include <filesystem>
#include <string>

#include "client/connection/daemon.h"

namespace kvlab {

// The coordinator and the worker that kvctl starts when it is given no server.
struct LocalLab {
  std::string address;
  Daemon server;
  Daemon worker;
};

// Creates the lab's folders under `state`, but starts neither the coordinator nor the worker.
LocalLab MakeLocalLab(const std::filesystem::path& state, const std::filesystem::path& programs);

}  // namespace kvlab
