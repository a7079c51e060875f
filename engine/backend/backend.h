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
  Type type = Type::kF32;  // Of activations and decoded weights.
  // Whether the device has memory of its own: weights are then staged, and rows can spill.
  bool discrete = false;
  int64_t token_tile = 0;  // The tile sizes at which it runs best.
  int64_t vocab_tile = 0;
  int64_t scratch_bytes = 0;  // Device memory that it holds for its operations' own use.
};

enum class Place { kDevice, kHost };

// The gated delta rule over a tile of tokens. For each value head, with key head
// h / (value_heads / key_heads): S *= exp(LogDecay(a)); S += k (sigmoid(b) (v - S'k))'; out = S'q.
struct DeltaRuleCall {
  Heads queries;                   // [tile, key_heads, key_dim], normalized and scaled.
  Heads keys;                      // The same, of length 1 at most.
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

// All that a DeltaNet layer does between its products: the convolution, the norms of queries and
// keys, the rule, and the gated norm of `rule.out`. A NaN may also reach the 15 tokens before it.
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
// Views and pointers refer to Place::kDevice buffers of this backend unless a comment says "host";
// the host never reads those directly. Views are not empty and are of traits().type unless a
// comment says otherwise; their strides and offsets are arbitrary. Operations take effect in order,
// possibly after they return. Sums are made in fp32 or better and in a fixed order, and outside
// the quantizers a NaN is never turned into a number. For one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // As DeviceKind() reads it. It changes with the fast kernels in use.
  virtual std::string Name() const = 0;
  virtual BackendTraits traits() const = 0;
  // After a failure: whether the device is of no more use to this process. Waits for it.
  virtual bool Lost() { return false; }

  virtual bool Uses(FastKernel /*kernel*/) const { return false; }
  // Leaves its work to the plain kernels from now on. Only before the first job.
  virtual void GiveUp(FastKernel /*kernel*/) {}

  // Memory.

  // Uninitialized. A Place::kHost buffer serves only Copy(). Fails with kOutOfMemory.
  virtual Buffer Allocate(int64_t bytes, Place place) = 0;
  // What the device could still give.
  virtual int64_t FreeBytes() const = 0;
  MemoryMeter& meter() { return meter_; }

  // `host` may be reused at once.
  virtual void Upload(const void* host, int64_t bytes, void* to) = 0;
  // Waits for all earlier operations.
  virtual void Download(const void* from, int64_t bytes, void* host) = 0;
  // Between buffers in either place, which do not overlap.
  virtual void Copy(const void* from, int64_t bytes, void* to) = 0;
  virtual void Zero(void* to, int64_t bytes) = 0;
  // Row r of `to` becomes row r of `from`, for each r in `rows`, [count].
  virtual void CopyRows(const Matrix& from, const int32_t* rows, int64_t count,
                        const Matrix& to) = 0;
  // Row i of `to` becomes row rows[i] of `from`.
  virtual void GatherRows(const Matrix& from, const int32_t* rows, const Matrix& to) = 0;

  // Weights.

  // Returns the host's `bytes` where Decode() can read them. A discrete device copies them to
  // `room`, once earlier Decode() calls are done but without waiting for other operations. Any
  // other returns `host`, which must then stay as it is until decoded.
  virtual const void* Stage(const void* host, int64_t bytes, void* room) = 0;
  // The pointers of `weights` are staged ones. `out` has no gaps between its rows.
  virtual void Decode(const StoredMatrix& weights, const Matrix& out) = 0;

  // Arithmetic.

