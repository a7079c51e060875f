#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/staged_rows.cuh"
#include "engine/quant/key_groups.h"

namespace kvlab::cuda {
namespace {

constexpr int kSignThreads = 128;

__global__ void __launch_bounds__(kSignThreads)
    SignGroupsKernel(Matrix x, int bits, int32_t* groups) {
  const int64_t row = int64_t{blockIdx.x} * kSignThreads + threadIdx.x;
  if (row < x.rows) groups[row] = SignGroup(x.Row(row), bits);
}

struct Candidate {
  int centroid = 0;
  float distance = INFINITY;
};

constexpr int kCandidateBytes = kStagingThreads * sizeof(Candidate);

// Finds the nearest centroid to each key. Each thread searches one slice of the centroids for one
// key. Neighbouring threads search the same slice, so that a warp loads each centroid only once.
__global__ void __launch_bounds__(kStagingThreads, 4)
    NearestCentroidsKernel(Heads x, Matrix centroids, int32_t* groups) {
  const StagedRows keys(x, kCandidateBytes);
  auto* candidates = SharedMemory<Candidate>();  // [slices, keys.count()]
  const int thread = threadIdx.x;
  const int dim = x.dim;
  const auto count = static_cast<int>(centroids.rows);
  const int slices = min(kStagingThreads / keys.count(), count);

  if (const int slice = thread / keys.count(); slice < slices) {
    const float* key = keys.Row(thread % keys.count());
    const int begin = count * slice / slices;
    const int end = count * (slice + 1) / slices;
    const int nearest =
        begin + NearestCentroid(key, dim, centroids.Row(begin), end - begin, centroids.stride);
    candidates[thread] = {nearest, SquaredDistance(key, centroids.Row(nearest), dim)};
  }
  __syncthreads();
  if (thread >= keys.count()) return;

  Candidate best;
  for (int slice = 0; slice < slices; ++slice) {
    const Candidate candidate = candidates[slice * keys.count() + thread];
    if (candidate.distance < best.distance) best = candidate;
  }
  groups[keys.first() + thread] = best.centroid;
}

}  // namespace

void SignGroups(const Context& context, const Matrix& x, int bits, int32_t* groups) {
  if (x.rows == 0) return;
  Launch(context, {"SignGroups", Traffic(x.Cols(0, bits))},
         {dim3(DivideUp(x.rows, kSignThreads)), dim3(kSignThreads)}, SignGroupsKernel, x, bits,
         groups);
}

void NearestCentroids(const Context& context, const Matrix& x, const Matrix& centroids,
                      int32_t* groups) {
  if (x.rows == 0) return;
  Launch(context, {"NearestCentroids", Traffic(x), 0, 3 * Numbers(x) * centroids.rows},
         StagedRows::Shape(AsHeads(x), kCandidateBytes), NearestCentroidsKernel, AsHeads(x),
         centroids, groups);
}

}  // namespace kvlab::cuda
