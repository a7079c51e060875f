#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/backend/attention.h"
#include "engine/backend/buffer.h"
#include "engine/backend/fast_kernel.h"
#include "engine/backend/formulas.h"
#include "engine/backend/token_score.h"
#include "engine/backend/views.h"
#include "engine/quant/coding.h"
#include "engine/quant/stored_matrix.h"

namespace kvlab {

// What a memory plan needs to know of a backend.
struct BackendTraits {
  Type type = Type::kF32;  // The type of activations and decoded weights.
  // Whether the device has its own memory. If so, weights are copied there by Stage(), and the
  // residual stream can be offloaded to the host.
  bool discrete = false;
  int64_t token_tile = 0;  // The tile sizes at which it runs best.
  int64_t vocab_tile = 0;
  int64_t scratch_bytes = 0;  // Device memory that it reserves for its operations' own use.
};

enum class Place { kDevice, kHost };

// The gated delta rule over a tile of tokens. For each value head, with key head
// h / (value_heads / key_heads): S *= exp(LogDecay(a)); S += k (sigmoid(b) (v - S'k))'; out = S'q.
struct DeltaRuleCall {
  Heads queries;                   // [tile, key_heads, key_dim], normalized and scaled.
  Heads keys;                      // [tile, key_heads, key_dim], with norms of at most 1.
  Heads values;                    // [tile, value_heads, value_dim]
  Matrix a;                        // [tile, value_heads]
  Matrix b;                        // [tile, value_heads]
  const float* a_log = nullptr;    // [value_heads]
  const float* dt_bias = nullptr;  // [value_heads]
  float* state = nullptr;          // [value_heads, key_dim, value_dim], carried to the next tile.
  Heads out;                       // [tile, value_heads, value_dim]

  DeltaRuleCall Tokens(int64_t first, int64_t count) const {
    DeltaRuleCall part = *this;
    for (Heads* x : {&part.queries, &part.keys, &part.values, &part.out}) {
      *x = x->Tokens(first, count);
    }
    for (Matrix* x : {&part.a, &part.b}) *x = x->Rows(first, count);
    return part;
  }
};

// What a DeltaNet layer does between its input and output projections: the convolution, the norms
// of queries and keys, the delta rule, and the gated norm of `rule.out`. A chunked implementation
// may spread a NaN to the 15 tokens before it.
struct DeltaNetCall {
  Matrix input;                 // [taps - 1 + tile, channels]: all queries, all keys, all values.
  const float* conv = nullptr;  // [taps, channels]
  Matrix mixed;  // [tile, channels], scratch. The rule's queries, keys and values are its columns.
  const float* query_scale = nullptr;  // [key_dim]
  const float* key_scale = nullptr;
  float length_epsilon = 0;
  DeltaRuleCall rule;
  const float* output_norm = nullptr;  // [value_dim]
  float output_epsilon = 0;
  Heads gate;  // [tile, value_heads, value_dim]
};

// The operations that a model is written in.
//
// Unless a comment says otherwise, views and pointers refer to this backend's Place::kDevice
// buffers, which the host must not read directly, and views are non-empty and of traits().type.
// Their strides and offsets are arbitrary. Operations take effect in order, but may do so after
// they return. Sums are made in fp32 or better and in a fixed order. Only a quantizer may turn a
// NaN into a number. Only one thread at a time may use a backend.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names the device and the fast kernels in use, in the form that DeviceKind() parses.
  virtual std::string Name() const = 0;
  virtual BackendTraits traits() const = 0;
  // Waits for the device after a failure, and returns whether this process can no longer use it.
  virtual bool Lost() { return false; }

  virtual bool Uses(FastKernel /*kernel*/) const { return false; }
  // Turns a fast kernel off for good. It may be called only before the first job.
  virtual void GiveUp(FastKernel /*kernel*/) {}

  // Memory.

  // Returns uninitialized memory, or fails with kOutOfMemory. Only Copy() accepts a kHost buffer.
  virtual Buffer Allocate(int64_t bytes, Place place) = 0;
  // How much more memory the device could allocate.
  virtual int64_t FreeBytes() const = 0;
  MemoryMeter& meter() { return meter_; }

  // `host` may be reused at once.
  virtual void Upload(const void* host, int64_t bytes, void* to) = 0;
  // Waits for all earlier operations.
  virtual void Download(const void* from, int64_t bytes, void* host) = 0;
  // Copies between two buffers that do not overlap. Each may be on the device or on the host.
  virtual void Copy(const void* from, int64_t bytes, void* to) = 0;
  virtual void Zero(void* to, int64_t bytes) = 0;
  // Row r of `to` becomes row r of `from`, for each r in `rows`, [count].
  virtual void CopyRows(const Matrix& from, const int32_t* rows, int64_t count,
                        const Matrix& to) = 0;
  // Row i of `to` becomes row rows[i] of `from`.
  virtual void GatherRows(const Matrix& from, const int32_t* rows, const Matrix& to) = 0;

  // Weights.

  // Returns an address from which Decode() can read these host bytes. A discrete device copies them
  // to `room`, waiting only for earlier Decode() calls. Any other device returns `host` itself,
  // which must then stay unchanged until it is decoded.
  virtual const void* Stage(const void* host, int64_t bytes, void* room) = 0;
  // Dequantizes `weights`, whose pointers come from Stage(). `out` has no gaps between its rows.
  virtual void Decode(const StoredMatrix& weights, const Matrix& out) = 0;

  // Arithmetic.

