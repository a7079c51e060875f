#include "engine/backend/cuda/cuda_backend.h"

#include <algorithm>
#include <optional>

#include "common/base/error.h"
#include "engine/backend/cuda/cudnn_attention.h"
#include "engine/backend/cuda/handles.h"
#include "engine/backend/cuda/open_device.h"
#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/uploader.h"
#include "engine/backend/host_memory.h"

namespace kvlab::cuda {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

Blas MakeBlas(cudaStream_t stream, void* workspace, int64_t workspace_bytes) {
  constexpr std::string_view kWhat = "starting cuBLAS";
  cublasHandle_t handle = nullptr;
  Check(cublasCreate(&handle), kWhat);
  Blas blas(handle);
  Check(cublasSetStream(handle, stream), kWhat);
  // This must follow cublasSetStream(), which resets the workspace.
  Check(cublasSetWorkspace(handle, workspace, workspace_bytes), kWhat);
  // This keeps partial sums in fp32. TF32 stays off, as it is by default.
  Check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), kWhat);
  return blas;
}

// cuDNN is faster on Hopper and datacentre Blackwell GPUs, whose newer matrix instructions kvlab's
// kernels do not use. Choosing by architecture, not by a benchmark, keeps results repeatable.
bool GainsByCudnn(const cudaDeviceProp& card) { return card.major == 9 || card.major == 10; }

// All work runs in order on one stream, except that Stage() uploads weights on a second stream.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : options_(options),
        card_(OpenDevice(options.device)),
        scratch_(AllocateOnDevice(options.scratch_bytes)),
        blas_workspace_(AllocateOnDevice(kBlasWorkspaceBytes)),
        blas_(MakeBlas(stream_.get(), blas_workspace_.get(), kBlasWorkspaceBytes)),
        context_{stream_.get(), blas_.get(), scratch_.get(), options.scratch_bytes} {
    context_.fused_attention = Wanted(FastKernel::kAttention, true);
    fused_delta_net_ = Wanted(FastKernel::kDeltaNet, true);
    if (Wanted(FastKernel::kCudnn, GainsByCudnn(card_))) OpenCudnn();
  }

  ~CudaBackend() override { Drain(); }

  std::string Name() const override {
    if (options_.type == Type::kF32) return fmt::format("cuda fp32 ({})", card_.name);
    std::string name = fmt::format("cuda bf16 ({})", card_.name);
    if (cudnn_) name += " + " + cudnn_->Name();
    for (const FastKernel kernel : {FastKernel::kAttention, FastKernel::kDeltaNet}) {
      if (!Uses(kernel)) name += fmt::format(" + plain {}", NameOf(kernel));
    }
    return name;
  }

  BackendTraits traits() const override { return CudaTraits(options_); }

  // Whether the GPU is now unusable. An error that survives cudaGetLastError() is permanent.
  bool Lost() override {
    Drain();
    cudaGetLastError();
    return cudaDeviceSynchronize() != cudaSuccess;
  }

  bool Uses(FastKernel kernel) const override {
    if (kernel == FastKernel::kCudnn) return cudnn_.has_value();
    return kernel == FastKernel::kAttention ? context_.fused_attention : fused_delta_net_;
  }

  bool CaughtWrong(FastKernel kernel) const override {
    return kernel == FastKernel::kCudnn && cudnn_ && cudnn_->was_wrong();
  }

  void GiveUp(FastKernel kernel) override {
    if (kernel == FastKernel::kAttention) context_.fused_attention = false;
    if (kernel == FastKernel::kDeltaNet) fused_delta_net_ = false;
    if (kernel == FastKernel::kCudnn) {
      Drain();
      context_.cudnn = nullptr;
      cudnn_.reset();
    }
  }

  void StartAfter(void* stream) override {
    Order(static_cast<cudaStream_t>(stream), Select().stream);
  }
  void FinishBefore(void* stream) override {
    Order(Select().stream, static_cast<cudaStream_t>(stream));
  }

  Buffer Allocate(int64_t bytes, Place place) override {
    if (bytes == 0) return {};
    Select();
    return place == Place::kDevice ? AllocateOnDevice(bytes) : AllocatePinned(bytes);
  }

  int64_t FreeBytes() const override {
    Select();
    return std::max<int64_t>(DriverFreeBytes() - kReserveBytes, 0);
  }

  void Upload(const void* host, int64_t bytes, void* to) override {
    Select();
    uploader_.Upload(host, bytes, to);
  }

  void Download(const void* from, int64_t bytes, void* host) override {
    QueueCopy(from, bytes, host, cudaMemcpyDeviceToHost);
    Check(cudaStreamSynchronize(stream_.get()), "the work before a download");
  }

  void Copy(const void* from, int64_t bytes, void* to) override {
    QueueCopy(from, bytes, to, cudaMemcpyDefault);
  }

  void Zero(void* to, int64_t bytes) override {
    if (bytes > 0) Check(cudaMemsetAsync(to, 0, bytes, Select().stream), "Zero");
  }

  const void* Stage(const void* host, int64_t bytes, void* room) override {
    Select();
    Check(cudaStreamWaitEvent(staging_stream_.get(), decoded_.get()), "Stage");
    stager_.Upload(host, bytes, room);
    Check(cudaEventRecord(staged_.get(), staging_stream_.get()), "Stage");
    return room;
  }

  void Decode(const StoredMatrix& weights, const Matrix& out) override {
    DecodeAll(std::array{Decoding{weights, out}});
  }

  void DecodeAll(std::span<const Decoding> decodings) override {
    Check(cudaStreamWaitEvent(Select().stream, staged_.get()), "Decode");
    cuda::DecodeAll(context_, decodings);
    Check(cudaEventRecord(decoded_.get(), stream_.get()), "Decode");
  }

  void GroupedMatMul(const Matrix& x, std::span<const RowGroup> groups,
                     const Matrix& out) override {
    // A batched product keeps its matrices' addresses in device memory, where cuBLAS cannot check
    // them. cuBLAS may assume that they are aligned to 16 bytes.
    const auto aligned = [](const Matrix& m) {
      return reinterpret_cast<uintptr_t>(m.data) % 16 == 0;
    };
    const auto suits = [&](const RowGroup& group) {
      return group.rows % kGroupRows == 0 && aligned(group.weight);
    };
    if (groups.size() == 1 || !aligned(x) || !aligned(out) || !std::ranges::all_of(groups, suits))
      return Backend::GroupedMatMul(x, groups, out);
    MultiplyGroups(Select(), uploader_, x, groups, out);
  }

  void DeltaNet(const DeltaNetCall& call) override {
    if (!fused_delta_net_ || !delta_net::Takes(context_, call)) return Backend::DeltaNet(call);
    delta_net::Run(Select(), call);
  }

