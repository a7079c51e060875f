#include "worker/loop/dump_sender.h"

#include <chrono>
#include <thread>
#include <utility>

namespace kvlab {
namespace {

using namespace std::chrono_literals;

// Buffered data is sent once it reaches this size. Up to this many bytes are added at a time, so a
// part that is sent may be about twice this size.
constexpr size_t kPartBytes = kMaxDumpPartBytes / 4;
constexpr auto kRetryPause = 200ms;
// How long to keep retrying while the coordinator is unreachable.
constexpr auto kPatience = 60s;

class Sender final : public DumpSink {
 public:
  Sender(DumpListing listing, const SendPart& send, std::function<void()> keep_alive)
      : listing_(std::move(listing)), send_(send), keep_alive_(std::move(keep_alive)) {}

  void Begin(const std::vector<DumpFile>& files) override {
    listing_.files = files;
    part_ = {.listing = listing_};
    Flush();
  }

  void Write(int file, int64_t offset, std::string_view bytes) override {
    for (size_t done = 0; done < bytes.size(); done += kPartBytes) {
      Append(file, offset + static_cast<int64_t>(done), bytes.substr(done, kPartBytes));
      if (held_ >= kPartBytes) Flush();
    }
  }

  void Flush() {
    if (part_.empty()) return;
    while (!Offer(part_)) {
      while (!Offer({})) {  // Poll with an empty message until the coordinator has room.
      }
    }
    part_ = {};
    held_ = 0;
  }

 private:
  void Append(int file, int64_t offset, std::string_view bytes) {
    std::vector<DumpPiece>& pieces = part_.pieces;
    if (pieces.empty() || pieces.back().file != file ||
        pieces.back().offset + std::ssize(pieces.back().data) != offset) {
      pieces.push_back({file, offset});
      held_ += sizeof(DumpPiece);
    }
    pieces.back().data += bytes;
    held_ += bytes.size();
  }

  bool Offer(const DumpPart& part) {
    for (const auto deadline = std::chrono::steady_clock::now() + kPatience;;) {
      keep_alive_();
      try {
        const DumpReceipt receipt = send_(part);
        if (receipt != DumpReceipt::kNotHeld) return receipt == DumpReceipt::kTaken;
        Fail(ErrorKind::kCancelled, "the job is no longer wanted");
      } catch (const Error& error) {
        const bool may_pass = error.kind() == ErrorKind::kUnavailable;
        if (!may_pass || std::chrono::steady_clock::now() > deadline) throw;
        std::this_thread::sleep_for(kRetryPause);
      }
    }
  }

  DumpListing listing_;
  const SendPart& send_;
  const std::function<void()> keep_alive_;
  DumpPart part_;
  size_t held_ = 0;  // The total size of the pieces in `part_`, in bytes.
};

}  // namespace

DumpResult RunAndSendDump(Executor& executor, const DumpJob& job, const SendPart& send,
                          const ProgressSink& progress) {
  Progress last{.stage = "dump"};
  Sender sender({.model = job.pass.span.model, .device = executor.DeviceName()}, send,
                [&] { progress(last); });
  const DumpResult result = executor.RunDump(job, sender, [&](const Progress& now) {
    last = now;
    progress(now);
  });
  sender.Flush();
  return result;
}

}  // namespace kvlab
