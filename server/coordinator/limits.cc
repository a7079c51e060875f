#include "server/coordinator/limits.h"

#include "common/base/excerpt.h"
#include "common/base/text_limit.h"
#include "common/experiment/attachments.h"
#include "common/wire/encoding.h"

namespace kvlab {
namespace {

constexpr size_t kMaxTextBytes = kMostTextMib << 20;
constexpr size_t kMaxDefinitionBytes = 16 << 20;
constexpr size_t kMaxLabelBytes = 255;
constexpr size_t kMaxNoticeBytes = 8192;
constexpr int kMaxPriority = 1000;
constexpr double kMaxFlops = 1e21;

void CheckSize(std::string_view what, const std::string& bytes, size_t most) {
  if (bytes.size() > most) Refuse("{} has {} bytes; allowed: at most {}", what, bytes.size(), most);
}

}  // namespace

Failure Bounded(Failure failure) {
  failure.message = failure.message.substr(0, kMaxFailureBytes);
  std::string& detail = failure.detail;
  if (detail.size() > kMaxDetailBytes) {
    constexpr std::string_view kCut = "[...]";
    size_t start = detail.size() - kMaxDetailBytes + kCut.size();
    while (ContinuesCharacter(detail, start)) ++start;
    detail.replace(0, start, kCut);
  }
  return failure;
}

void CheckSubmitLimits(const Experiment& experiment, const std::vector<std::string>& texts,
                       const SubmitOptions& options) {
  for (const std::string& text : texts) CheckSize("a text", text, kMaxTextBytes);
  const size_t tables = experiment.table_sets.empty() ? 0 : kMostTablesMib << 20;
  CheckSize("the experiment", Encode(experiment), kMaxDefinitionBytes + tables);
  CheckSize("the device requirement", options.device, kMaxLabelBytes);
  CheckSize("the idempotency key", options.idempotency_key, kMaxLabelBytes);
  if (options.priority < -kMaxPriority || options.priority > kMaxPriority) {
    Refuse("the priority is {}; allowed: {} to {}", options.priority, -kMaxPriority, kMaxPriority);
  }
}

void CheckWorkerLimits(const WorkerIdentity& worker) {
  if (worker.id.empty()) Refuse("a worker needs an id");
  CheckSize("the worker's id", worker.id, kMaxLabelBytes);
  CheckSize("the worker's name", worker.name, kMaxLabelBytes);
  CheckSize("the worker's device name", worker.device, kMaxLabelBytes);
  CheckSize("the worker's engine hash", worker.engine, kMaxLabelBytes);
  CheckSize("the worker's notice", worker.notice, kMaxNoticeBytes);
  const auto& [memory_bytes, product_flops, attention_flops] = worker.capacity;
  if (memory_bytes < 0) Refuse("the worker's memory is {} bytes; allowed: 0 or more", memory_bytes);
  for (const double rate : {product_flops, attention_flops}) {
    if (rate == 0 || (rate >= 1 && rate <= kMaxFlops)) continue;
    Refuse("the worker's speed is {} FLOP/s; allowed: 0 if unknown, or 1 to {}", rate, kMaxFlops);
  }
}

}  // namespace kvlab
