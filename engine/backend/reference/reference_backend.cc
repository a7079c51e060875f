#include "engine/backend/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/backend/formulas.h"
#include "engine/backend/reference/host_backend.h"
#include "engine/backend/tile_coder.h"
#include "engine/quant/grid_coding.h"
#include "engine/quant/hadamard.h"
#include "engine/quant/key_groups.h"

namespace kvlab {
namespace {

double Dot(const float* x, const float* y, int64_t size) {
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += double{x[i]} * y[i];
  return sum;
}

template <typename Visit>
void ForEachVector(const Heads& x, const Visit& visit) {
  for (int64_t token = 0; token < x.tokens; ++token) {
    for (int head = 0; head < x.heads; ++head) visit(token, head);
  }
}

LogitSummary Summarize(const float* logits, int64_t size, int32_t first_id, int32_t true_id) {
  LogitSummary summary;
  const float* best = std::max_element(logits, logits + size);
  summary.max = *best;
  summary.best = first_id + static_cast<int32_t>(best - logits);
  for (int64_t i = 0; i < size; ++i) {
    if (logits[i] != -INFINITY) summary.sum += std::exp(double{logits[i]} - summary.max);
    if (first_id + i == true_id) summary.true_logit = logits[i];
  }
  return summary;
}

class ReferenceBackend final : public HostBackend {
 public:
  ReferenceBackend() : HostBackend(/*threaded=*/false) {}

  std::string Name() const override { return "reference fp32"; }
  BackendTraits traits() const override { return {.token_tile = 256, .vocab_tile = 1024}; }

  void MatMul(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      for (int64_t j = 0; j < w.rows; ++j) {
        float& sum = out.Row(t)[j];
        sum = static_cast<float>((accumulate ? sum : 0) + Dot(x.Row(t), w.Row(j), x.cols));
      }
    }
  }

