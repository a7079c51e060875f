#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "tests/server/coordinator_fixture.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using enum ErrorKind;
using examples::Fails;
using examples::kText;
using testing::FieldsAre;
using testing::HasSubstr;
using FaultsTest = CoordinatorTest;

// While it lives, no file of this process can be written past `bytes`.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

// Shown by the stored definitions: once they are damaged, reading one again would fail.
TEST_F(FaultsTest, ExperimentsThatTakeTurnsAreNotReadAgain) {
  constexpr int kExperiments = 40;
  for (int i = 0; i < kExperiments; ++i) {
    Start({.fresh = true});
    Finish(Take(), good_);
  }
  SQLite::Database(file_, SQLite::OPEN_READWRITE).exec("UPDATE definitions SET experiment = x'ff'");
  for (int i = 0; i < 2 * kExperiments; ++i) EXPECT_EQ(Finish(Take(), good_), std::nullopt);
}

TEST_F(FaultsTest, FullDiskGivesErrorsAndLosesNothing) {
  Start({});
  const Lease lease = Take();
  const auto refused = Fails(kUnavailable, "cannot write to the database");
  {
    const FullDisk full(std::filesystem::file_size(file_ + "-wal") +
                        5000);  // Part of a commit fits.
    EXPECT_THAT([&] { Finish(lease, good_); }, refused);
    EXPECT_THAT([&] { Ask("v"); }, refused);
    EXPECT_THAT([&] { lab_->Submit(experiment_, {}); }, refused);
    EXPECT_THAT([&] { lab_->Cancel("1"); }, refused);
    EXPECT_THAT([&] { Pass(kLease); }, refused);
    EXPECT_TRUE(lab_->Heartbeat("w", lease.attempt_id, {}));
    EXPECT_THAT(Summary().jobs, FieldsAre(0, 3, 1, 1, 0, 0));
  }
  {
    const FullDisk full(5000);
    EXPECT_THAT([&] { lab_->Backup([](std::string_view) {}); }, Fails(kUnavailable, "cannot copy"));
  }
  EXPECT_EQ(Finish(lease, good_), std::nullopt);
  Restart();
  FinishTheRest();
  EXPECT_EQ(lab_->GetReport("").spans.size(), 4);
  EXPECT_EQ(Stored("SELECT count(*) FROM attempts"), "5");
  EXPECT_EQ(Stored("PRAGMA integrity_check"), "ok");
}

TEST_F(FaultsTest, HeartbeatsWithoutProgressLoseTheJob) {
  Start({});
  const Lease lease = Take();
  const auto beat = [&](int64_t steps) {
    Pass(kStall / 5);
    return lab_->Heartbeat("w", lease.attempt_id, {.steps = steps});
  };
  for (int steps = 1; steps <= 10; ++steps) ASSERT_TRUE(beat(steps));
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(beat(10));
  EXPECT_FALSE(beat(10));
  EXPECT_THAT(JobAt(1).attempts.at(0).failure->message, HasSubstr("no progress for 100 s"));
  EXPECT_FALSE(lab_->ListWorkers().at(0).online);
}

TEST_F(FaultsTest, FaultIsRetriedAfterAGrowingPauseOnAnotherRig) {
  identities_["w2"] = {"w2", "w", "cpu"};
  lab_->Submit(experiment_, {kText});
  Finish(Take("w"), Failing(kUnavailable), "w");
  EXPECT_EQ(JobAt(0).waiting_for, "its next attempt, in 3 s");
  EXPECT_EQ(JobAt(1).waiting_for, "the prepare job");
  Pass(kFirstPause - 1ms);
  EXPECT_FALSE(Ask("v"));
  Pass(1ms);
  EXPECT_FALSE(Ask("w"));
  EXPECT_FALSE(Ask("w2"));
  EXPECT_EQ(lab_->GetStatus("").waiting_for, "a rig other than \"w\"");
  Finish(Take("v"), Failing(kInternal), "v");
  Restart();
  Pass(kSecondPause - 1ms);
  EXPECT_FALSE(Ask("w"));
  Pass(1ms);
  EXPECT_TRUE(Ask("w"));
}

TEST_F(FaultsTest, JobThatKillsThreeWorkersIsSetAside) {
  Start({});
  for (const char* victim : {"1", "2", "3"}) {
    EXPECT_EQ(Describe(Take(victim).job), "arm a (context 8, end 20)");
    Pass(kLease);
    Pass(kSecondPause);
  }
  FinishTheRest();
  EXPECT_THAT(Summary().jobs, FieldsAre(0, 0, 0, 4, 1, 0));
  EXPECT_THAT(Summary().failure->message, HasSubstr("gave up after 3 attempts"));
}

