#pragma once

// Each list expands to ROW(name, parameters, arguments) for a set of Backend's methods, so that a
// subclass can declare or forward them all at once. Their contracts are in backend.h.
#define KVLAB_OPERATIONS(ROW) KVLAB_SIMPLE_OPERATIONS(ROW) KVLAB_TUNED_OPERATIONS(ROW)

// The two backends that run on a CPU, the fast one and the reference one, share code for these.
#define KVLAB_SIMPLE_OPERATIONS(ROW)                                                               \
  ROW(CopyRows, (const Matrix& from, const int32_t* rows, int64_t count, const Matrix& to),        \
      (from, rows, count, to))                                                                     \
  ROW(GatherRows, (const Matrix& from, const int32_t* rows, const Matrix& to), (from, rows, to))   \
  ROW(AddRows, (const Matrix& x, const RowTargets& targets, const Matrix& sums),                   \
      (x, targets, sums))                                                                          \
  ROW(Route, (const Matrix& logits, int count, bool over_chosen, int32_t* chosen, float* weights), \
      (logits, count, over_chosen, chosen, weights))                                               \
  ROW(Convert, (const Heads& x, float factor, const Heads& out), (x, factor, out))                 \
  ROW(MergeAttention, (const Heads& part, const float* part_log_sum, float* out, float* log_sum),  \
      (part, part_log_sum, out, log_sum))                                                          \
  ROW(AddBias, (const float* bias, const Matrix& x), (bias, x))                                    \
  ROW(AddOuterProducts, (const Heads& x, const Heads& y, const Heads& sums), (x, y, sums))         \
  ROW(AddRmsNorm, (const Matrix& x, const float* weight, float epsilon, const Matrix& sums),       \
      (x, weight, epsilon, sums))                                                                  \
  ROW(CodeBalanced, (const Coding& coding, const Balancing& call), (coding, call))                 \
  ROW(SignGroups, (const Matrix& x, int bits, int32_t* groups), (x, bits, groups))                 \
  ROW(FlagBeyond, (const Matrix& x, float limit, int32_t* flag), (x, limit, flag))

// The fast CPU backend optimizes these, and is tested against the reference backend's plain loops.
#define KVLAB_TUNED_OPERATIONS(ROW)                                                            \
  ROW(SoftCap, (float cap, const Matrix& x), (cap, x))                                         \
  ROW(MatMul, (const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out),          \
      (x, w, accumulate, out))                                                                 \
  ROW(RmsNorm, (const Heads& x, const float* weight, float epsilon, const Heads& out),         \
      (x, weight, epsilon, out))                                                               \
  ROW(Rope, (const float* frequencies, int pairs, int64_t first_position, const Heads& x),     \
      (frequencies, pairs, first_position, x))                                                 \
  ROW(Gate, (const Heads& gate, Activation activation, const Heads& x), (gate, activation, x)) \
  ROW(CausalConv, (const Matrix& x, const float* weight, const Matrix& out), (x, weight, out)) \
  ROW(DeltaRule, (const DeltaRuleCall& call), (call))                                          \
  ROW(Attend, (const AttentionCall& call), (call))                                             \
  ROW(CodeRows, (const RowsCall& call), (call))                                                \
  ROW(CodeColumns, (const Coding& coding, int block, const Matrix& x), (coding, block, x))     \
  ROW(CodeRowsWithDebt,                                                                        \
      (const Coding& coding, const int32_t* key_groups, const Matrix& debts, const Matrix& x), \
      (coding, key_groups, debts, x))                                                          \
  ROW(EncodeTokens, (const PackingCall& call), (call))                                         \
  ROW(DecodeTokens, (const PackingCall& call), (call))                                         \
  ROW(AttendPacked, (const PackedAttentionCall& call), (call))                                 \
  ROW(ChooseEntries, (const Coding& coding, const Matrix& x, int32_t* entries),                \
      (coding, x, entries))                                                                    \
  ROW(NearestCentroids, (const Matrix& x, const Matrix& centroids, int32_t* groups),           \
      (x, centroids, groups))                                                                  \
  ROW(AddAttentionReceived, (const ReceivedCall& call), (call))                                \
  ROW(UnitProfiles, (const float* log_sums, const Matrix& x), (log_sums, x))                   \
  ROW(AddRowsByGroup, (const Matrix& x, const int32_t* groups, int group_count, double* sums), \
      (x, groups, group_count, sums))                                                          \
  ROW(RowDots, (const Matrix& x, const Matrix& y, float* dots), (x, y, dots))                  \
  ROW(AddSquaredError, (const Heads& x, const Heads& y, double* sums), (x, y, sums))           \
  ROW(ScoreLogits,                                                                             \
      (const Matrix& reference, const Matrix& arm, int32_t first_id, const int32_t* true_ids,  \
       TokenScore* scores),                                                                    \
      (reference, arm, first_id, true_ids, scores))

// Every method that queues work and returns nothing. A backend that wraps another forwards these.
#define KVLAB_QUEUED_METHODS(ROW)                                                            \
  KVLAB_OPERATIONS(ROW)                                                                      \
  ROW(Upload, (const void* host, int64_t bytes, void* to), (host, bytes, to))                \
  ROW(Download, (const void* from, int64_t bytes, void* host), (from, bytes, host))          \
  ROW(Copy, (const void* from, int64_t bytes, void* to), (from, bytes, to))                  \
  ROW(Zero, (void* to, int64_t bytes), (to, bytes))                                          \
  ROW(Decode, (const StoredMatrix& weights, const Matrix& out), (weights, out))              \
  ROW(DecodeAll, (std::span<const Decoding> decodings), (decodings))                         \
  ROW(GroupedMatMul, (const Matrix& x, std::span<const RowGroup> groups, const Matrix& out), \
      (x, groups, out))

// Removes the parentheses around the `parameters` or `arguments` that a ROW macro receives.
#define KVLAB_ITEMS(...) __VA_ARGS__
