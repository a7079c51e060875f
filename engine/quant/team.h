#pragma once

#include "engine/quant/packed_format.h"

// A team is the threads that work on one tile together: a single thread on a CPU, or a thread block
// on a GPU. Algorithms are written once for any team, which must have the members of SingleThread.
namespace kvlab {

// Calls `body(line, lane)` for each element of a [lines, Team::kWidth] array, in which a lane is a
// token. The team's threads share out the calls, and then wait for each other.
template <typename Team, typename Body>
KVLAB_HD void ForLanes(const Team& team, int lines, const Body& body) {
  constexpr int kShares = Team::kWidth / Team::kLanes;
  const int first = team.index % kShares * Team::kLanes;
  for (int line = team.index / kShares; line < lines; line += team.size / kShares) {
    for (int lane = 0; lane < Team::kLanes; ++lane) body(line, first + lane);
  }
  team.Wait();
}

// The product out = left * x, where `left` is [rows, depth] and `x` is [depth, Team::kWidth]. All
// three must be aligned to 16 bytes.
struct TileProduct {
  const float* left;
  int64_t stride;  // The distance between the rows of `left`.
  int rows;
  int depth;
  const float* x;
  float* out;
};

template <int kTokens = kTileTokens>
struct SingleThread {
  static constexpr int kWidth = kTokens;  // The tokens that the team works on at once.
  static constexpr int kLanes = kTokens;  // How many of those one thread takes.

  int index = 0;  // The calling thread's number in the team.
  int size = 1;

  void Wait() const {}  // A barrier for the whole team.
  void Or(uint32_t* word, uint32_t bits) const { *word |= bits; }
  void Multiply(const TileProduct& product) const {
    ForLanes(*this, product.rows, [&](int row, int lane) {
      float sum = 0;
      for (int k = 0; k < product.depth; ++k)
        sum += product.left[row * product.stride + k] * product.x[k * kWidth + lane];
      product.out[row * kWidth + lane] = sum;
    });
  }
};

}  // namespace kvlab
