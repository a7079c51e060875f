#include "server/coordinator/dump_relay.h"

#include <future>

#include "tests/server/coordinator_fixture.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using enum DumpReceipt;
using examples::Fails;

DumpPart Listing() { return {.listing = DumpListing{.files = {{"tokens.npy", 1}}}}; }
DumpPart Piece(std::string data) { return {.pieces = {{.data = std::move(data)}}}; }

TEST(DumpRelayTest, HoldsAFewPartsInOrderAndWakesAWaitingWorker) {
  DumpRelay relay;
  DumpRelay::Reader reader(relay, 1);
  const DumpRelay::Reader other(relay, 2);
  EXPECT_EQ(relay.Put(1, 7, {}, 0ms), kTaken);
  EXPECT_EQ(relay.Put(1, 7, Listing(), 0ms), kTaken);
  EXPECT_EQ(relay.Put(1, 7, Piece("a"), 0ms), kTaken);
  EXPECT_EQ(relay.Put(1, 7, Piece("dropped"), 0ms), kNoRoom);
  EXPECT_EQ(relay.Put(1, 7, {}, 0ms), kNoRoom);
  EXPECT_EQ(relay.Put(2, 8, Listing(), 0ms), kTaken);

  auto waiting = std::async(std::launch::async, [&] { return relay.Put(1, 7, Piece("b"), 1h); });
  EXPECT_TRUE(reader.Take(0ms).value().listing);
  EXPECT_EQ(waiting.get(), kTaken);
  EXPECT_EQ(reader.Take(0ms).value().pieces.at(0).data, "a");
  EXPECT_EQ(reader.Take(0ms).value().pieces.at(0).data, "b");
  EXPECT_FALSE(reader.Take(0ms));
}

TEST(DumpRelayTest, ALaterAttemptShutsOutAnEarlierOne) {
  DumpRelay relay;
  const DumpRelay::Reader reader(relay, 1);
  EXPECT_EQ(relay.Put(1, 8, Listing(), 0ms), kTaken);
  EXPECT_EQ(relay.Put(1, 7, Piece("late"), 0ms), kNotHeld);
  EXPECT_EQ(relay.Put(1, 7, Listing(), 0ms), kNotHeld);
  EXPECT_THAT([&] { relay.Put(1, 9, Piece("a"), 0ms); }, Fails(ErrorKind::kBadInput, "listing"));
}

TEST(DumpRelayTest, RefusesAHugePartAndADumpThatNobodyReads) {
  DumpRelay relay;
  const auto put = [&](const DumpPart& part) { return [&, part] { relay.Put(1, 7, part, 0ms); }; };
  {
    const DumpRelay::Reader reader(relay, 1);
    EXPECT_THAT(put(Piece(std::string(kMaxDumpPartBytes, 'x'))),
                Fails(ErrorKind::kBadInput, "at most"));
  }
  EXPECT_THAT(put(Listing()), Fails(ErrorKind::kBadInput, "nothing is receiving"));
}

class DumpTest : public CoordinatorTest {
 protected:
  DumpTest() {
    experiment_.spans.ends = {20};
    experiment_.arms.clear();
    experiment_.task = DumpRequest{};
  }

  void Dump(const std::function<void(const DumpUpdate&)>& write) {
    lab_->Dump(experiment_, {examples::kText}, {}, /*remote=*/false, write);
  }
};

TEST_F(DumpTest, PartsThatAreStillInTheRelayComeBeforeTheLastStatus) {
  std::string seen;
  Dump([&](const DumpUpdate& update) {
    seen += update.part ? 'p' : update.status->summary.finished() ? 'f' : 's';
    if (seen != "s") return;
    Prepared prepared = examples::PreparedFor(experiment_);
    prepared.caches = UniformCaches({0}, 2, 64);
    ASSERT_EQ(Finish(Take(), Outcome{prepared}), std::nullopt);
    const Lease lease = Take();
    EXPECT_EQ(lab_->SendDump("other", lease.attempt_id, Listing(), 0ms), kNotHeld);
    EXPECT_EQ(lab_->SendDump("w", lease.attempt_id, Listing(), 0ms), kTaken);
    EXPECT_EQ(lab_->SendDump("w", lease.attempt_id, Piece("a"), 0ms), kTaken);
    ASSERT_EQ(Finish(lease, Outcome{DumpResult{1}}), std::nullopt);
  });
  EXPECT_EQ(seen, "sppf");
}

TEST_F(DumpTest, AReaderThatLeavesCancelsItsQueuedDump) {
  EXPECT_THROW(Dump([](const DumpUpdate&) { Refuse("gone"); }), Error);
  EXPECT_EQ(lab_->GetStatus("1").summary.state, ExperimentState::kCancelled);
  EXPECT_FALSE(Ask("w"));
}

TEST_F(DumpTest, ARestartCancelsQueuedAndRunningDumpsAndNothingElse) {
  lab_->Submit(experiment_, {examples::kText});
  Take();
  lab_->Submit(experiment_, {examples::kText});
  lab_->Submit(examples::SmallExperiment(), {examples::kText});
  Restart();
  lab_->CancelUnreadDumps();
  EXPECT_EQ(lab_->GetStatus("1").summary.state, ExperimentState::kCancelled);
  EXPECT_EQ(lab_->GetStatus("2").summary.state, ExperimentState::kCancelled);
  EXPECT_EQ(lab_->GetStatus("3").summary.state, ExperimentState::kQueued);
}

}  // namespace
}  // namespace kvlab
