#include "server/coordinator/dump_relay.h"

#include <utility>

namespace kvlab {
namespace {

int64_t BytesHeld(const DumpPart& part) {
  size_t bytes = 0;
  for (const DumpPiece& piece : part.pieces) bytes += sizeof(piece) + piece.data.size();
  if (part.listing) {
    for (const DumpFile& file : part.listing->files) bytes += sizeof(file) + file.path.size();
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace

DumpRelay::Reader::Reader(DumpRelay& relay, int64_t experiment_id)
    : relay_(relay), experiment_id_(experiment_id) {
  const std::lock_guard lock(relay_.mutex_);
  relay_.lanes_.try_emplace(experiment_id_);
  relay_.changed_.notify_all();
}

DumpRelay::Reader::~Reader() {
  const std::lock_guard lock(relay_.mutex_);
  relay_.lanes_.erase(experiment_id_);
}

std::optional<DumpPart> DumpRelay::Reader::Take(std::chrono::milliseconds wait) {
  std::unique_lock lock(relay_.mutex_);
  std::deque<DumpPart>& parts = relay_.lanes_.at(experiment_id_).parts;
  if (!relay_.changed_.wait_for(lock, wait, [&] { return !parts.empty(); })) return std::nullopt;
  DumpPart part = std::move(parts.front());
  parts.pop_front();
  relay_.changed_.notify_all();
  return part;
}

DumpReceipt DumpRelay::Put(int64_t experiment_id, int64_t attempt_id, DumpPart part,
                           std::chrono::milliseconds wait) {
  if (const int64_t bytes = BytesHeld(part); bytes > kMaxDumpPartBytes) {
    Refuse("a part of a dump has {} bytes; allowed: at most {}", bytes, kMaxDumpPartBytes);
  }
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, wait, [&] {
    return lanes_.contains(experiment_id) && lanes_.at(experiment_id).parts.size() < kMostParts;
  });
  if (!lanes_.contains(experiment_id)) {
    Refuse("nothing is receiving this dump; run `kvctl dump` again");
  }
  Lane& lane = lanes_.at(experiment_id);
  if (attempt_id < lane.attempt_id) return DumpReceipt::kNotHeld;
  if (lane.parts.size() >= kMostParts) return DumpReceipt::kNoRoom;
  if (part.empty()) return DumpReceipt::kTaken;
  if (part.listing) lane.attempt_id = attempt_id;
  if (attempt_id != lane.attempt_id) Refuse("a dump must start with the listing of its files");
  lane.parts.push_back(std::move(part));
  changed_.notify_all();
  return DumpReceipt::kTaken;
}

}  // namespace kvlab
