#pragma once

#include "engine/backend/cuda/vectors.cuh"
#include "engine/quant/team.h"

namespace kvlab::cuda {

// A team (see team.h) that consists of all the threads of a thread block. In ForLanes(), thread t
// of each warp works on token t of the tile.
struct ThreadBlock {
  static constexpr int kWidth = kTileTokens;
  static constexpr int kLanes = 1;

  int index = static_cast<int>(threadIdx.x);
  int size = static_cast<int>(blockDim.x);

  __device__ void Wait() const { __syncthreads(); }
  __device__ void Or(uint32_t* word, uint32_t bits) const {
    if (bits != 0) atomicOr(word, bits);
  }

  // Each thread computes four rows for four tokens, so that every number it loads is used four
  // times.
  __device__ void Multiply(const TileProduct& product) const {
    constexpr int kShares = kWidth / 4;
    const int token = index % kShares * 4;
    const int aligned_depth = product.stride % 4 == 0 ? product.depth / 4 * 4 : 0;
    for (int first = index / kShares * 4; first < product.rows; first += size / kShares * 4) {
      const float* rows[4];
      Pack<float, 4> sums[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i)
        rows[i] = product.left + min(first + i, product.rows - 1) * product.stride;
#pragma unroll 2
      for (int k = 0; k < aligned_depth; k += 4) AddTerms<4>(rows, k, product.x + token, sums);
      for (int k = aligned_depth; k < product.depth; ++k)
        AddTerms<1>(rows, k, product.x + token, sums);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < product.rows)
          StoreFloats(sums[i], &product.out[(first + i) * kWidth + token]);
      }
    }
    Wait();
  }

 private:
  // Adds the terms [k, k + kCount) of Multiply()'s sums.
  template <int kCount>
  __device__ static void AddTerms(const float* const (&rows)[4], int k, const float* x,
                                  Pack<float, 4> (&sums)[4]) {
    Pack<float, kCount> left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) left[i] = LoadFloats<kCount>(rows[i] + k);
#pragma unroll
    for (int term = 0; term < kCount; ++term) {
      const Pack<float, 4> right = LoadFloats<4>(&x[(k + term) * kWidth]);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        float& sum = sums[i / 4].items[i % 4];
        sum = __fmaf_rn(left[i / 4].items[term], right.items[i % 4], sum);
      }
    }
  }
};

}  // namespace kvlab::cuda
