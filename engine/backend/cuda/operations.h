#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cuda/context.h"

// Backend's operations of the same names, queued on the context's stream. Each takes its precision
// from the types of its views.
namespace kvlab::cuda {

void CopyRows(const Context& context, const Matrix& from, const int32_t* rows, int64_t count,
              const Matrix& to);
void Decode(const Context& context, const StoredMatrix& weights, const Matrix& out);

void Convert(const Context& context, const Heads& x, float factor, const Heads& out);
void MatMul(const Context& context, const Matrix& x, const Matrix& w, bool accumulate,
            const Matrix& out);
void AddBias(const Context& context, const float* bias, const Matrix& x);
void RmsNorm(const Context& context, const Heads& x, const float* weight, float epsilon,
             const Heads& out);
// Times silu(gate), unless `gate` is null.
void GatedRmsNorm(const Context& context, const Heads& x, const float* weight, float epsilon,
                  const Heads& gate, const Heads& out);
void Rope(const Context& context, const float* frequencies, int pairs, int64_t first_position,
          const Heads& x);
void Gate(const Context& context, const Heads& gate, Activation activation, const Heads& x);
void CausalConv(const Context& context, const Matrix& x, const float* weight, const Matrix& out);
void DeltaRule(const Context& context, const DeltaRuleCall& call);
void Attend(const Context& context, const AttentionCall& call);

void Hadamard(const Context& context, const Matrix& x);
void CodeRows(const Context& context, const Coding& coding, const Matrix& x);
void CodeColumns(const Context& context, const Coding& coding, int block, const Matrix& x);
void CodeRowsWithDebt(const Context& context, const Coding& coding, const int32_t* key_groups,
                      const Matrix& debts, const Matrix& x);
void ChooseEntries(const Context& context, const Coding& coding, const Matrix& x, int32_t* entries);
void SignGroups(const Context& context, const Matrix& x, int bits, int32_t* groups);
void NearestCentroids(const Context& context, const Matrix& x, const Matrix& centroids,
                      int32_t* groups);

void AddAttentionReceived(const Context& context, const ReceivedCall& call);
void UnitProfiles(const Context& context, const float* log_sums, const Matrix& x);
void AddRowsByGroup(const Context& context, const Matrix& x, const int32_t* groups, int group_count,
                    double* sums);
void AddSquaredError(const Context& context, const Matrix& x, const Matrix& y, double* sums);
void FlagBeyond(const Context& context, const Matrix& x, float limit, int32_t* flag);
void ScoreLogits(const Context& context, const Matrix& reference, const Matrix& arm,
                 int32_t first_id, const int32_t* true_ids, TokenScore* scores);

namespace delta_net {

// Whether the call is in bf16, with heads of 128, four taps and views aligned to 16 bytes.
bool Takes(const Context& context, const DeltaNetCall& call);
// Such a call, in three passes on the tensor cores.
void Run(const Context& context, const DeltaNetCall& call);

}  // namespace delta_net
}  // namespace kvlab::cuda
