#include "worker/backend/cuda/cuda_backend.h"

#include <algorithm>

#include "common/error.h"
#include "worker/backend/cuda/handles.h"
#include "worker/backend/cuda/open_device.h"
#include "worker/backend/cuda/operations.h"
#include "worker/backend/cuda/uploader.h"
#include "worker/backend/host_memory.h"

namespace kvlab::cuda {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

Blas MakeBlas(cudaStream_t stream, void* workspace, int64_t workspace_bytes) {
  constexpr std::string_view kWhat = "starting cuBLAS";
  cublasHandle_t handle = nullptr;
  Check(cublasCreate(&handle), kWhat);
  Blas blas(handle);
  Check(cublasSetStream(handle, stream), kWhat);
  // Second, because setting the stream forgets the workspace.
  Check(cublasSetWorkspace(handle, workspace, workspace_bytes), kWhat);
  // A flag on the default mode, which has no TF32.
  Check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), kWhat);
  return blas;
}

// Everything runs in order on one stream, except Stage(), whose copies have a second.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : options_(options),
        card_(OpenDevice(options.device)),
        scratch_(AllocateOnDevice(options.scratch_bytes)),
        blas_workspace_(AllocateOnDevice(kBlasWorkspaceBytes)),
        blas_(MakeBlas(stream_.get(), blas_workspace_.get(), kBlasWorkspaceBytes)),
        context_{stream_.get(), blas_.get(), scratch_.get(), options.scratch_bytes,
                 card_.multiProcessorCount} {}

  ~CudaBackend() override { Drain(); }

  std::string Name() const override {
    return fmt::format("cuda {} ({})", options_.type == Type::kF32 ? "fp32" : "bf16", card_.name);
  }

  BackendTraits traits() const override { return CudaTraits(options_); }

  // The errors that outlast being read are those that only a new process recovers from.
  bool Lost() override {
    Drain();
    cudaGetLastError();
    return cudaDeviceSynchronize() != cudaSuccess;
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
    Check(cudaStreamWaitEvent(Select().stream, staged_.get()), "Decode");
    cuda::Decode(context_, weights, out);
    Check(cudaEventRecord(decoded_.get(), stream_.get()), "Decode");
  }

  void Convert(const Heads& x, float factor, const Heads& out) override {
    cuda::Convert(Select(), x, factor, out);
  }
  void MatMul(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) override {
    cuda::MatMul(Select(), x, w, accumulate, out);
  }
  void AddBias(const float* bias, const Matrix& x) override { cuda::AddBias(Select(), bias, x); }
  void RmsNorm(const Heads& x, const float* weight, float epsilon, const Heads& out) override {
    cuda::RmsNorm(Select(), x, weight, epsilon, out);
  }
  void Rope(const float* frequencies, int pairs, int64_t first_position, const Heads& x) override {
    cuda::Rope(Select(), frequencies, pairs, first_position, x);
  }
  void Gate(const Heads& gate, Activation activation, const Heads& x) override {
    cuda::Gate(Select(), gate, activation, x);
  }
  void CausalConv(const Matrix& x, const float* weight, const Matrix& out) override {
    cuda::CausalConv(Select(), x, weight, out);
  }
  void DeltaRule(const DeltaRuleCall& call) override { cuda::DeltaRule(Select(), call); }
  void Attend(const AttentionCall& call) override { cuda::Attend(Select(), call); }
  void Hadamard(const Matrix& x) override { cuda::Hadamard(Select(), x); }
  void CodeRows(const Coding& coding, const Matrix& x) override {
    cuda::CodeRows(Select(), coding, x);
  }
  void CopyRows(const Matrix& from, const int32_t* rows, int64_t count, const Matrix& to) override {
    cuda::CopyRows(Select(), from, rows, count, to);
  }
  void CodeColumns(const Coding& coding, int block, const Matrix& x) override {
    cuda::CodeColumns(Select(), coding, block, x);
  }
  void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups, const Matrix& debts,
                        const Matrix& x) override {
    cuda::CodeRowsWithDebt(Select(), coding, key_groups, debts, x);
  }
  void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries) override {
    cuda::ChooseEntries(Select(), coding, x, entries);
  }
  void SignGroups(const Matrix& x, int bits, int32_t* groups) override {
    cuda::SignGroups(Select(), x, bits, groups);
  }
  void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups) override {
    cuda::NearestCentroids(Select(), x, centroids, groups);
  }
  void AddAttentionReceived(const ReceivedCall& call) override {
    cuda::AddAttentionReceived(Select(), call);
  }
  void UnitProfiles(const float* log_sums, const Matrix& x) override {
    cuda::UnitProfiles(Select(), log_sums, x);
  }
  void AddRowsByGroup(const Matrix& x, const int32_t* groups, int group_count,
                      double* sums) override {
    cuda::AddRowsByGroup(Select(), x, groups, group_count, sums);
  }
  void AddSquaredError(const Matrix& x, const Matrix& y, double* sums) override {
    cuda::AddSquaredError(Select(), x, y, sums);
  }
  void FlagNonFinite(const Matrix& x, int32_t* flag) override {
    cuda::FlagNonFinite(Select(), x, flag);
  }
  void ScoreLogits(const Matrix& reference, const Matrix& arm, int32_t first_id,
                   const int32_t* true_ids, TokenScore* scores) override {
    cuda::ScoreLogits(Select(), reference, arm, first_id, true_ids, scores);
  }

 private:
  // CUDA's current device belongs to the calling thread, which may differ from call to call.
  const Context& Select() const {
    Check(cudaSetDevice(options_.device), "choosing the device");
    return context_;
  }

  // For destructors. A failure here is a lost device, which the next operation reports.
  void Drain() const {
    cudaSetDevice(options_.device);
    cudaStreamSynchronize(stream_.get());
    cudaStreamSynchronize(staging_stream_.get());
  }

  static int64_t DriverFreeBytes() {
    size_t free = 0;
    size_t total = 0;
    Check(cudaMemGetInfo(&free, &total), "measuring free memory");
    return static_cast<int64_t>(free);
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
    // Asked to pin more than there is, Linux may kill a process rather than refuse.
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
  Event staged_ = MakeEvent();   // After the latest Stage().
  Event decoded_ = MakeEvent();  // After the latest Decode().
  // Uploads are many and small, and staged weights few and large.
  Uploader uploader_{stream_.get(), 32, kMebibyte / 16};
  Uploader stager_{staging_stream_.get(), 4, 2 * kMebibyte};
  Buffer scratch_;
  Buffer blas_workspace_;
  Blas blas_;
  Context context_;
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
