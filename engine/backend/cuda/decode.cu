#include <algorithm>
#include <tuple>
#include <vector>

#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/vectors.cuh"
#include "engine/backend/formulas.h"

namespace kvlab::cuda {
namespace {

constexpr int kDecodeThreads = 256;
constexpr int kNf4Levels = 16;

// Matrices that one launch decodes, all with the same KindOf(). blockIdx.y selects the matrix.
struct Batch {
  static constexpr int kMost = 64;

  __device__ StoredMatrix weights() const {
    StoredMatrix own = form;
    own.data = places[blockIdx.y].data;
    own.scales = places[blockIdx.y].scales;
    return own;
  }
  template <typename T>
  __device__ T* out() const {
    return static_cast<T*>(places[blockIdx.y].out);
  }

  StoredMatrix form;
  int count;
  struct {
    const void* data;
    const void* scales;
    void* out;
  } places[kMost];
};

struct Fp16 {
  uint16_t bits;
};

// The `using` keeps the Fp16 overload below from hiding the other overloads of ToFloat().
// LoadFloats() is defined earlier, but finds the Fp16 overload by argument-dependent lookup.
using cuda::ToFloat;
__device__ inline float ToFloat(Fp16 x) { return Fp16ToFloat(x.bits); }

__device__ inline int64_t ThreadIndex() {
  return int64_t{blockIdx.x} * kDecodeThreads + threadIdx.x;
}

template <typename T, int kCount>
__global__ void __launch_bounds__(kDecodeThreads)
    DecodeNf4Kernel(const __grid_constant__ Batch batch, int64_t packs) {
  static_assert(kNf4Block % kCount == 0);
  // NF4's 16 levels go in shared memory, where each has its own bank, so lookups never conflict.
  float* levels = SharedMemory<float>();
  if (threadIdx.x == 0) {
#pragma unroll
    for (int code = 0; code < kNf4Levels; ++code) levels[code] = Nf4Level(code);
  }
  __syncthreads();

  const int64_t pack = ThreadIndex();
  if (pack >= packs) return;
  const StoredMatrix weights = batch.weights();
  const auto codes = static_cast<const Pack<uint8_t, kCount / 2>*>(weights.data)[pack];
  const float absmax = Nf4Scale(weights, pack / (kNf4Block / kCount));
  Pack<float, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int pair = codes.items[i / 2];
    const float weight = levels[i % 2 == 0 ? pair >> 4 : pair & 15] * absmax;
    values.items[i] = cuda::ToFloat(FromFloat<Bf16>(weight));
  }
  StoreFloats(values, batch.out<T>() + pack * kCount);
}

template <typename Stored, typename T, int kCount>
__global__ void __launch_bounds__(kDecodeThreads)
    DecodeDenseKernel(const __grid_constant__ Batch batch, int64_t packs) {
  if (ThreadIndex() >= packs) return;
  const int64_t first = ThreadIndex() * kCount;
  StoreFloats(LoadFloats<kCount>(static_cast<const Stored*>(batch.weights().data) + first),
              batch.out<T>() + first);
}

// Decodes the weights from `begin` on one at a time, at any alignment.
template <typename T>
__global__ void __launch_bounds__(kDecodeThreads)
    DecodeSinglyKernel(const __grid_constant__ Batch batch, int64_t begin) {
  const StoredMatrix weights = batch.weights();
  const int64_t index = begin + ThreadIndex();
  if (index < weights.rows * weights.cols)
    batch.out<T>()[index] = FromFloat<T>(StoredWeight(weights, index));
}

// Dequantizes a matrix in any encoding and layout. Each row goes to the threads of one threadIdx.y.
template <typename T>
__global__ void __launch_bounds__(kVectorThreads)
    DecodeRowsKernel(const __grid_constant__ Batch batch) {
  const StoredMatrix weights = batch.weights();
  if (VectorIndex() >= weights.rows) return;
  T* row = batch.out<T>() + VectorIndex() * weights.cols;
#pragma unroll 1
  for (int i = FirstChannel<1>(); i < weights.cols; i += ChannelStep<1>()) {
    row[i] = FromFloat<T>(WeightAt(weights, VectorIndex(), i));
  }
}

// Launches `kernel` on every matrix of `batch`. `weights` is how many weights the kernel decodes in
// each matrix, and is used only to report the bytes that the launch reads and writes.
template <typename T>
void LaunchOnBatch(const Context& context, const Batch& batch, int64_t weights, LaunchShape shape,
                   auto kernel, auto... arguments) {
  const StoredMatrix& form = batch.form;
  const double per_weight =
      static_cast<double>(form.bytes() + form.scale_bytes()) / form.size() + sizeof(T);
  shape.grid.y = batch.count;
  Launch(context, {"Decode", per_weight * weights * batch.count}, shape, kernel, batch,
         arguments...);
}

LaunchShape ShapeFor(int64_t threads, int64_t shared_bytes = 0) {
  return {dim3(DivideUp(threads, kDecodeThreads)), dim3(kDecodeThreads), shared_bytes};
}

// Dequantizes weights from the start of each matrix, several per thread with 16-byte stores, and
// returns how many it did. The inputs and outputs must be aligned to 16 bytes.
template <typename T>
int64_t DecodePacks(const Context& context, const Batch& batch) {
  const auto launch = [&](auto kernel, int count, int64_t shared_bytes = 0) {
    const int64_t packs = batch.form.size() / count;
    if (packs > 0)
      LaunchOnBatch<T>(context, batch, packs * count, ShapeFor(packs, shared_bytes), kernel, packs);
    return packs * count;
  };
  constexpr int kCount = kPackCount<T>;
  switch (batch.form.encoding) {
    case Encoding::kNf4:
      return launch(DecodeNf4Kernel<T, kCount>, kCount, kNf4Levels * sizeof(float));
    case Encoding::kBf16:
      return launch(DecodeDenseKernel<Bf16, T, kCount>, kCount);
    case Encoding::kF16:
      return launch(DecodeDenseKernel<Fp16, T, kCount>, kCount);
    case Encoding::kF32:
      return launch(DecodeDenseKernel<float, T, kPackCount<float>>, kPackCount<float>);
    default:
      return 0;
  }
}

template <typename T>
void DecodeBatch(const Context& context, const Batch& batch, bool aligned) {
  const StoredMatrix& form = batch.form;
  if (!form.flat()) {
    return LaunchOnBatch<T>(context, batch, form.size(), VectorShape(form.rows, form.cols),
                            DecodeRowsKernel<T>);
  }
  const int64_t done = aligned ? DecodePacks<T>(context, batch) : 0;
  if (const int64_t rest = form.size() - done; rest > 0)
    LaunchOnBatch<T>(context, batch, rest, ShapeFor(rest), DecodeSinglyKernel<T>, done);
}

bool HasAlignedEnds(const Decoding& decoding) {
  return reinterpret_cast<uintptr_t>(decoding.weights.data) % kPackBytes == 0 &&
         reinterpret_cast<uintptr_t>(decoding.out.data) % kPackBytes == 0;
}

// Two matrices can share a launch if this returns the same for both. For a flat() matrix only the
// number of weights matters, not its shape.
auto KindOf(const Decoding& decoding) {
  const StoredMatrix& x = decoding.weights;
  return std::tuple(x.encoding, x.size(), x.flat() ? 0 : x.cols, x.block_rows, x.block_cols,
                    x.transposed, x.interleaved, decoding.out.type, HasAlignedEnds(decoding));
}

}  // namespace

void DecodeAll(const Context& context, std::span<const Decoding> decodings) {
  std::vector<Decoding> sorted(decodings.begin(), decodings.end());
  std::ranges::sort(sorted, {}, KindOf);
  for (auto next = sorted.begin(); next != sorted.end();) {
    const Decoding& first = *next;
    Batch batch{first.weights};
    for (; next != sorted.end() && batch.count < Batch::kMost && KindOf(*next) == KindOf(first);
         ++next)
      batch.places[batch.count++] = {next->weights.data, next->weights.scales, next->out.data};
    WithType(first.out.type,
             [&]<typename T>(T) { DecodeBatch<T>(context, batch, HasAlignedEnds(first)); });
  }
}

}  // namespace kvlab::cuda
