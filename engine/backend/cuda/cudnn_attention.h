#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/backend/cuda/context.h"
#include "engine/backend/cuda/cudnn_library.h"
#include "engine/backend/views.h"

namespace kvlab::cuda {

// The arguments of attention without a mask, in bf16. All pointers must be aligned to 16 bytes.
struct UnmaskedCall {
  Heads queries;
  Heads keys;  // Only the first `*key_count` keys are read, whatever `keys.tokens` is.
  Heads values;
  const int32_t* query_count = nullptr;  // On the device, and equal to queries.tokens.
  const int32_t* key_count = nullptr;    // On the device.
  Heads out;
  float* log_sum = nullptr;   // [heads, queries]
  void* workspace = nullptr;  // Device memory of CudnnAttention::WorkspaceBytes() bytes.
};

// Runs attention through cuDNN, and caches cuDNN's execution plan for each set of tensor sizes.
class CudnnAttention {
 public:
  using Warn = std::function<void(const std::string&)>;

  // Throws if cuDNN cannot be loaded from `file`, or supports no head size of 64, 128 or 256.
  CudnnAttention(const Context& context, const std::string& file, int64_t shortest_span, Warn warn);

  // Returns a name such as "cuDNN 9.19.0". If only some head sizes are supported, it lists them.
  std::string Name() const;
  int64_t WorkspaceBytes() const { return workspace_bytes_; }

  // Whether cuDNN should attend over a span that has these keys. The first time that a span is too
  // long for cuDNN, this also warns.
  bool Takes(const Heads& keys);

  // Runs the attention in cuDNN. Returns false if cuDNN refuses the call's sizes or gives a wrong
  // result for them, and warns the first time for those sizes. After the first run with new sizes,
  // it calls `is_right`, which must wait for the GPU and say whether the result is right. If
  // `is_right` cannot tell, it returns nothing, and the next run with those sizes is checked again.
  bool Attend(const UnmaskedCall& call, const std::function<std::optional<bool>()>& is_right);
  bool was_wrong() const { return was_wrong_; }

 private:
  // The last element is cuDNN's execution plan. The others are the descriptors that it refers to,
  // which must exist whenever it is executed.
  using Plan = std::vector<cudnn::Object>;
  using Sizes = std::array<int64_t, 11>;

  Plan MakePlan(const UnmaskedCall& call) const;
  void Execute(const Plan& plan, const UnmaskedCall& call) const;

  cudaStream_t stream_;
  int64_t workspace_bytes_;
  int64_t shortest_span_;
  bool warned_of_length_ = false;
  bool was_wrong_ = false;
  Warn warn_;
  cudnn::Library library_;
  std::vector<int> head_sizes_;
  std::map<Sizes, Plan> plans_;  // A plan is empty if cuDNN cannot be used for its sizes.
};

}  // namespace kvlab::cuda
