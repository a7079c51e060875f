// A stand-in for libcudnn, loaded as the real one is. It has only unmasked attention, and ends the
// process over any argument that cuDNN's manual rules out or leaves undefined.

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/backend/cuda/cudnn_api.h"
#include "engine/backend/cuda/instructions.cuh"
#include "tests/cuda/shim/control.h"
#include "tests/cuda/shim/device.h"

namespace kvlab::shim {
namespace {

using cuda::cudnn::Attribute;
using cuda::cudnn::DataType;
using cuda::cudnn::Element;
using cuda::cudnn::Kind;
using cuda::cudnn::Status;
using Numbers = std::vector<int64_t>;

constexpr int64_t kWorkspaceBytes = 4096;

void Require(bool holds, const std::string& rule) {
  if (!holds) Fault("cuDNN: " + rule);
}

struct Descriptor;
std::set<const Descriptor*> alive;

struct Descriptor {
  static Descriptor& At(int64_t address) {
    auto* descriptor = std::bit_cast<Descriptor*>(address);
    Require(alive.contains(descriptor), "a descriptor is gone");
    return *descriptor;
  }

  const Numbers& All(Attribute name) const {
    Require(attributes.contains(name), "attribute " + std::to_string(static_cast<int>(name)));
    return attributes.at(name);
  }
  int64_t One(Attribute name) const {
    Require(All(name).size() == 1, "an attribute takes one element");
    return All(name)[0];
  }
  const Descriptor& Part(Attribute name, Kind wanted) const {
    const Descriptor& part = At(One(name));
    Require(part.kind == wanted && part.finalized, "a part is of the wrong kind, or not finalized");
    return part;
  }

  Kind kind;
  bool finalized = false;
  bool usable = true;  // Of an engine.
  std::map<Attribute, Numbers> attributes;
};

// Which descriptors take an attribute, and in what elements.
std::pair<Kind, Element> Signature(Attribute name) {
  switch (name) {
    case Attribute::kHeuristicsMode:
      return {Kind::kHeuristics, Element::kHeuristicsMode};
    case Attribute::kHeuristicsGraph:
    case Attribute::kHeuristicsResults:
      return {Kind::kHeuristics, Element::kDescriptor};
    case Attribute::kPlanEngineConfig:
      return {Kind::kPlan, Element::kDescriptor};
    case Attribute::kPlanWorkspaceSize:
      return {Kind::kPlan, Element::kInt64};
    case Attribute::kGraphHandle:
      return {Kind::kGraph, Element::kHandle};
    case Attribute::kGraphOperations:
      return {Kind::kGraph, Element::kDescriptor};
    case Attribute::kTensorDataType:
      return {Kind::kTensor, Element::kDataType};
    case Attribute::kTensorByValue:
      return {Kind::kTensor, Element::kBool};
    case Attribute::kTensorAlignment:
    case Attribute::kTensorSizes:
    case Attribute::kTensorStrides:
    case Attribute::kTensorId:
      return {Kind::kTensor, Element::kInt64};
    case Attribute::kPackIds:
      return {Kind::kVariantPack, Element::kInt64};
    case Attribute::kPackPointers:
    case Attribute::kPackWorkspace:
      return {Kind::kVariantPack, Element::kPointer};
    default:
      return {Kind::kAttention, Element::kDescriptor};
  }
}

// [batch, head, token, direction]
struct Tensor {
  Tensor(const Descriptor& operation, Attribute role, DataType wanted)
      : source(operation.Part(role, Kind::kTensor)),
        sizes(source.All(Attribute::kTensorSizes)),
        strides(source.All(Attribute::kTensorStrides)),
        element_bytes(wanted == DataType::kBf16 ? 2 : 4),
        by_value(role == Attribute::kScale) {
    Require(source.One(Attribute::kTensorDataType) == static_cast<int>(wanted), "a tensor's type");
    Require(source.One(Attribute::kTensorByValue) == by_value, "only the scale is on the host");
    Require(sizes.size() == strides.size() && (by_value || sizes.size() == 4), "a tensor's rank");
    Require(std::ranges::min(sizes) > 0 && std::ranges::min(strides) > 0, "a tensor is empty");
    Require(sizes[0] == 1 && strides.back() == 1, "the batch, or the last stride");
    if (wanted != DataType::kBf16) return;
    Require(strides[1] % 8 == 0 && strides[2] % 8 == 0, "vectors must be aligned to 16 bytes");
  }

