#include <deque>
#include <random>
#include <thread>

#include "tests/server/coordinator_fixture.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

// The queue's rules, with no store and no scheduler: it is told which job was chosen.
struct Model {
  struct Job {
    JobKey key;
    int priority = 0;
    JobState state = JobState::kWaiting;
    std::vector<std::string> struck_by;
    milliseconds paused_until{};
    size_t attempts = 0;
    std::optional<float> kl;
  };

  struct Attempt {
    Job* job = nullptr;
    std::string worker;
    milliseconds heard{};
    milliseconds advanced{};
    int64_t steps = 0;
    bool running = true;
    bool reported = false;
  };

  void Move(int64_t experiment, std::initializer_list<JobState> from, JobState to) {
    for (Job& job : jobs) {
      if (job.key.experiment_id == experiment && std::ranges::count(from, job.state) > 0)
        job.state = to;
    }
  }

  bool Any(int64_t experiment, JobState state) const {
    return std::ranges::any_of(jobs, [&](const Job& job) {
      return job.key.experiment_id == experiment && job.state == state;
    });
  }

  void Strike(Attempt& attempt) {
    Job& job = *attempt.job;
    attempt.running = false;
    job.struck_by.push_back(attempt.worker);
    job.state = job.struck_by.size() < 3 ? JobState::kQueued : JobState::kFailed;
    job.paused_until = now + (job.struck_by.size() == 1 ? kFirstPause : kSecondPause);
  }

  bool Ready(const Job& job) const {
    return job.state == JobState::kQueued && now >= job.paused_until;
  }

  milliseconds now{};
  std::deque<Job> jobs;
  std::map<int64_t, Attempt> attempts;  // By id.
};

class QueueModelTest : public CoordinatorTest, public testing::WithParamInterface<int> {
 protected:
  using enum JobState;

  int Draw(int below) { return static_cast<int>(random_() % below); }

  void SubmitOne() {
    const int priority = Draw(2);
    const int64_t id = lab_->Submit(experiment_, {examples::kText}, {priority, "", true}).id;
    EXPECT_EQ(id, ++experiments_);
    model_.jobs.push_back({{id}, priority, kQueued});
    for (const int64_t end : {20, 40}) {
      for (const char* arm : {"a", "b"})
        model_.jobs.push_back({{id, JobKind::kArm, {8, {}, end}, arm}, priority});
    }
  }

  void AskAs(const std::string& worker) {
    const std::optional<Lease> lease = Ask(worker, last_[worker]);
    for (auto& [id, attempt] : model_.attempts) {
      if (!attempt.running || attempt.worker != worker) continue;
      ASSERT_EQ(lease.value().attempt_id, id);
      attempt.heard = model_.now;
      return;
    }
    Model::Job* given = nullptr;
    if (lease) given = &*std::ranges::find(model_.jobs, lease->job, &Model::Job::key);
    for (const Model::Job& job : model_.jobs) {
      if (!model_.Ready(job) || std::ranges::count(job.struck_by, worker) > 0) continue;
      ASSERT_TRUE(given != nullptr && given->priority >= job.priority)
          << "passed over " << Describe(job.key);
    }
    if (given == nullptr) return;
    ASSERT_TRUE(model_.Ready(*given));
    given->state = kRunning;
    ++given->attempts;
    last_[worker] = lease->job;
    ASSERT_TRUE(model_.attempts.insert({lease->attempt_id, {given, worker, model_.now, model_.now}})
                    .second);
  }

  void Beat(int64_t id, Model::Attempt& attempt, bool advances) {
    if (advances) {
      ++attempt.steps;
      attempt.advanced = model_.now;
    }
    attempt.heard = model_.now;
    EXPECT_EQ(lab_->Heartbeat(attempt.worker, id, {.steps = attempt.steps}), attempt.running);
  }

  void ReportOn(int64_t id, Model::Attempt& attempt, std::optional<ErrorKind> fault) {
    Model::Job& job = *attempt.job;
    const auto kl = static_cast<float>(Draw(1000));
    const bool prepares = job.key.kind == JobKind::kPrepare;
    const Outcome outcome = fault      ? Failing(*fault)
                            : prepares ? Outcome{examples::PreparedFor(experiment_)}
                                       : Outcome{BatchResult{{examples::ResultWithKl(kl)}}};
    EXPECT_EQ(!lab_->FinishJob(attempt.worker, id, outcome), attempt.running || attempt.reported);
    if (!std::exchange(attempt.running, false)) return;
    attempt.reported = true;
    if (fault == ErrorKind::kUnavailable) return model_.Strike(attempt);
    job.state = !fault ? kDone : fault == ErrorKind::kBadInput ? kFailed : kQueued;
    if (!fault && prepares) model_.Move(job.key.experiment_id, {kWaiting}, kQueued);
    if (!fault && !prepares) job.kl = kl;
  }

  void Wait(milliseconds time) {
    Pass(time);
    model_.now += time;
    for (auto& [id, attempt] : model_.attempts) {
      if (attempt.running &&
          (model_.now - attempt.heard >= kLease || model_.now - attempt.advanced >= kStall)) {
        model_.Strike(attempt);
      }
    }
  }

  void CancelOne(int64_t experiment) {
    lab_->Cancel(std::to_string(experiment));
    if (!model_.Any(experiment, kQueued) && !model_.Any(experiment, kRunning)) return;
    model_.Move(experiment, {kWaiting, kQueued, kRunning}, kCancelled);
    for (auto& [id, attempt] : model_.attempts) {
      if (attempt.job->key.experiment_id == experiment) attempt.running = false;
    }
  }

