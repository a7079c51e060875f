#pragma once

#include "engine/backend/packing.h"
#include "engine/quant/group_packing.h"
#include "engine/quant/trellis.h"
#include "engine/quant/turns.h"

// The encoder and the decoder of packed caches, which every backend runs. A token's bits do not
// depend on which other tokens are in the same call. Compile this without fused multiply-adds.
namespace kvlab {

// Decodes the columns [first, end) of kLanes tokens of one tile, from `token` on, by calling
// `put(column, lane, value)`. On the trellis grid, the caller must still multiply each value by its
// token's trellis::ScaleOf().
template <int kLanes, typename Put>
KVLAB_HD void ReadColumns(const PackedPages& pages, const HeadFormat& format, int64_t token,
                          int first, int end, const Put& put) {
  const auto in_block = static_cast<int>(token) % pages.block;
  const uint32_t* block = pages.Block(format, token);
  if (format.packing == Packing::kTrellis) {
    trellis::Read<kLanes>(format.trellis, block, pages.origin + token, in_block, first, end, put);
  } else if (format.packing != Packing::kGroups) {
    const bool bf16 = format.packing == Packing::kBf16;
    for (int j = first; j < end; ++j) {
      const auto* halves = &reinterpret_cast<const uint16_t*>(block)[j * kTileTokens + in_block];
      for (int i = 0; i < kLanes; ++i)
        put(j, i, bf16 ? Bf16ToFloat(halves[i]) : Fp16ToFloat(halves[i]));
    }
  } else if (format.groups.by_channel) {
    groups::ReadByChannel<kLanes>(format, block, pages.block, in_block, first, end, put);
  } else {
    groups::ReadByToken<kLanes>(format, block, pages.block, in_block, first, end, put);
  }
}

// A PackingCall is divided into independent tasks, one for each head in each block.
KVLAB_HD inline int64_t PackingTasks(const PackingCall& call) {
  const int block = call.pages.block;
  return ((call.tokens().end - 1) / block - call.first / block + 1) * call.pages.heads;
}

// The scratch of a TileCoder. Each part must be aligned to 16 bytes, and has a multiple of 32
// floats. The coder goes over `busy` many times, so a GPU puts that part in shared memory.
struct PackingRoom {
  KVLAB_HD static int64_t BusyFloats(const PackedPages& pages) {
    return int64_t{2 * pages.dim + trellis::kErrorLines + 1} * kTileTokens;
  }
  KVLAB_HD static int64_t OtherFloats(const PackedPages& pages) {
    return int64_t{kTileTokens + pages.block} * pages.dim +
           Balancing::kRoomPerLine * int64_t{pages.block + pages.dim / 32 * 32 + 32};
  }
  KVLAB_HD static int64_t Floats(const PackedPages& pages) {
    return BusyFloats(pages) + OtherFloats(pages);
  }
  // Divides the array `floats`, which must have Floats(pages) elements, into `busy` and `other`.
  KVLAB_HD static PackingRoom In(float* floats, const PackedPages& pages) {
    return {floats, floats + BusyFloats(pages)};
  }

  float* busy;
  float* other;
};

// Runs one task of a PackingCall. Its arrays are [columns, Team::kWidth], so that a CPU vectorizes
// across tokens, and a GPU gives each token a lane of a warp.
template <typename Team>
class TileCoder {
 public:
  KVLAB_HD TileCoder(const Team& team, const PackingCall& call, int64_t task,
                     const PackingRoom& room)
      : team_(team),
        call_(call),
        head_(static_cast<int>(task % call.pages.heads)),
        format_(call.pages.formats[head_]),
        block_begin_((call.first / call.pages.block + task / call.pages.heads) * call.pages.block),
        tokens_(call.tokens().Within({block_begin_, block_begin_ + call.pages.block})),
        room_(room) {}