  void Bind(const Descriptor& pack) {
    const Numbers& ids = pack.All(Attribute::kPackIds);
    const auto found = std::ranges::find(ids, source.One(Attribute::kTensorId));
    Require(found != ids.end(), "a tensor has no pointer");
    const int64_t address = pack.All(Attribute::kPackPointers).at(found - ids.begin());
    Require(address % source.One(Attribute::kTensorAlignment) == 0, "a pointer is misaligned");
    data = std::bit_cast<char*>(address);
    int64_t last = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    Require(IsDeviceMemory(data, (last + 1) * element_bytes) != by_value, "a tensor's memory");
  }

  template <typename T>
  T* At(int64_t head = 0, int64_t token = 0) const {
    return reinterpret_cast<T*>(data) + head * strides[1] + token * strides[2];
  }

  const Descriptor& source;
  Numbers sizes;
  Numbers strides;
  int64_t element_bytes;
  bool by_value;
  char* data = nullptr;
};

struct Attention {
  explicit Attention(const Descriptor& operation)
      : queries(operation, Attribute::kQueries, DataType::kBf16),
        keys(operation, Attribute::kKeys, DataType::kBf16),
        values(operation, Attribute::kValues, DataType::kBf16),
        out(operation, Attribute::kOut, DataType::kBf16),
        log_sum(operation, Attribute::kLogSum, DataType::kF32),
        scale(operation, Attribute::kScale, DataType::kF32),
        query_count(operation, Attribute::kQueryCount, DataType::kInt32),
        key_count(operation, Attribute::kKeyCount, DataType::kInt32) {
    Require(out.sizes == queries.sizes && values.sizes == keys.sizes &&
                keys.sizes[3] == queries.sizes[3] && queries.sizes[1] % keys.sizes[1] == 0 &&
                log_sum.sizes == Numbers{1, queries.sizes[1], queries.sizes[2], 1},
            "the tensors' sizes disagree");
  }

  void Attend(int64_t head, int64_t token, float factor) const {
    const auto widen = [](uint16_t x) { return __uint_as_float(uint32_t{x} << 16); };
    const int64_t kv_head = head / (queries.sizes[1] / keys.sizes[1]);
    const int64_t dim = queries.sizes[3];
    const auto* query = queries.At<uint16_t>(head, token);
    std::vector<double> sums(dim);
    double total = 0;
    for (int64_t key = 0; key < *key_count.At<int32_t>(); ++key) {
      const auto* k = keys.At<uint16_t>(kv_head, key);
      const auto* v = values.At<uint16_t>(kv_head, key);
      float dot = 0;
      for (int64_t i = 0; i < dim; ++i) dot += widen(query[i]) * widen(k[i]);
      const double weight = std::exp(double{dot} * factor);
      total += weight;
      for (int64_t i = 0; i < dim; ++i) sums[i] += weight * widen(v[i]);
    }
    for (int64_t i = 0; i < dim; ++i) {
      out.At<uint16_t>(head, token)[i] = cuda::PackPair(static_cast<float>(sums[i] / total), 0);
    }
    *log_sum.At<float>(head, token) = static_cast<float>(std::log(total));
  }

  void Run(float factor) const {
    const int32_t count = *key_count.At<int32_t>();
    Require(*query_count.At<int32_t>() == queries.sizes[2], "the count of queries");
    Require(count > 0 && count <= keys.sizes[2], "the count of keys");
    // Its kernels read keys in blocks, and a NaN past the count would spread.
    Require(count % 128 == 0, "the last block of keys is not whole");
    for (int64_t head = 0; head < queries.sizes[1]; ++head) {
      for (int64_t token = 0; token < queries.sizes[2]; ++token) Attend(head, token, factor);
    }
  }