  void RetryOne(int64_t experiment) {
    lab_->Retry(std::to_string(experiment));
    for (Model::Job& job : model_.jobs) {
      if (job.key.experiment_id != experiment || (job.state != kFailed && job.state != kCancelled))
        continue;
      job.state =
          job.key.kind == JobKind::kPrepare || model_.Any(experiment, kDone) ? kQueued : kWaiting;
      job.struck_by.clear();
      job.paused_until = {};
    }
  }

  void Step() {
    const int action = Draw(100);
    if (action < 30 || model_.attempts.empty()) return AskAs(std::to_string(Draw(3)));
    // One of the latest attempts, running or not.
    auto& [id, attempt] =
        *std::next(model_.attempts.rbegin(), Draw(std::min<int>(4, std::ssize(model_.attempts))));
    if (action < 42) return ReportOn(id, attempt, std::nullopt);
    if (action < 54) return ReportOn(id, attempt, ErrorKind::kUnavailable);
    if (action < 56) return ReportOn(id, attempt, ErrorKind::kBadInput);
    if (action < 59) return ReportOn(id, attempt, ErrorKind::kCancelled);
    if (action < 70) return Beat(id, attempt, Draw(3) == 0);
    if (action < 87) return Wait(Draw(8) * 3s);
    if (action < 89) return CancelOne(1 + Draw(experiments_));
    if (action < 94) return RetryOne(1 + Draw(experiments_));
    if (action < 97) return SubmitOne();
    Restart();
    for (auto& [unused, held] : model_.attempts) {
      held.heard = held.advanced = model_.now;
      held.steps = 0;
    }
  }

  void Compare() {
    auto expected = model_.jobs.begin();
    for (int id = 1; id <= experiments_; ++id) {
      const std::vector<SpanRow> rows = lab_->GetReport(std::to_string(id)).spans;
      for (const JobStatus& job : lab_->GetStatus(std::to_string(id)).jobs) {
        ASSERT_EQ(job.key, expected->key);
        ASSERT_EQ(job.state, expected->state);
        ASSERT_EQ(job.attempts.size(), expected->attempts);
        ASSERT_EQ(job.waiting_for.empty(), job.state != kWaiting && job.state != kQueued);
        const auto row = std::ranges::find_if(rows, [&](const SpanRow& r) {
          return r.arm == job.key.arm && r.sample.span_end == job.key.sample.span_end;
        });
        ASSERT_EQ(row == rows.end() ? -1 : row->figures.mean_kl, expected->kl.value_or(-1));
        ++expected;
      }
    }
    ASSERT_EQ(expected, model_.jobs.end());
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
  Model model_;
  int experiments_ = 0;
  std::map<std::string, std::optional<JobKey>> last_;  // By worker.
};

TEST_P(QueueModelTest, QueueAgreesWithItsModel) {
  SubmitOne();
  for (int step = 0; step < 400 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    Step();
    Compare();
  }
  EXPECT_GT(std::ranges::count(model_.jobs, kDone, &Model::Job::state), 3);
}

INSTANTIATE_TEST_SUITE_P(Seeds, QueueModelTest, testing::Range(0, 6));

TEST_F(CoordinatorTest, ManyThreadsComputeEachDistinctJobOnce) {
  for (int64_t end = 41; end < 89; ++end) experiment_.spans.ends.push_back(end);
  std::atomic<int> computed = 0;
  const auto work = [&](const std::stop_token& stop, const std::string& id) {
    std::optional<JobKey> last;
    for (int jobs = 1; !stop.stop_requested();) {
      const auto lease = lab_->LeaseJob({id, id, "cpu"}, last, 10ms).lease;
      if (!lease) continue;
      last = lease->job;
      EXPECT_TRUE(lab_->Heartbeat(id, lease->attempt_id, {.steps = 1}));
      const Outcome outcome = jobs++ % 5 == 0 ? Failing(ErrorKind::kCancelled)
                              : lease->job.kind == JobKind::kArm
                                  ? good_
                                  : Outcome{examples::PreparedFor(experiment_)};
      if (std::holds_alternative<BatchResult>(outcome)) ++computed;
      for (int repeat = 0; repeat < 2; ++repeat)
        EXPECT_EQ(Finish(*lease, outcome, id), std::nullopt);
    }
  };
  std::vector<std::jthread> workers(12);
  for (size_t i = 0; i < workers.size(); ++i) workers[i] = std::jthread(work, std::to_string(i));
  for (int i = 0; i < 3; ++i) lab_->Submit(experiment_, {examples::kText});
  Experiment textless = experiment_;
  textless.text.sha256 = Sha256("never sent");
  while (!std::ranges::all_of(lab_->ListExperiments(), &ExperimentSummary::finished)) {
    EXPECT_THROW(lab_->Submit(textless, {}), Error);  // It rolls back the group that it joins.
    lab_->ExpireLeases();
    lab_->GetStatus("");
    lab_->Backup([](std::string_view) {});
  }
  workers.clear();
  EXPECT_EQ(computed, 100);
  for (const char* id : {"1", "2", "3"}) EXPECT_EQ(lab_->GetReport(id).spans.size(), 100);
}

}  // namespace
}  // namespace kvlab
