#pragma once

#include <cstddef>
#include <cstdint>

// The part of cuDNN 9's binary interface that kvlab uses, so that a build needs none of its files.
// tests/cuda/cudnn_numbers.cc checks these numbers against cuDNN's own header.
namespace kvlab::cuda::cudnn {

inline constexpr const char* kLibraryName = "libcudnn.so.9";
// cuDNN 9.15.0 is the first version whose attention accepts the number of keys at run time.
inline constexpr size_t kOldestVersion = 91500;

enum class Kind : int {
  kEngineConfig = 3,
  kHeuristics = 4,
  kPlan = 5,
  kGraph = 15,
  kVariantPack = 16,
  kTensor = 17,
  kAttention = 41,
};

enum class Attribute : int {
  kHeuristicsMode = 200,
  kHeuristicsGraph = 201,
  kHeuristicsResults = 202,
  kPlanEngineConfig = 401,
  kPlanWorkspaceSize = 402,
  kGraphHandle = 800,
  kGraphOperations = 801,
  kTensorAlignment = 900,
  kTensorDataType = 901,
  kTensorSizes = 902,
  kTensorStrides = 903,
  kTensorId = 906,
  kTensorByValue = 908,
  kPackIds = 1000,
  kPackPointers = 1001,
  kPackWorkspace = 1003,
  kQueries = 2800,
  kKeys = 2801,
  kValues = 2802,
  kOut = 2803,
  kLogSum = 2804,
  kScale = 2805,
  kQueryCount = 2809,
  kKeyCount = 2810,
};

// The type of an attribute's elements.
enum class Element : int {
  kHandle = 0,
  kDataType = 1,
  kBool = 2,
  kInt64 = 3,
  kPointer = 6,
  kHeuristicsMode = 8,
  kDescriptor = 15,
};

enum class DataType : int { kF32 = 0, kInt32 = 4, kBf16 = 9 };

inline constexpr int kHeuristicsModeA = 3;

// 0 means success. The thousands digit of any other status gives the category of the error.
using Status = int;
inline constexpr Status kBadParameter = 2000;
inline constexpr Status kNotSupported = 3000;
inline constexpr Status kInternalError = 4000;
inline constexpr Status kDeviceAllocationFailed = 4004;

struct Functions {
  size_t (*version)();
  const char* (*describe)(Status);
  Status (*create)(void** handle);
  Status (*destroy)(void* handle);
  Status (*set_stream)(void* handle, void* stream);
  Status (*create_descriptor)(Kind, void** descriptor);
  Status (*destroy_descriptor)(void* descriptor);
  Status (*set)(void* descriptor, Attribute, Element, int64_t count, const void* elements);
  Status (*get)(void* descriptor, Attribute, Element, int64_t room, int64_t* count, void* elements);
  Status (*finalize)(void* descriptor);
  Status (*execute)(void* handle, void* plan, void* pack);
};

}  // namespace kvlab::cuda::cudnn
