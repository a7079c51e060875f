#include "tests/cuda/shim/device_functions.h"

#include "tests/cuda/shim/block.h"

namespace kvlab::shim {
namespace {

void Meet(const WarpOperands& /*lanes*/) {}

void CountVotes(const WarpOperands& lanes) {
  unsigned votes = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes[lane] != nullptr) votes |= *static_cast<unsigned*>(lanes[lane]) << lane;
  }
  for (void* lane : lanes) {
    if (lane != nullptr) *static_cast<unsigned*>(lane) = votes;
  }
}

struct ShuffleOperands {
  uint64_t bits;
  int source;
  uint64_t result;
};

void PassValues(const WarpOperands& lanes) {
  for (void* lane : lanes) {
    if (lane == nullptr) continue;
    auto& own = *static_cast<ShuffleOperands*>(lane);
    const auto* source = static_cast<ShuffleOperands*>(lanes[own.source]);
    // The value of a lane that takes no part is undefined.
    own.result = source == nullptr ? ~uint64_t{0} : source->bits;
  }
}

int SourceLane(Shuffle kind, int lane, int operand, int width) {
  const int first = lane & -width;
  const int last = first + width - 1;
  operand &= kLanes - 1;
  switch (kind) {
    case Shuffle::kIndex:
      return first + (operand & (width - 1));
    case Shuffle::kXor:
      return (lane ^ operand) <= last ? lane ^ operand : lane;
    case Shuffle::kUp:
      return lane - operand >= first ? lane - operand : lane;
    case Shuffle::kDown:
      return lane + operand <= last ? lane + operand : lane;
  }
  return lane;
}

}  // namespace

void SyncWarp(unsigned mask) { JoinWarp(mask, Meet, nullptr); }

unsigned Ballot(unsigned mask, bool vote) {
  unsigned votes = vote ? 1 : 0;
  JoinWarp(mask, CountVotes, &votes);
  return votes;
}

uint64_t ShuffleBits(Shuffle kind, unsigned mask, uint64_t bits, int operand, int width) {
  if (width < 1 || width > kLanes || (width & (width - 1)) != 0) {
    ThreadFault("a shuffle's width must be a power of two up to 32");
  }
  ShuffleOperands operands{bits, SourceLane(kind, Lane(), operand, width)};
  // Shuffles on different lines may meet, but only those of one kind.
  JoinWarp(mask, PassValues, &operands, static_cast<int>(kind));
  return operands.result;
}

}  // namespace kvlab::shim