TEST_F(FaultsTest, JobHandedBackHasNoStrikeAndNoPause) {
  lab_->Submit(experiment_, {kText});
  for (int i = 0; i < 5; ++i) {
    const Lease lease = Take();
    EXPECT_EQ(Finish(lease, Failing(kCancelled)), std::nullopt);
    EXPECT_EQ(Finish(lease, Failing(kCancelled)), std::nullopt);
  }
  EXPECT_EQ(JobAt(0).state, JobState::kQueued);
  EXPECT_EQ(JobAt(0).attempts.at(4).state, AttemptState::kCancelled);
}

TEST_F(FaultsTest, RigWithoutTheModelIsAskedOnceAndAgainMuchLater) {
  Start({});
  for (const char* bare : {"1", "2", "3", "4"}) {
    Finish(Take(bare), Failing(kNotHere), bare);
    EXPECT_FALSE(Ask(bare));
  }
  clock_.Advance(5min);
  Finish(Take("1"), good_, "1");
  FinishTheRest();
  EXPECT_EQ(Summary().state, ExperimentState::kDone);
}

TEST_F(FaultsTest, JobsFailOnceNoRigWithTheModelIsLeft) {
  Start({});
  Finish(Take("bare"), Failing(kNotHere, "no such folder"), "bare");
  Pass(1500ms);
  EXPECT_FALSE(Ask("bare"));
  EXPECT_EQ(Summary().jobs.failed, 0);
  Pass(300s);  // By now "w" is gone, and no longer awaited. "bare" is asked again.
  Finish(Take("bare"), Failing(kNotHere, "no such folder"), "bare");
  Pass(1ms);
  EXPECT_THAT(Summary().jobs, FieldsAre(0, 0, 0, 1, 4, 0));
  EXPECT_THAT(Summary().failure.value(), FieldsAre(kNotHere, "no such folder", ""));
  lab_->Retry("");
  EXPECT_TRUE(Ask("bare"));
}

TEST_F(FaultsTest, RestartWaitsForTheRigsBeforeJudgingThatAllHaveDeclined) {
  Start({});
  Restart();
  Finish(Take("bare"), Failing(kNotHere), "bare");
  EXPECT_EQ(lab_->GetStatus("").waiting_for, "a rig that has the model");
  FinishTheRest();
  EXPECT_EQ(Summary().state, ExperimentState::kDone);
}

TEST_F(FaultsTest, OutOfMemoryPassesTheJobOnAndFailsItWhenAllHaveDeclined) {
  lab_->Submit(experiment_, {kText});
  const Lease first = Take("1");
  for (const char* worker : {"2", "3", "4"}) EXPECT_FALSE(Ask(worker));
  Finish(first, Failing(kOutOfMemory), "1");
  EXPECT_FALSE(Ask("1"));
  for (const char* worker : {"2", "3"}) Finish(Take(worker), Failing(kOutOfMemory), worker);
  EXPECT_EQ(JobAt(0).waiting_for, "a worker with more memory");
  Finish(Take("4"), Failing(kOutOfMemory), "4");
  EXPECT_EQ(Summary().state, ExperimentState::kFailed);
  EXPECT_EQ(Summary().failure->kind, kOutOfMemory);
}

TEST_F(FaultsTest, SmallRigDoesNotRunThroughTheQueue) {
  for (int64_t end = 41; end < 60; ++end) experiment_.spans.ends.push_back(end);
  Start({});
  int declined = 0;
  for (; const auto lease = Ask("small"); ++declined)
    Finish(*lease, Failing(kOutOfMemory), "small");
  EXPECT_EQ(declined, 8);
  FinishTheRest();
  EXPECT_EQ(Summary().state, ExperimentState::kDone);
}

TEST_F(FaultsTest, DrainedWorkerFinishesItsJobAndIsToldToLeave) {
  Start({});
  const Lease lease = Take();
  EXPECT_THAT([&] { lab_->Drain("nobody"); }, Fails(kBadInput, "nobody"));
  EXPECT_TRUE(lab_->Drain("w").at(0).draining);
  Restart();
  EXPECT_TRUE(lab_->Heartbeat("w", lease.attempt_id, {}));
  EXPECT_EQ(Finish(lease, good_), std::nullopt);
  const Offer offer = lab_->LeaseJob({"w", "w", "cpu"}, {});
  EXPECT_TRUE(offer.drain && !offer.lease);
  EXPECT_TRUE(lab_->LeaseJob({"started again", "w", "cpu"}, {}).lease);
}

TEST_F(FaultsTest, BackupIsOneMomentAndTheQueueGoesOnMeanwhile) {
  Start({});
  Finish(Take(), good_);
  const std::string copy = folder_ / "copy.db";
  lab_->Backup([&](std::string_view bytes) {
    std::ofstream(copy, std::ios::app) << bytes;
    FinishTheRest();
  });
  EXPECT_EQ(Summary().state, ExperimentState::kDone);
  file_ = copy;
  Restart();
  EXPECT_THAT(Summary().jobs, FieldsAre(0, 3, 0, 2, 0, 0));
  EXPECT_EQ(lab_->GetReport("").spans.at(0).figures.mean_kl, 0.5);
}

}  // namespace
}  // namespace kvlab