  Tensor queries, keys, values, out, log_sum, scale, query_count, key_count;
};

Attention AttentionOf(const Descriptor& plan) {
  return Attention(plan.Part(Attribute::kPlanEngineConfig, Kind::kEngineConfig)
                       .Part(Attribute::kHeuristicsGraph, Kind::kGraph)
                       .Part(Attribute::kGraphOperations, Kind::kAttention));
}

Status FinalizePlan(const Descriptor& plan) {
  CudnnControls& cudnn = controls().cudnn;
  const Numbers sizes = AttentionOf(plan).queries.sizes;
  if (!plan.Part(Attribute::kPlanEngineConfig, Kind::kEngineConfig).usable ||
      sizes[3] > cudnn.largest_head_size || sizes[2] == cudnn.refused_queries) {
    return cuda::cudnn::kNotSupported;
  }
  ++cudnn.plans;
  return cudnn.plan_status;
}

struct Handle {
  cudaStream_t stream = nullptr;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are cuDNN's.
extern "C" {

size_t cudnnGetVersion() { return controls().cudnn.version; }

size_t cudnnGetCudartVersion() { return controls().cudnn.cuda_version; }

const char* cudnnGetErrorString(Status status) {
  return status == cuda::cudnn::kNotSupported ? "not supported" : "another fault";
}

Status cudnnCreate(Handle** handle) {
  *handle = new Handle;
  return 0;
}

Status cudnnDestroy(Handle* handle) {
  Require(alive.empty(), "descriptors were left");
  delete handle;
  return 0;
}

Status cudnnSetStream(Handle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}

Status cudnnBackendCreateDescriptor(Kind kind, Descriptor** descriptor) {
  alive.insert(*descriptor = new Descriptor{kind});
  return 0;
}

Status cudnnBackendDestroyDescriptor(Descriptor* descriptor) {
  Require(alive.erase(descriptor) == 1, "a descriptor is destroyed twice");
  delete descriptor;
  return 0;
}

Status cudnnBackendSetAttribute(Descriptor* descriptor, Attribute name, Element element,
                                int64_t count, const char* elements) {
  Require(!descriptor->finalized, "a finalized descriptor is changed");
  Require(Signature(name) == std::pair(descriptor->kind, element), "an attribute does not fit");
  const bool is_enum = element == Element::kDataType || element == Element::kHeuristicsMode;
  const int bytes = element == Element::kBool ? 1 : is_enum ? 4 : 8;
  Numbers& numbers = descriptor->attributes[name] = Numbers(count);
  for (int64_t i = 0; i < count; ++i) std::memcpy(&numbers[i], elements + i * bytes, bytes);
  return 0;
}

Status cudnnBackendFinalize(Descriptor* descriptor) {
  if (descriptor->kind == Kind::kAttention) static_cast<void>(Attention(*descriptor));
  const Status status = descriptor->kind == Kind::kPlan ? FinalizePlan(*descriptor) : 0;
  descriptor->finalized = status == 0;
  return status;
}

// There are two engines, of which the first makes no plan.
Status cudnnBackendGetAttribute(const Descriptor* descriptor, Attribute name, Element element,
                                int64_t room, int64_t* count, int64_t* elements) {
  Require(descriptor->finalized, "a descriptor is read before it is finalized");
  Require(Signature(name) == std::pair(descriptor->kind, element), "an attribute does not fit");
  *count = name == Attribute::kHeuristicsResults ? 2 : 1;
  for (int64_t i = 0; i < std::min(room, *count); ++i) {
    if (name == Attribute::kPlanWorkspaceSize) {
      elements[i] = kWorkspaceBytes;
    } else {
      Descriptor& engine = Descriptor::At(elements[i]);
      engine = {engine.kind, true, i > 0, descriptor->attributes};
    }
  }
  return 0;
}

Status cudnnBackendExecute(const Handle* handle, const Descriptor* plan, const Descriptor* pack) {
  Require(plan->finalized && pack->finalized, "a plan or its pointers are not finalized");
  Attention call = AttentionOf(*plan);
  for (Tensor* x : {&call.queries, &call.keys, &call.values, &call.out, &call.log_sum, &call.scale,
                    &call.query_count, &call.key_count}) {
    x->Bind(*pack);
  }
  auto* workspace = std::bit_cast<void*>(pack->One(Attribute::kPackWorkspace));
  Require(IsDeviceMemory(workspace, kWorkspaceBytes), "the workspace");
  CudnnControls& cudnn = controls().cudnn;
  ++cudnn.runs;
  if (cudnn.run_status != 0) return cudnn.run_status;
  const float factor = *reinterpret_cast<const float*>(call.scale.data) * cudnn.scale_error;
  const cudaError_t error = Queue(handle->stream, [=, loses_context = cudnn.loses_context] {
    if (loses_context) return LoseContext();
    std::memset(workspace, kUnsetByte, kWorkspaceBytes);
    call.Run(factor);
  });
  return error == cudaSuccess ? 0 : cuda::cudnn::kInternalError;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace kvlab::shim