#define KVLAB_QUEUE(Name, parameters, arguments) \
  void Name parameters override { cuda::Name(Select(), KVLAB_ITEMS arguments); }
  KVLAB_OPERATIONS(KVLAB_QUEUE)

 private:
  bool Wanted(FastKernel kernel, bool by_default) const {
    const auto choice = options_.kernels.find(kernel);
    return options_.type == Type::kBf16 &&
           (choice == options_.kernels.end() ? by_default : choice->second);
  }

  void OpenCudnn() {
    const std::string& file = options_.cudnn_file;
    try {
      context_.cudnn = &cudnn_.emplace(context_, file.empty() ? cudnn::kLibraryName : file,
                                       options_.shortest_cudnn_span, options_.warn);
    } catch (const Error& error) {
      const char* loss =
          GainsByCudnn(card_) ? ", which can make long attention twice as fast on this card" : "";
      options_.warn(fmt::format("continuing without cuDNN{}: {}", loss, error.what()));
    }
  }

  // Makes this backend's GPU current. CUDA sets that per thread, and callers' threads may vary.
  const Context& Select() const {
    Check(cudaSetDevice(options_.device), "choosing the device");
    return context_;
  }

  void Order(cudaStream_t earlier, cudaStream_t later) const {
    Check(cudaEventRecord(ordered_.get(), earlier), "ordering two streams");
    Check(cudaStreamWaitEvent(later, ordered_.get()), "ordering two streams");
  }

  // Waits for both streams. It ignores errors, since the next operation will report a failed GPU.
  void Drain() const {
    cudaSetDevice(options_.device);
    cudaStreamSynchronize(stream_.get());
    cudaStreamSynchronize(staging_stream_.get());
  }

  Buffer AllocateOnDevice(int64_t bytes) {
    void* data = nullptr;
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      Fail(ErrorKind::kOutOfMemory, "cannot allocate {} bytes on {}; {} are free", bytes,
           card_.name, DriverFreeBytes());
    }
    Check(status, "an allocation");
    meter().Add(bytes);
    return {data, [this, bytes](void* allocation) {
              Drain();
              cudaFree(allocation);
              meter().Remove(bytes);
            }};
  }

  Buffer AllocatePinned(int64_t bytes) {
    void* data = nullptr;
    // Free memory is checked first, because Linux may kill a process that pins more than there is.
    const int64_t free = AvailableHostBytes();
    const cudaError_t status =
        bytes > free ? cudaErrorMemoryAllocation : cudaMallocHost(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      Fail(ErrorKind::kOutOfMemory, "cannot pin {} bytes of host memory; {} are free", bytes, free);
    }
    Check(status, "pinning memory");
    return {data, [this](void* allocation) {
              Drain();
              cudaFreeHost(allocation);
            }};
  }

  void QueueCopy(const void* from, int64_t bytes, void* to, cudaMemcpyKind kind) {
    Select();
    if (bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, kind, stream_.get()), "a copy");
  }

  CudaOptions options_;
  cudaDeviceProp card_;
  Stream stream_ = MakeStream();
  Stream staging_stream_ = MakeStream();
  Event staged_ = MakeEvent();   // Recorded after the latest Stage().
  Event decoded_ = MakeEvent();  // Recorded after the latest Decode().
  Event ordered_ = MakeEvent();
  // Upload() makes many small copies and Stage() a few large ones, so their buffers differ in size.
  Uploader uploader_{stream_.get(), 32, kMebibyte / 4};
  Uploader stager_{staging_stream_.get(), 4, 4 * kMebibyte};
  Buffer scratch_;
  Buffer blas_workspace_;
  Blas blas_;
  Context context_;
  bool fused_delta_net_ = false;
  std::optional<CudnnAttention> cudnn_;
};

}  // namespace
}  // namespace kvlab::cuda

namespace kvlab {

std::unique_ptr<Backend> MakeCudaBackend(const CudaOptions& options) {
  if (options.scratch_bytes < cuda::kSmallestScratch) {
    Fail(ErrorKind::kInternal, "a CUDA backend needs {} bytes of scratch", cuda::kSmallestScratch);
  }
  return std::make_unique<cuda::CudaBackend>(options);
}

}  // namespace kvlab