  // To encode, call Encode() and then FinishEncoding(). FinishEncoding() quantizes and packs the
  // vectors for every grid but the trellis. It is separate so that the CPU backend need not compile
  // those grids' code once for each instruction set.
  KVLAB_HD void Encode() const {
    for (int64_t token = tokens_.begin / kWidth * kWidth; token < tokens_.end; token += kWidth)
      EncodeLanes(token);
  }
  KVLAB_HD void FinishEncoding() const {
    if (format_.packing != Packing::kGroups) return;
    const int block = call_.pages.block;
    const Balancing call{rows(),
                         1,
                         block,
                         format_.dim,
                         format_.groups.by_channel,
                         rows() + int64_t{block} * format_.dim};
    groups::Pack(team_, format_, call, static_cast<int>(tokens_.begin - block_begin_),
                 static_cast<int>(tokens_.end - block_begin_),
                 call_.pages.Block(format_, block_begin_));
  }

  KVLAB_HD void Decode() const {
    for (int64_t token = tokens_.begin / kWidth * kWidth; token < tokens_.end; token += kWidth)
      DecodeLanes(token);
  }

 private:
  static constexpr int kWidth = Team::kWidth;

  // `room_.busy` holds, in order, array(0) and array(1), each [dim, kTileTokens], then errors(),
  // then means(). `room_.other` holds turns() and then rows().
  KVLAB_HD float* array(int64_t index) const {
    return room_.busy + index * format_.dim * kTileTokens;
  }
  KVLAB_HD float* errors() const { return array(2); }
  KVLAB_HD int* means() const {
    return reinterpret_cast<int*>(&errors()[trellis::kErrorLines * kTileTokens]);
  }
  KVLAB_HD float* turns() const { return room_.other; }
  KVLAB_HD float* rows() const { return &turns()[format_.dim * kTileTokens]; }

  KVLAB_HD bool Live(int64_t token) const { return token >= tokens_.begin && token < tokens_.end; }

  KVLAB_HD void FindTurns(int64_t token) const {
    if (format_.mean_count == 0 && !format_.before_rope) return;
    float* cos = turns();
    float* sin = &cos[format_.pairs * kWidth];
    const float* frequencies = format_.frequencies;
    const auto position = static_cast<int>(call_.pages.origin + token);
    ForLanes(team_, format_.pairs, [=](int pair, int lane) {
      const Turn turn = RopeTurn(position + lane, frequencies[pair]);
      cos[pair * kWidth + lane] = turn.cos;
      sin[pair * kWidth + lane] = turn.sin;
    });
  }

  // Applies RoPE to `x` if `direction` is 1, and undoes it if it is -1.
  KVLAB_HD void Rotate(float* x, float direction) const {
    const float* both = turns();
    const int half = format_.pairs * kWidth;
    ForLanes(team_, format_.pairs, [=](int pair, int lane) {
      const int i = pair * kWidth + lane;
      const float cos = both[i];
      const float sin = direction * both[half + i];
      const float first = x[i];
      const float second = x[half + i];
      x[i] = first * cos - second * sin;
      x[half + i] = second * cos + first * sin;
    });
  }

  // For each token, means() holds the index of one of the format's fitted mean vectors. This
  // applies the format's RoPE, if any, to that vector, and adds `factor` times the result to the
  // token's vector in `x`. It overwrites `spare`.
  KVLAB_HD void AddMeans(float factor, float* x, float* spare) const {
    const int dim = format_.dim;
    const float* table = format_.means;
    const int* chosen = means();
    ForLanes(team_, dim,
             [=](int j, int lane) { spare[j * kWidth + lane] = table[chosen[lane] * dim + j]; });
    Rotate(spare, 1);
    ForLanes(team_, dim,
             [=](int j, int lane) { x[j * kWidth + lane] += factor * spare[j * kWidth + lane]; });
  }

  KVLAB_HD void ChooseMeans(const float* x, float* spare) const {
    static_assert(kMostMeans <= trellis::kErrorLines);
    float* closeness = errors();
    const int count = format_.mean_count;
    if (count > 1) {
      ForLanes(team_, format_.dim,
               [=](int j, int lane) { spare[j * kWidth + lane] = x[j * kWidth + lane]; });
      Rotate(spare, -1);
      team_.Multiply({format_.choosers, format_.dim, count, format_.dim, spare, closeness});
    }
    ForLanes(team_, 1, [&](int /*line*/, int lane) {
      int best = 0;
      float most = -INFINITY;
      for (int i = 0; count > 1 && i < count; ++i) {
        const float close = closeness[i * kWidth + lane] + format_.offsets[i];
        best = close > most ? i : best;
        most = close > most ? close : most;
      }
      means()[lane] = best;
    });
  }

