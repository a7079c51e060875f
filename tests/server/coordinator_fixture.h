#pragma once

#include <SQLiteCpp/Database.h>

#include <atomic>
#include <map>

#include "server/coordinator/coordinator.h"
#include "tests/server/examples.h"

// A coordinator on an injected clock, without gRPC.
namespace kvlab {

inline constexpr std::chrono::seconds kLease{30};
inline constexpr std::chrono::seconds kStall{100};
inline constexpr std::chrono::seconds kFirstPause{3};
inline constexpr std::chrono::seconds kSecondPause{12};

inline Outcome Failing(ErrorKind kind, const std::string& message = "why") {
  return Outcome{Failure{kind, message}};
}

inline auto& ArmOf(auto& outcome) { return std::get<BatchResult>(outcome).results.at(0); }
inline ArmBatch BatchOf(const Lease& lease) { return std::get<ArmBatch>(lease.input); }

class FakeClock : public Clock {
 public:
  int64_t UnixMs() const override { return 1'800'000'000'000 + now_ms_; }
  int64_t SteadyMs() const override { return now_ms_; }
  void Advance(std::chrono::milliseconds time) { now_ms_ += time.count(); }

 private:
  std::atomic<int64_t> now_ms_ = 0;
};

class CoordinatorTest : public testing::Test {
 protected:
  CoordinatorTest() { Restart(); }

  void Restart() { lab_.emplace(file_, clock_, kLease, kStall); }

  void Pass(std::chrono::milliseconds time) {
    clock_.Advance(time);
    lab_->ExpireLeases();
  }

  std::optional<Lease> Ask(const std::string& worker, const std::optional<JobKey>& last = {}) {
    const WorkerIdentity plain{worker, worker, "cpu"};
    return lab_->LeaseJob(identities_.contains(worker) ? identities_.at(worker) : plain, last)
        .lease;
  }

  Lease Take(const std::string& worker = "w") { return Ask(worker).value(); }

  std::optional<std::string> Finish(const Lease& lease, const Outcome& outcome,
                                    const std::string& worker = "w") {
    return lab_->FinishJob(worker, lease.attempt_id, outcome);
  }

  void SubmitAndPrepare() { SubmitAndPrepare(examples::PreparedFor(experiment_)); }
  void SubmitAndPrepare(const Prepared& prepared) {
    lab_->Submit(experiment_, {examples::kText});
    ASSERT_EQ(Finish(Take(), Outcome{prepared}), std::nullopt);
  }

  void FinishTheRest() {
    while (const auto lease = Ask("w")) ASSERT_EQ(Finish(*lease, good_), std::nullopt);
  }

  ExperimentSummary Summary() { return lab_->GetStatus("").summary; }

  // Submits `experiment_` and has `worker` prepare it, which must be its next job.
  void Start(const SubmitOptions& options, const std::string& worker = "w") {
    const int64_t id = lab_->Submit(experiment_, {examples::kText}, options).id;
    const Lease lease = Take(worker);
    ASSERT_EQ(lease.job, JobKey{id});
    ASSERT_EQ(Finish(lease, Outcome{examples::PreparedFor(experiment_)}, worker), std::nullopt);
  }

  // Of the latest experiment; job 0 is the prepare job.
  JobStatus JobAt(int index) { return lab_->GetStatus("").jobs.at(index); }

  std::string Stored(const std::string& sql) {
    return SQLite::Database(file_).execAndGet(sql).getString();
  }

  examples::TemporaryFolder folder_;
  std::string file_ = folder_ / "new/kvlab.db";
  FakeClock clock_;
  std::optional<Coordinator> lab_;
  std::map<std::string, WorkerIdentity> identities_;  // By id, for workers that are not plain.
  Experiment experiment_ = examples::SmallExperiment();
  const Outcome good_{BatchResult{{examples::ResultWithKl(0.5)}}};
};

}  // namespace kvlab