  // out = factor * x. Either may be fp32 whatever the backend's type, and `out` may be `x`.
  virtual void Convert(const Heads& x, float factor, const Heads& out) = 0;
  // out = x w', or out += x w', where ' transposes. `out` alone may be fp32, or all three may be.
  virtual void MatMul(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) = 0;
  // `x` may be fp32.
  virtual void AddBias(const float* bias, const Matrix& x) = 0;
  // Adds weights[i] times row i of `x` to row rows[i] of `sums`, which may be fp32. No row is named
  // twice. Null `rows` stand for 0, 1, 2 and so on, and null `weights` for ones.
  virtual void AddRows(const Matrix& x, const int32_t* rows, const float* weights,
                       const Matrix& sums) = 0;
  // Chooses each fp32 row's experts by RouteToken(). `chosen` and `weights` are [rows, count].
  virtual void Route(const Matrix& logits, int count, bool over_chosen, int32_t* chosen,
                     float* weights) = 0;
  // x = cap * tanh(x / cap), in fp32.
  virtual void SoftCap(float cap, const Matrix& x) = 0;
  // Multiplies each vector by its NormFactor() and by `weight`, [dim]. `out` may be `x`.
  virtual void RmsNorm(const Heads& x, const float* weight, float epsilon, const Heads& out) = 0;
  // Rotates channels i and i + pairs by the angle position * frequencies[i], computed in fp32.
  virtual void Rope(const float* frequencies, int pairs, int64_t first_position,
                    const Heads& x) = 0;
  // x = Gated(gate, activation, x)
  virtual void Gate(const Heads& gate, Activation activation, const Heads& x) = 0;
  // out[t] = silu(the sum over j of weight[j] * x[t + j]), channel by channel. `x` has taps - 1
  // more rows than `out`, and `weight` is [taps, channels].
  virtual void CausalConv(const Matrix& x, const float* weight, const Matrix& out) = 0;
  virtual void DeltaRule(const DeltaRuleCall& call) = 0;
  // The default is composed of the operations above. A backend may fuse them.
  virtual void DeltaNet(const DeltaNetCall& call);
  virtual void Attend(const AttentionCall& call) = 0;

  // Quantizers. They work in place on fp32 vectors, and every backend gives the same bits. To
  // "code" a vector is to quantize it and then dequantize it.

  virtual void Hadamard(const Matrix& x) = 0;
  virtual void CodeRows(const Coding& coding, const Matrix& x) = 0;
  // Codes each column of each `block` rows as one vector. `x` is a whole number of blocks.
  virtual void CodeColumns(const Coding& coding, int block, const Matrix& x) = 0;
  // Codes each tile after normalizing the variances of its rows and columns; see BalancedTile.
  virtual void CodeBalanced(const Coding& coding, const Balancing& call) = 0;
  // Codes the rows in order with error feedback. Each row has its key group's debt added before it
  // is coded, and its quantization error becomes that group's new debt. `key_groups` is [rows], and
  // `debts` has a row for each group.
  virtual void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups,
                                const Matrix& debts, const Matrix& x) = 0;
  // Writes the BestDictionaryEntry() of each group to `entries`, [rows, group_count].
  virtual void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries) = 0;
  // These write each row's SignGroup() or NearestCentroid() to `groups`, [rows].
  virtual void SignGroups(const Matrix& x, int bits, int32_t* groups) = 0;
  virtual void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups) = 0;

  // Measurements.

  virtual void AddAttentionReceived(const ReceivedCall& call) = 0;
  // Replaces each fp32 row by exp(x[j] - log_sums[j]) scaled to length 1, without underflowing.
  virtual void UnitProfiles(const float* log_sums, const Matrix& x) = 0;
  // Adds each fp32 row to row groups[row] of `sums`, [group_count, cols].
  virtual void AddRowsByGroup(const Matrix& x, const int32_t* groups, int group_count,
                              double* sums) = 0;
  // dots[i] is the dot product of row i of `x` and row i of `y`, all in fp32.
  virtual void RowDots(const Matrix& x, const Matrix& y, float* dots) = 0;
  // sums[0] += |x|^2 and sums[1] += |y - x|^2. Each may be fp32.
  virtual void AddSquaredError(const Matrix& x, const Matrix& y, double* sums) = 0;
  // Sets `flag` to 1 if `x`, which may be fp32, holds a NaN or a magnitude above `limit`.
  virtual void FlagBeyond(const Matrix& x, float limit, int32_t* flag) = 0;
  // Adds one tile of the vocabulary to each token's score. The fp32 logits start at `first_id`.
  virtual void ScoreLogits(const Matrix& reference, const Matrix& arm, int32_t first_id,
                           const int32_t* true_ids, TokenScore* scores) = 0;

 private:
  MemoryMeter meter_;
};

// Either may be fp32.
inline void Transpose(Backend& backend, const Matrix& x, const Matrix& out) {
  const auto cols = static_cast<int>(x.cols);
  backend.Convert({x.data, x.type, x.rows, cols, 1, x.stride, 1}, 1,
                  {out.data, out.type, x.rows, cols, 1, 1, out.stride});
}

template <typename T>
void UploadAll(Backend& backend, const std::vector<T>& values, T* to) {
  backend.Upload(values.data(), static_cast<int64_t>(values.size() * sizeof(T)), to);
}

template <typename T>
std::vector<T> DownloadAll(Backend& backend, const T* from, int64_t count) {
  std::vector<T> values(count);
  backend.Download(from, static_cast<int64_t>(values.size() * sizeof(T)), values.data());
  return values;
}

}  // namespace kvlab
