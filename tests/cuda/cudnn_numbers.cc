// Compiles only if cudnn_api.h agrees with cuDNN's own header.

#include <cudnn.h>

#include "engine/backend/cuda/cudnn_api.h"

#if CUDNN_VERSION >= 91500
namespace kvlab::cuda::cudnn {

constexpr bool Same(auto ours, auto theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs) && sizeof ours == sizeof theirs;
}

static_assert(Same(Kind::kEngineConfig, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
static_assert(Same(Kind::kHeuristics, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR));
static_assert(Same(Kind::kPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
static_assert(Same(Kind::kGraph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
static_assert(Same(Kind::kVariantPack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
static_assert(Same(Kind::kTensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
static_assert(Same(Kind::kAttention, CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR));
static_assert(Same(Attribute::kHeuristicsMode, CUDNN_ATTR_ENGINEHEUR_MODE));
static_assert(Same(Attribute::kHeuristicsGraph, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
static_assert(Same(Attribute::kHeuristicsResults, CUDNN_ATTR_ENGINEHEUR_RESULTS));
static_assert(Same(Attribute::kPlanEngineConfig, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
static_assert(Same(Attribute::kPlanWorkspaceSize, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
static_assert(Same(Attribute::kGraphHandle, CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
static_assert(Same(Attribute::kGraphOperations, CUDNN_ATTR_OPERATIONGRAPH_OPS));
static_assert(Same(Attribute::kTensorAlignment, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT));
static_assert(Same(Attribute::kTensorDataType, CUDNN_ATTR_TENSOR_DATA_TYPE));
static_assert(Same(Attribute::kTensorSizes, CUDNN_ATTR_TENSOR_DIMENSIONS));
static_assert(Same(Attribute::kTensorStrides, CUDNN_ATTR_TENSOR_STRIDES));
static_assert(Same(Attribute::kTensorId, CUDNN_ATTR_TENSOR_UNIQUE_ID));
static_assert(Same(Attribute::kTensorByValue, CUDNN_ATTR_TENSOR_IS_BY_VALUE));
static_assert(Same(Attribute::kPackIds, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS));
static_assert(Same(Attribute::kPackPointers, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS));
static_assert(Same(Attribute::kPackWorkspace, CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
static_assert(Same(Attribute::kQueries, CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC));
static_assert(Same(Attribute::kKeys, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC));
static_assert(Same(Attribute::kValues, CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC));
static_assert(Same(Attribute::kOut, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC));
static_assert(Same(Attribute::kLogSum, CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC));
static_assert(Same(Attribute::kScale, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC));
static_assert(Same(Attribute::kQueryCount, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC));
static_assert(Same(Attribute::kKeyCount, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC));
static_assert(Same(Element::kHandle, CUDNN_TYPE_HANDLE));
static_assert(Same(Element::kDataType, CUDNN_TYPE_DATA_TYPE));
static_assert(Same(Element::kBool, CUDNN_TYPE_BOOLEAN));
static_assert(Same(Element::kInt64, CUDNN_TYPE_INT64));
static_assert(Same(Element::kPointer, CUDNN_TYPE_VOID_PTR));
static_assert(Same(Element::kHeuristicsMode, CUDNN_TYPE_HEUR_MODE));
static_assert(Same(Element::kDescriptor, CUDNN_TYPE_BACKEND_DESCRIPTOR));
static_assert(Same(DataType::kF32, CUDNN_DATA_FLOAT));
static_assert(Same(DataType::kInt32, CUDNN_DATA_INT32));
static_assert(Same(DataType::kBf16, CUDNN_DATA_BFLOAT16));
static_assert(Same(kHeuristicsModeA, CUDNN_HEUR_MODE_A));
static_assert(Same(kBadParameter, CUDNN_STATUS_BAD_PARAM));
static_assert(Same(kNotSupported, CUDNN_STATUS_NOT_SUPPORTED));
static_assert(Same(kInternalError, CUDNN_STATUS_INTERNAL_ERROR));
static_assert(Same(kDeviceAllocationFailed, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED));

}  // namespace kvlab::cuda::cudnn
#endif
