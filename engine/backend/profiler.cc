#include "engine/backend/profiler.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "engine/backend/operation_list.h"

namespace kvlab {
namespace {

#define KVLAB_TIMED_OPERATIONS(ROW)                                                 \
  KVLAB_OPERATIONS(ROW)                                                             \
  ROW(Upload, (const void* host, int64_t bytes, void* to), (host, bytes, to))       \
  ROW(Download, (const void* from, int64_t bytes, void* host), (from, bytes, host)) \
  ROW(Copy, (const void* from, int64_t bytes, void* to), (from, bytes, to))         \
  ROW(Zero, (void* to, int64_t bytes), (to, bytes))                                 \
  ROW(Decode, (const StoredMatrix& weights, const Matrix& out), (weights, out))

double Product(int64_t a, int64_t b, int64_t c) { return static_cast<double>(a * b * c); }

// Counts the multiply-adds in the dot products of each query with the keys that `mask` lets it see.
double Pairs(const Heads& queries, int64_t first_query, const AttentionMask& mask) {
  int64_t seen = 0;
  for (int64_t t = 0; t < queries.tokens; ++t) seen += mask.Seen(first_query + t).size();
  return Product(seen, queries.heads, queries.dim);
}

struct Uncounted {
#define KVLAB_NO_FLOPS(Name, parameters, arguments) \
  static double Name(const auto&... /*unused*/) { return 0; }
  KVLAB_TIMED_OPERATIONS(KVLAB_NO_FLOPS)
};

struct Flops : Uncounted {
  static double MatMul(const Matrix& x, const Matrix& w, const auto&... /*rest*/) {
    return 2.0 * Product(x.rows, x.cols, w.rows);
  }
  static double CausalConv(const Matrix& x, const float* /*weight*/, const Matrix& out) {
    return 2.0 * Product(out.rows, out.cols, x.rows - out.rows + 1);
  }
  static double DeltaRule(const DeltaRuleCall& call) {
    return 6.0 * call.keys.dim * Product(call.values.tokens, call.values.heads, call.values.dim);
  }
  static double Attend(const AttentionCall& call) {
    return 4 * Pairs(call.queries, call.first_query, call.mask);
  }
  static double AddAttentionReceived(const ReceivedCall& call) {
    return 2 * Pairs(call.queries, call.first_query, {.sliding = call.sliding});
  }
};

class ProfiledBackend final : public Backend {
 public:
  ProfiledBackend(std::unique_ptr<Backend> inner, Profile& profile)
      : inner_(std::move(inner)), profile_(profile), byte_(inner_->Allocate(1, Place::kDevice)) {
    inner_->Zero(byte_.get(), 1);
    meter().Add(inner_->meter().held() - 1);
  }

  std::string Name() const override { return inner_->Name(); }
  BackendTraits traits() const override { return inner_->traits(); }
  bool Lost() override { return inner_->Lost(); }
  bool Uses(FastKernel kernel) const override { return inner_->Uses(kernel); }
  void GiveUp(FastKernel kernel) override { inner_->GiveUp(kernel); }
  int64_t FreeBytes() const override { return inner_->FreeBytes(); }

  Buffer Allocate(int64_t bytes, Place place) override {
    const int64_t before = inner_->meter().held();
    Buffer buffer = inner_->Allocate(bytes, place);
    const int64_t counted = inner_->meter().held() - before;
    meter().Add(counted);
    auto release = [this, counted, release_inner = buffer.get_deleter()](void* data) {
      release_inner(data);
      meter().Remove(counted);
    };
    return {buffer.release(), std::move(release)};
  }

  const void* Stage(const void* host, int64_t bytes, void* room) override {
    const void* staged = nullptr;
    Time(__func__, 0, [&] { staged = inner_->Stage(host, bytes, room); });
    return staged;
  }

  void DeltaNet(const DeltaNetCall& call) override {
    if (!inner_->Uses(FastKernel::kDeltaNet)) return Backend::DeltaNet(call);
    Time(__func__, Flops::DeltaRule(call.rule), [&] { inner_->DeltaNet(call); });
  }

#define KVLAB_TIME(Name, parameters, arguments)                          \
  void Name parameters override {                                        \
    Time(#Name, Flops::Name arguments, [&] { inner_->Name arguments; }); \
  }
  KVLAB_TIMED_OPERATIONS(KVLAB_TIME)

 private:
  template <typename Operation>
  void Time(const char* name, double flops, const Operation& operation) {
    const auto start = std::chrono::steady_clock::now();
    operation();
    std::byte arrived{};
    inner_->Download(byte_.get(), 1, &arrived);
    profile_.Add(name, std::chrono::steady_clock::now() - start, flops);
  }

  std::unique_ptr<Backend> inner_;
  Profile& profile_;
  Buffer byte_;  // Time() downloads this byte as a way to wait until the device is idle.
};

}  // namespace

void Profile::Add(const std::string& operation, Seconds time, double flops) {
  Cost& cost = costs_[operation];
  ++cost.calls;
  cost.seconds += time.count();
  cost.flops += flops;
}

std::string Profile::Table(Seconds whole) const {
  std::vector<std::pair<std::string, Cost>> rows(costs_.begin(), costs_.end());
  std::ranges::sort(rows, {}, [](const auto& row) { return -row.second.seconds; });
  Cost all;
  for (const auto& [name, cost] : rows) {
    all = {all.calls + cost.calls, all.seconds + cost.seconds, all.flops + cost.flops};
  }
  rows.emplace_back("on the host", Cost{0, whole.count() - all.seconds});
  rows.emplace_back("all", Cost{all.calls, whole.count(), all.flops});

  constexpr const char* kLine = "{:22}{:>9}{:>10}{:>8}{:>10}{:>10}\n";
  std::string table =
      fmt::format(kLine, "operation", "calls", "seconds", "share", "GFLOP", "GFLOP/s");
  for (const auto& [name, cost] : rows) {
    const auto billions = [counted = cost.flops > 0](double count) {
      return counted ? fmt::format("{:.1f}", count / 1e9) : "-";
    };
    table += fmt::format(kLine, name, cost.calls, fmt::format("{:.3f}", cost.seconds),
                         fmt::format("{:.1f}%", 100 * cost.seconds / whole.count()),
                         billions(cost.flops), billions(cost.flops / cost.seconds));
  }
  return table;
}

std::unique_ptr<Backend> WithProfile(std::unique_ptr<Backend> backend, Profile& profile) {
  return std::make_unique<ProfiledBackend>(std::move(backend), profile);
}

}  // namespace kvlab
