#include "engine/backend/cuda/instructions.cuh"

#include <cfloat>

#include "tests/cuda/shim/block.h"
#include "tests/cuda/shim/device.h"

// Layouts are those of the PTX ISA's sections "Matrix Fragments for mma.m16n8k16 with floating
// point type" and "Warp-level matrix load instruction: ldmatrix", in its terms.
namespace kvlab::shim {
namespace {

constexpr size_t kChunkBytes = 16;

bool IsAligned(const void* chunk) { return reinterpret_cast<uintptr_t>(chunk) % kChunkBytes == 0; }

void CheckSharedChunk(const void* chunk) {
  const std::span<std::byte> shared = BlockSharedMemory();
  const auto* first = static_cast<const std::byte*>(chunk);
  if (first < shared.data() || first + kChunkBytes > shared.data() + shared.size()) {
    ThreadFault("an address is outside shared memory");
  }
  if (!IsAligned(chunk)) ThreadFault("a shared address is misaligned");
}

template <typename Operands>
Operands& OperandsOf(const WarpOperands& lanes, int lane) {
  if (lanes[lane] == nullptr) ThreadFault("a matrix instruction needs all 32 lanes");
  return *static_cast<Operands*>(lanes[lane]);
}

struct LoadOperands {
  const void* row;
  uint32_t* registers;
};

template <bool kTransposed>
void Load(const WarpOperands& lanes) {
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    std::memcpy(matrices[lane / 8][lane % 8], OperandsOf<LoadOperands>(lanes, lane).row,
                kChunkBytes);
  }
  // Each four consecutive lanes receive one row, or one column if transposed.
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int i) -> uint32_t {
        return kTransposed ? matrices[matrix][i][lane / 4] : matrices[matrix][lane / 4][i];
      };
      OperandsOf<LoadOperands>(lanes, lane).registers[matrix] =
          element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
    }
  }
}

struct MmaOperands {
  const uint32_t* a;
  uint32_t b[2];
  float* c;
};

float Element(const uint32_t* registers, int i) {
  return __uint_as_float(registers[i / 2] >> (i % 2 * 16) << 16);
}

void Mma(const WarpOperands& lanes) {
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& operands = OperandsOf<MmaOperands>(lanes, lane);
    const int group = lane >> 2;
    const int in_group = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = Element(operands.a, i);
    }
    for (int i = 0; i < 4; ++i) {
      b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = Element(operands.b, i);
    }
  }
  float product[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int col = 0; col < 8; ++col) product[row][col] += a[row][k] * b[k][col];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* c = OperandsOf<MmaOperands>(lanes, lane).c;
    for (int i = 0; i < 4; ++i)
      c[i] += product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
  }
}

uint32_t RoundToBf16(float x) {
  if (std::isnan(x)) return 0x7fff;
  const uint32_t bits = __float_as_uint(x);
  const uint32_t kept = bits >> 16;
  const uint32_t dropped = bits & 0xffff;
  return dropped > 0x8000 || (dropped == 0x8000 && kept % 2 == 1) ? kept + 1 : kept;
}

}  // namespace

void* SharedBytes() { return BlockSharedMemory().data(); }

void WaitForCopyGroups(int pending) {
  AsyncCopies& copies = ThreadCopies();
  auto copy = copies.pending.begin();
  for (; copy != copies.pending.end() && copy->group < copies.open_group - pending; ++copy) {
    if (copy->from == nullptr) {
      std::memset(copy->to, 0, kChunkBytes);
    } else {
      std::memcpy(copy->to, copy->from, kChunkBytes);
    }
  }
  copies.pending.erase(copies.pending.begin(), copy);
}

}  // namespace kvlab::shim

namespace kvlab::cuda {

void CopyAsync(void* shared, const void* global, bool valid) {
  shim::CheckSharedChunk(shared);
  // The ISA makes no exception for a copy that reads nothing.
  if (!shim::IsAligned(global)) shim::ThreadFault("a global address is misaligned");
  if (valid && !shim::IsDeviceMemory(global, shim::kChunkBytes)) {
    shim::ThreadFault("an address is outside device memory");
  }
  std::memset(shared, shim::kUnsetByte, shim::kChunkBytes);
  shim::AsyncCopies& copies = shim::ThreadCopies();
  copies.pending.push_back({shared, valid ? global : nullptr, copies.open_group});
}

void CommitCopies() { ++shim::ThreadCopies().open_group; }

void LoadMatrices(const void* row, uint32_t (&pairs)[4], int line) {
  shim::CheckSharedChunk(row);
  shim::LoadOperands operands{row, pairs};
  shim::JoinWarp(~0U, shim::Load<false>, &operands, line);
}

void LoadMatricesTransposed(const void* row, uint32_t (&pairs)[4], int line) {
  shim::CheckSharedChunk(row);
  shim::LoadOperands operands{row, pairs};
  shim::JoinWarp(~0U, shim::Load<true>, &operands, line);
}

void MultiplyAdd(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, float (&c)[4], int line) {
  shim::MmaOperands operands{a, {b0, b1}, c};
  shim::JoinWarp(~0U, shim::Mma, &operands, line);
}

uint32_t PackPair(float first, float second) {
  return shim::RoundToBf16(first) | shim::RoundToBf16(second) << 16;
}

uint32_t SelectBytes(uint32_t low, uint32_t high, uint32_t selector) {
  if ((selector & 0x8888) != 0) shim::ThreadFault("prmt would replicate a byte's sign");
  const uint64_t both = uint64_t{high} << 32 | low;
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i) bytes |= (both >> (selector >> 4 * i & 7) * 8 & 255) << 8 * i;
  return bytes;
}

float FastExp2(float x) {
  const float power = exp2f(x);
  return power < FLT_MIN ? 0 : power;
}

}  // namespace kvlab::cuda