  // out = factor * x. Each may be fp32 whatever the backend's type, and they may be one view.
  virtual void Convert(const Heads& x, float factor, const Heads& out) = 0;
  // out = x w', or out += x w'. `out` may be fp32, or all three may be.
  virtual void MatMul(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) = 0;
  // `x` may be fp32.
  virtual void AddBias(const float* bias, const Matrix& x) = 0;
  // Adds weights[i] times row i of `x` to row rows[i] of `sums`, which may be fp32. No row is named
  // twice. Null `rows` stand for 0, 1, 2 and so on, and null `weights` for ones.
  virtual void AddRows(const Matrix& x, const int32_t* rows, const float* weights,
                       const Matrix& sums) = 0;
  // RouteToken() on each fp32 row. `chosen` and `weights` are [rows, count].
  virtual void Route(const Matrix& logits, int count, bool over_chosen, int32_t* chosen,
                     float* weights) = 0;
  // x = cap * tanh(x / cap), in fp32.
  virtual void SoftCap(float cap, const Matrix& x) = 0;
  // Each vector times its NormFactor() and `weight`, [dim]. `out` may be `x`.
  virtual void RmsNorm(const Heads& x, const float* weight, float epsilon, const Heads& out) = 0;
  // Turns direction i with i + pairs by the fp32 product of position and frequencies[i].
  virtual void Rope(const float* frequencies, int pairs, int64_t first_position,
                    const Heads& x) = 0;
  // x = Gated(gate, activation, x)
  virtual void Gate(const Heads& gate, Activation activation, const Heads& x) = 0;
  // out[t] = silu(the sum over j of weight[j] * x[t + j]), channel by channel. `x` has taps - 1
  // more rows than `out`, and `weight` is [taps, channels].
  virtual void CausalConv(const Matrix& x, const float* weight, const Matrix& out) = 0;
  virtual void DeltaRule(const DeltaRuleCall& call) = 0;
  // By the operations above, unless a backend has a way with fewer passes.
  virtual void DeltaNet(const DeltaNetCall& call);
  virtual void Attend(const AttentionCall& call) = 0;

  // Quantizers, on fp32 vectors in place. Every backend gives the same bits.

  virtual void Hadamard(const Matrix& x) = 0;
  virtual void CodeRows(const Coding& coding, const Matrix& x) = 0;
  // Codes each column of each `block` rows as one vector. `x` is a whole number of blocks.
  virtual void CodeColumns(const Coding& coding, int block, const Matrix& x) = 0;
  // Codes each tile with its variances evened out, as BalancedTile says.
  virtual void CodeBalanced(const Coding& coding, const Balancing& call) = 0;
  // Row by row: adds its key group's debt and codes the sum; the debt becomes the sum less its
  // decoded form. `key_groups` is [rows], and `debts` has a row for each group.
  virtual void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups,
                                const Matrix& debts, const Matrix& x) = 0;
  // Leaves `x` as it is, and gives the BestDictionaryEntry() of each group: [rows, group_count].
  virtual void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries) = 0;
  // Each row's SignGroup(), or its NearestCentroid(): [rows].
  virtual void SignGroups(const Matrix& x, int bits, int32_t* groups) = 0;
  virtual void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups) = 0;

  // Measurements.

  virtual void AddAttentionReceived(const ReceivedCall& call) = 0;
  // Turns each fp32 row into the unit vector along exp(x[j] - log_sums[j]), however small that is.
  virtual void UnitProfiles(const float* log_sums, const Matrix& x) = 0;
  // Adds each fp32 row to row groups[row] of `sums`, [group_count, cols].
  virtual void AddRowsByGroup(const Matrix& x, const int32_t* groups, int group_count,
                              double* sums) = 0;
  // dots[i] is the product of row i of `x` and row i of `y`, all in fp32.
  virtual void RowDots(const Matrix& x, const Matrix& y, float* dots) = 0;
  // sums[0] += |x|^2 and sums[1] += |y - x|^2. Each may be fp32.
  virtual void AddSquaredError(const Matrix& x, const Matrix& y, double* sums) = 0;
  // Sets `flag` to 1 if `x`, which may be fp32, holds a NaN or a magnitude above `limit`.
  virtual void FlagBeyond(const Matrix& x, float limit, int32_t* flag) = 0;
  // Joins to each token's score its fp32 logits for the ids from `first_id` on.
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