  KVLAB_HD void EncodeLanes(int64_t token) const {
    float* x = array(0);
    float* spare = array(1);
    const int dim = format_.dim;
    const TokenRange live = tokens_.Within({token, token + kWidth});
    if (live.size() < kWidth)
      ForLanes(team_, dim, [x](int j, int lane) { x[j * kWidth + lane] = 0; });
    const Heads vectors = call_.vectors;
    for (int64_t one = live.begin; one < live.end; ++one) {
      for (int j = team_.index; j < dim; j += team_.size)
        x[int64_t{j} * kWidth + one - token] = LoadElement(vectors, one - call_.first, head_, j);
    }
    team_.Wait();
    FindTurns(token);
    if (format_.before_rope) Rotate(x, -1);
    ChooseMeans(x, spare);
    if (format_.mean_count > 0) AddMeans(-1, x, spare);
    if (format_.forth != nullptr) {
      team_.Multiply({format_.forth, dim, format_.columns, dim, x, spare});
      x = array(1);
      spare = array(0);
    }
    uint32_t* tile = call_.pages.Tile(format_, token);
    const auto first = static_cast<int>(token - block_begin_);
    if (format_.packing == Packing::kTrellis) {
      const auto lanes =
          static_cast<uint32_t>(((uint64_t{1} << live.size()) - 1) << (live.begin - token));
      return trellis::Encoder(team_, format_, call_.pages.origin + token)
          .Pack(first, lanes, means(), x, reinterpret_cast<int*>(spare), errors(), tile);
    }
    ForLanes(team_, dim, [&](int j, int lane) {
      const float value = x[j * kWidth + lane];
      if (format_.packing == Packing::kGroups) {
        rows()[(first + lane) * dim + j] = value;
      } else if (Live(token + lane)) {
        reinterpret_cast<uint16_t*>(tile)[j * kTileTokens + first + lane] =
            format_.packing == Packing::kBf16 ? FloatToBf16(value) : FloatToFp16(value);
      }
    });
  }

  KVLAB_HD void DecodeLanes(int64_t token) const {
    constexpr int kShares = kWidth / Team::kLanes;
    const int dim = format_.dim;
    const int own = team_.index % kShares * Team::kLanes;
    const bool scaled = format_.packing == Packing::kTrellis;
    float scales[Team::kLanes];
    for (int i = 0; i < Team::kLanes; ++i) {
      const uint32_t* tile = call_.pages.Block(format_, token);
      const auto lane = static_cast<int>(token - block_begin_) + own + i;
      scales[i] = scaled ? trellis::ScaleOf(format_.trellis, tile, lane) : 1;
      if (scaled && team_.index < kShares)
        means()[own + i] = trellis::MeanOf(format_.trellis, tile, lane);
    }
    float* x = array(0);
    const int part = team_.index / kShares;
    const int parts = team_.size / kShares;
    ReadColumns<Team::kLanes>(call_.pages, format_, token + own, format_.columns * part / parts,
                              format_.columns * (part + 1) / parts,
                              [&scales, x, own](int j, int i, float value) {
                                x[j * kWidth + own + i] = value * scales[i];
                              });
    team_.Wait();
    float* spare = array(1);
    if (format_.back != nullptr) {
      team_.Multiply({format_.back, dim, dim, format_.columns, x, spare});
      spare = x;
      x = array(1);
    }
    FindTurns(token);
    if (format_.mean_count > 0) AddMeans(1, x, spare);
    if (format_.before_rope) Rotate(x, 1);
    const TokenRange live = tokens_.Within({token, token + kWidth});
    const Heads vectors = call_.vectors;
    for (int64_t one = live.begin; one < live.end; ++one) {
      for (int j = team_.index; j < dim; j += team_.size)
        StoreElement(vectors, one - call_.first, head_, j, x[int64_t{j} * kWidth + one - token]);
    }
    team_.Wait();
  }

  const Team& team_;
  const PackingCall& call_;
  int head_;
  const HeadFormat& format_;
  int64_t block_begin_;
  TokenRange tokens_;
  PackingRoom room_;
};

}  // namespace kvlab