  void SoftCap(float cap, const Matrix& x) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      for (int64_t i = 0; i < x.cols; ++i) x.Row(t)[i] = cap * std::tanh(x.Row(t)[i] / cap);
    }
  }

  void RmsNorm(const Heads& x, const float* weight, float epsilon, const Heads& out) override {
    ForEachVector(x, [&](int64_t t, int h) {
      const float* vector = x.Vector(t, h);
      const float factor =
          NormFactor(static_cast<float>(Dot(vector, vector, x.dim)), x.dim, epsilon);
      for (int i = 0; i < x.dim; ++i) out.Vector(t, h)[i] = vector[i] * factor * weight[i];
    });
  }

  void Rope(const float* frequencies, int pairs, int64_t first_position, const Heads& x) override {
    ForEachVector(x, [&](int64_t t, int h) {
      float* vector = x.Vector(t, h);
      for (int i = 0; i < pairs; ++i) {
        const double angle = static_cast<float>(first_position + t) * frequencies[i];
        const double first = vector[i];
        const double second = vector[i + pairs];
        vector[i] = static_cast<float>(first * std::cos(angle) - second * std::sin(angle));
        vector[i + pairs] = static_cast<float>(second * std::cos(angle) + first * std::sin(angle));
      }
    });
  }

  void Gate(const Heads& gate, Activation activation, const Heads& x) override {
    ForEachVector(x, [&](int64_t t, int h) {
      for (int i = 0; i < x.dim; ++i) {
        x.Vector(t, h)[i] = Gated(gate.Vector(t, h)[i], activation, x.Vector(t, h)[i]);
      }
    });
  }

  void CausalConv(const Matrix& x, const float* weight, const Matrix& out) override {
    const int64_t taps = x.rows - out.rows + 1;
    for (int64_t t = 0; t < out.rows; ++t) {
      for (int64_t c = 0; c < out.cols; ++c) {
        double sum = 0;
        for (int64_t j = 0; j < taps; ++j) sum += double{weight[j * x.cols + c]} * x.Row(t + j)[c];
        out.Row(t)[c] = static_cast<float>(sum * Sigmoid(static_cast<float>(sum)));
      }
    }
  }

  void DeltaRule(const DeltaRuleCall& call) override {
    const int key_dim = call.keys.dim;
    const int value_dim = call.values.dim;
    ForEachVector(call.values, [&](int64_t t, int h) {
      const int key_head = h / (call.values.heads / call.keys.heads);
      const float* key = call.keys.Vector(t, key_head);
      const float* query = call.queries.Vector(t, key_head);
      const double decay = std::exp(LogDecay(call.a.Row(t)[h], call.a_log[h], call.dt_bias[h]));
      for (int j = 0; j < value_dim; ++j) {
        const auto state = [&](int i) -> float& {
          return call.state[(int64_t{h} * key_dim + i) * value_dim + j];
        };
        double recalled = 0;
        for (int i = 0; i < key_dim; ++i) recalled += decay * state(i) * key[i];
        const double delta = Sigmoid(call.b.Row(t)[h]) * (call.values.Vector(t, h)[j] - recalled);
        double out = 0;
        for (int i = 0; i < key_dim; ++i) {
          state(i) = static_cast<float>(decay * state(i) + key[i] * delta);
          out += double{state(i)} * query[i];
        }
        call.out.Vector(t, h)[j] = static_cast<float>(out);
      }
    });
  }

  void Attend(const AttentionCall& call) override {
    const int dim = call.queries.dim;
    ForEachVector(call.queries, [&](int64_t t, int h) {
      const int kv_head = h / (call.queries.heads / call.keys.heads);
      const TokenRange seen = call.mask.Seen(call.first_query + t);
      float* out = call.out.Vector(t, h);
      float& log_sum = call.log_sum[t * call.queries.heads + h];
      if (!call.merge) {
        std::fill_n(out, dim, 0.0F);
        log_sum = -INFINITY;
      }
      if (seen.size() == 0) return;

      std::vector<double> scores;
      for (int64_t token = seen.begin; token < seen.end; ++token) {
        scores.push_back(Dot(call.queries.Vector(t, h), call.keys.Vector(token, kv_head), dim) /
                         std::sqrt(dim));
        if (call.Drops(kv_head, token)) scores.back() = kDroppedScore;
      }
      const double max = std::max<double>(log_sum, *std::max_element(scores.begin(), scores.end()));
      double total = std::exp(log_sum - max);
      std::vector<double> sum(dim);
      for (int i = 0; i < dim; ++i) sum[i] = total * out[i];
      for (int64_t token = seen.begin; token < seen.end; ++token) {
        const double weight = std::exp(scores[token - seen.begin] - max);
        total += weight;
        for (int i = 0; i < dim; ++i) sum[i] += weight * call.values.Vector(token, kv_head)[i];
      }
      for (int i = 0; i < dim; ++i) out[i] = static_cast<float>(sum[i] / total);
      log_sum = static_cast<float>(max + std::log(total));
    });
  }

  void CodeRows(const RowsCall& call) override {
    const int dim = call.x.dim;
    ForEachVector(call.x, [&](int64_t t, int h) {
      float* x = call.out.Vector(t, h);
      const auto transform = [&](int width) {
        for (int i = 0; width > 0 && i < dim; i += width) HadamardInPlace(x + i, width);
      };
      for (int i = 0; i < dim; ++i) x[i] = call.x.Vector(t, h)[i] * call.enter.Sign(i);
      transform(call.enter.width);
      if (call.flag != nullptr) FlagBeyond({x, Type::kF32, 1, dim, dim}, call.limit, call.flag);
      CodeVector(call.coding, x, 1);
      for (int i = 0; i < dim; ++i) x[i] *= call.gain;
      transform(call.leave.width);
      for (int i = 0; i < dim; ++i) x[i] *= call.leave.Sign(i);
    });
  }

  void CodeColumns(const Coding& coding, int block, const Matrix& x) override {
    for (int64_t t = 0; t < x.rows; t += block) {
      for (int64_t i = 0; i < x.cols; ++i) CodeVector(coding, x.Row(t) + i, x.stride);
    }
  }

  void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups, const Matrix& debts,
                        const Matrix& x) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      float* debt = debts.Row(key_groups[t]);
      for (int64_t i = 0; i < x.cols; ++i) debt[i] = x.Row(t)[i] += debt[i];
      CodeVector(coding, x.Row(t), 1);
      for (int64_t i = 0; i < x.cols; ++i) debt[i] -= x.Row(t)[i];
    }
  }

  void EncodeTokens(const PackingCall& call) override {
    std::vector<float> room(PackingRoom::Floats(call.pages));
    const SingleThread<> team;
    for (int64_t task = 0; task < PackingTasks(call); ++task) {
      const TileCoder coder(team, call, task, PackingRoom::In(room.data(), call.pages));
      coder.Encode();
      coder.FinishEncoding();
    }
  }

  void DecodeTokens(const PackingCall& call) override {
    std::vector<float> room(PackingRoom::Floats(call.pages));
    const SingleThread<> team;
    for (int64_t task = 0; task < PackingTasks(call); ++task)
      TileCoder(team, call, task, PackingRoom::In(room.data(), call.pages)).Decode();
  }

  void AttendPacked(const PackedAttentionCall& call) override {
    const int64_t tokens = call.tokens.size();
    const int64_t width = int64_t{call.keys.heads} * call.keys.dim;
    std::vector<float> decoded(2 * tokens * width);
    const Heads both =
        AsHeads({decoded.data(), Type::kF32, 2 * tokens, width, width}, call.keys.heads);
    DecodeTokens({call.keys, call.tokens.begin, both.Tokens(0, tokens)});
    DecodeTokens({call.values, call.tokens.begin, both.Tokens(tokens, tokens)});
    const Heads& queries = call.queries;
    Attend({queries,
            tokens - 1,
            both.Tokens(0, tokens),
            both.Tokens(tokens, tokens),
            {},
            {call.out, Type::kF32, 1, queries.heads, queries.dim, 0, queries.dim},
            call.log_sum,
            /*merge=*/true});
  }

  void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      for (int i = 0; i < coding.group_count; ++i) *entries++ = ChooseEntry(coding, i, x.Row(t));
    }
  }

  void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      groups[t] = NearestCentroid(x.Row(t), static_cast<int>(x.cols), centroids.Row(0),
                                  static_cast<int>(centroids.rows), centroids.stride);
    }
  }

  void AddAttentionReceived(const ReceivedCall& call) override {
    const int dim = call.queries.dim;
    ForEachVector(call.queries, [&](int64_t t, int h) {
      const int kv_head = h / (call.queries.heads / call.keys.heads);
      const int64_t query = call.first_query + t;
      std::vector<double> weights;
      const int64_t first = Reach(call.sliding, query).begin;
      for (int64_t token = first; token <= query; ++token) {
        const Heads& keys = token < call.key_window.First(query) ? call.keys : call.recent_keys;
        weights.push_back(Dot(call.queries.Vector(t, h), keys.Vector(token, kv_head), dim) /
                          std::sqrt(dim));
      }
      if (call.sinks != nullptr) weights.push_back(call.sinks[h]);
      const double max = std::ranges::max(weights);
      double total = 0;
      for (double& weight : weights) total += weight = std::exp(weight - max);
      const TokenRange counted = call.Counted(query);
      for (int64_t token = counted.begin; token < counted.end; ++token) {
        call.sums[kv_head * call.keys.tokens + token] += weights[token - first] / total;
      }
    });
  }

  void UnitProfiles(const float* log_sums, const Matrix& x) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      std::vector<double> weights(x.cols);
      for (int64_t i = 0; i < x.cols; ++i) weights[i] = double{x.Row(t)[i]} - log_sums[i];
      const double max = std::ranges::max(weights);
      double squares = 0;
      for (double& weight : weights) squares += std::pow(weight = std::exp(weight - max), 2);
      for (int64_t i = 0; i < x.cols; ++i) {
        x.Row(t)[i] = static_cast<float>(weights[i] / std::sqrt(squares));
      }
    }
  }

  void AddRowsByGroup(const Matrix& x, const int32_t* groups, int /*group_count*/,
                      double* sums) override {
    for (int64_t t = 0; t < x.rows; ++t) {
      for (int64_t i = 0; i < x.cols; ++i) sums[groups[t] * x.cols + i] += x.Row(t)[i];
    }
  }

  void RowDots(const Matrix& x, const Matrix& y, float* dots) override {
    for (int64_t t = 0; t < x.rows; ++t)
      dots[t] = static_cast<float>(Dot(x.Row(t), y.Row(t), x.cols));
  }

  void AddSquaredError(const Heads& x, const Heads& y, double* sums) override {
    for (int64_t t = 0; t < x.tokens; ++t) {
      for (int h = 0; h < x.heads; ++h) {
        for (int i = 0; i < x.dim; ++i) {
          sums[0] += std::pow(double{x.Vector(t, h)[i]}, 2);
          sums[1] += std::pow(double{y.Vector(t, h)[i]} - x.Vector(t, h)[i], 2);
        }
      }
    }
  }

  void ScoreLogits(const Matrix& reference, const Matrix& arm, int32_t first_id,
                   const int32_t* true_ids, TokenScore* scores) override {
    for (int64_t t = 0; t < reference.rows; ++t) {
      TokenScore part{Summarize(reference.Row(t), reference.cols, first_id, true_ids[t]),
                      Summarize(arm.Row(t), arm.cols, first_id, true_ids[t])};
      for (int64_t i = 0; i < reference.cols; ++i) {
        const double logit = reference.Row(t)[i];
        if (logit == -INFINITY && arm.Row(t)[i] == -INFINITY) continue;
        part.weighted_gap += std::exp(logit - part.reference.max) * (logit - arm.Row(t)[i]);
      }
      scores[t].Join(part);
    }
  }
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace kvlab
