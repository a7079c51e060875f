#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/backend/cuda/context.h"
#include "engine/backend/cuda/cudnn_library.h"
#include "engine/backend/views.h"

namespace kvlab::cuda {

// Attention with no mask, in bf16. Everything is aligned to 16 bytes.
struct UnmaskedCall {
  Heads queries;
  Heads keys;  // Only the first `key_count` are read, so one plan serves a whole span.
  Heads values;
  const int32_t* query_count = nullptr;  // On the device, and equal to queries.tokens.
  const int32_t* key_count = nullptr;    // On the device.
  Heads out;
  float* log_sum = nullptr;   // [heads, queries]
  void* workspace = nullptr;  // It has WorkspaceBytes() bytes.
};

// cuDNN's attention on a context's stream, with the plans made so far.
class CudnnAttention {
 public:
  using Warn = std::function<void(const std::string&)>;

  // Fails as cudnn::Library does, and if the library takes none of the usual head sizes.
  CudnnAttention(const Context& context, const std::string& file, Warn warn);

  // Returns a name such as "cuDNN 9.19.0", with the supported head sizes if some are missing.
  std::string Name() const;
  int64_t WorkspaceBytes() const { return workspace_bytes_; }

  // Returns false, with nothing queued, for sizes that cuDNN refuses. It warns of each once.
  bool Attend(const UnmaskedCall& call);

 private:
  // The last object is the plan itself, and the others are the descriptors that it refers to.
  using Plan = std::vector<cudnn::Object>;
  using Sizes = std::array<int64_t, 11>;

  Plan MakePlan(const UnmaskedCall& call) const;
  // Returns an empty plan if cuDNN refuses these sizes.
  const Plan& PlanFor(const UnmaskedCall& call);

  cudaStream_t stream_;
  int64_t workspace_bytes_;
  Warn warn_;
  cudnn::Library library_;
  std::vector<int> head_sizes_;
  std::map<Sizes, Plan> plans_;
};

}  // namespace kvlab::cuda
