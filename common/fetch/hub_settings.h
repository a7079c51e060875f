#pragma once

#include <filesystem>
#include <string>

#include "common/fetch/http.h"

namespace kvlab {

struct HubSettings {
  std::string endpoint;  // With no slash at its end.
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  RetryPolicy retry;

  // From the variables and the token file that huggingface_hub reads; see docs/models.md.
  static HubSettings FromEnvironment();
};

}  // namespace kvlab
