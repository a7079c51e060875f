#include "worker/loop/job_loop.h"

#include <atomic>
#include <future>
#include <thread>

#include "common/wire/address.h"
#include "common/wire/lab_client.h"
#include "server/rpc/rpc_server.h"
#include "tests/server/examples.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using examples::Fails;
using testing::FieldsAre;

// Runs `on_arm` at the start of each arm job.
class FakeExecutor : public Executor {
 public:
  std::string DeviceName() const override { return "fake"; }

  Prepared Prepare(const PrepareJob& job, const ProgressSink& progress) override {
    progress({.stage = "download weights", .fraction = 0.5});
    return examples::PreparedFor(job.experiment);
  }

  BatchResult RunArms(const ArmBatch& batch, const ProgressSink& progress) override {
    on_arm(arm_jobs++, progress);
    BatchResult done;
    for (const Arm& arm : batch.arms) {
      if (arm.name == "faulty") Refuse("this arm is faulty");
      done.results.push_back(
          examples::ResultWithKl(static_cast<float>(batch.samples.at(0).tokens.back())));
    }
    return done;
  }

  ProbeResult RunProbes(const ProbeJob& /*job*/, const ProgressSink& /*progress*/) override {
    return examples::ProbeFigures();
  }

  NoiseResult MeasureNoise(const Span& /*span*/, const ProgressSink& /*progress*/) override {
    return {0.125, 0.25};
  }

  DumpResult RunDump(const DumpJob& /*job*/, DumpSink& sink,
                     const ProgressSink& /*progress*/) override {
    return on_dump(sink);
  }

  void Release() override { ++releases; }

  std::atomic<int> releases = 0;
  std::function<void(int, const ProgressSink&)> on_arm = [](int, const ProgressSink&) {};
  std::atomic<int> arm_jobs = 0;
  std::function<DumpResult(DumpSink&)> on_dump;
};

// A real coordinator on a socket of its own. No lease expires, since nothing calls ExpireLeases.
class JobLoopTest : public testing::Test {
 protected:
  JobLoopTest() { StartServer(); }

  void StartServer() {
    coordinator_.emplace(folder_ / "kvlab.db", clock_, 200ms);
    server_.emplace(*coordinator_, options_.server);
  }

  void StopServer() {
    server_.reset();
    coordinator_.reset();
  }

  void StartWorker() {
    worker_ = std::jthread(
        [this](const std::stop_token& stop) { RunJobLoop(executor_, options_, stop); });
  }

  void Submit() { client_.Submit(experiment_, {examples::kText}); }

  ExperimentSummary Wait() {
    return client_.WatchStatus("", [](const ExperimentStatus& /*status*/) {}).summary;
  }

  examples::TemporaryFolder folder_;
  LoopOptions options_{.server = "unix:" + folder_ / "socket",
                       .name = "rig",
                       .lease_wait = 50ms,
                       .retry_pause = 10ms};
  Experiment experiment_ = examples::SmallExperiment();
  Clock clock_;
  std::optional<Coordinator> coordinator_;
  std::optional<RpcServer> server_;
  LabClient client_{options_.server};
  FakeExecutor executor_;
  std::promise<void> reached_;
  std::jthread worker_;
};

TEST_F(JobLoopTest, RunsEveryKindOfJobOnTheCallingThreadAndLeavesWhenIdle) {
  experiment_.probes = {examples::SmallProbe()};
  experiment_.smoke = true;
  executor_.on_arm = [caller = std::this_thread::get_id()](int, const ProgressSink&) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
  };
  Submit();
  options_.exit_when_idle = 50ms;
  RunJobLoop(executor_, options_);

  const Report report = client_.GetReport("small");
  EXPECT_EQ(report.summary.state, ExperimentState::kDone);
  ASSERT_EQ(report.spans.size(), 4);
  for (const SpanRow& row : report.spans) {
    EXPECT_EQ(row.figures.mean_kl, 99 + row.sample.span_end);
    EXPECT_EQ(row.worker + " " + row.device, "rig fake");
  }
  EXPECT_EQ(report.probes.size(), 2);
  EXPECT_EQ(report.noise, (NoiseResult{0.125, 0.25}));
  EXPECT_EQ(client_.ListWorkers().at(0).jobs_done, 8);
  EXPECT_EQ(client_.ListExperiments().size(), 1);
  EXPECT_TRUE(client_.GetExperiment("1").experiment == experiment_);
}

TEST_F(JobLoopTest, ADumpWaitsForItsReaderWithoutStandingStill) {
  constexpr int64_t kPiece = 4 << 20;
  constexpr int kPieces = 32;
  std::atomic<int> sent = 0;
  executor_.on_dump = [&](DumpSink& sink) {
    sink.Begin({{"tokens.npy", kPieces * kPiece}});
    for (; sent < kPieces; ++sent) sink.Write(0, sent * kPiece, std::string(kPiece, 'x'));
    return DumpResult{kPieces * kPiece};
  };
  experiment_.spans.ends = {20};
  experiment_.arms.resize(1);
  experiment_.task = DumpRequest{};
  StartWorker();
  int64_t received = 0;
  client_.Dump(experiment_, {examples::kText}, {}, [&](const DumpUpdate& update) {
    if (!update.part) return;
    for (const DumpPiece& piece : update.part->pieces) {
      EXPECT_EQ(piece.offset, std::exchange(received, received + std::ssize(piece.data)));
    }
    if (!update.part->listing) return;
    const auto steps = [&] {
      return coordinator_->GetStatus("1").jobs.at(1).progress.value_or(Progress{}).steps;
    };
    // Until its steps go on while no piece does.
    for (int before = -1; before != sent;) {
      before = sent;
      for (const int64_t goal = steps() + 3; steps() < goal && sent < kPieces;) {
        std::this_thread::sleep_for(10ms);
      }
    }
    EXPECT_LT(sent, kPieces / 2);
  });
  EXPECT_EQ(received, kPieces * kPiece);
  EXPECT_EQ(client_.GetStatus("1").summary.state, ExperimentState::kDone);
}

TEST_F(JobLoopTest, ExceptionsBecomeFailuresAndTheLoopGoesOn) {
  executor_.on_arm = [](int job, const ProgressSink&) {
    if (job == 0) throw std::bad_alloc();
    if (job == 1) throw std::out_of_range("index");
    if (job == 2) throw Error(ErrorKind::kBadInput, "bad \xff bytes", "a\nb");
  };
  StartWorker();
  Submit();
  // The only rig lacks the memory for one job, and another meets bad input.
  EXPECT_THAT(Wait().jobs, FieldsAre(0, 0, 0, 3, 2, 0));
  std::vector<Failure> failures;
  for (const JobStatus& job : client_.GetStatus("").jobs) {
    for (const Attempt& attempt : job.attempts) {
      if (attempt.failure) failures.push_back(*attempt.failure);
    }
  }
  EXPECT_THAT(failures, testing::UnorderedElementsAre(
                            FieldsAre(ErrorKind::kOutOfMemory, testing::_, ""),
                            FieldsAre(ErrorKind::kInternal, "index", ""),
                            FieldsAre(ErrorKind::kBadInput, "bad \xff bytes", "a\nb")));
  EXPECT_EQ(client_.Retry("").jobs, 2);
  EXPECT_EQ(Wait().state, ExperimentState::kDone);
}

TEST_F(JobLoopTest, AFaultyArmOfABatchFailsAlone) {
  experiment_.spans.ends = {20};
  experiment_.arms.clear();
  for (const char* name : {"a", "b", "faulty", "c", "d"}) {
    const double ratio = 0.1 * static_cast<double>(experiment_.arms.size() + 1);
    experiment_.arms.push_back({.name = name, .evict = Eviction{.ratio = ratio}});
  }
  Submit();
  StartWorker();
  EXPECT_THAT(Wait().jobs, FieldsAre(0, 0, 0, 5, 1, 0));
  for (const JobStatus& job : client_.GetStatus("").jobs) {
    EXPECT_EQ(job.state == JobState::kFailed, job.key.arm == "faulty");
    EXPECT_EQ(job.attempts.size(), 1);
  }
}

TEST_F(JobLoopTest, ProgressIsShownLiveAndCancelStopsTheJob) {
  executor_.on_arm = [](int job, const ProgressSink& progress) {
    if (job > 0) return;
    for (;; std::this_thread::sleep_for(1ms)) progress({.stage = "arm", .mean_kl = 0.25});
  };
  Submit();
  StartWorker();
  const ExperimentStatus last = client_.WatchStatus("", [&](const ExperimentStatus& status) {
    for (const JobStatus& job : status.jobs) {
      if (job.progress && job.progress->mean_kl == 0.25) client_.Cancel("small");
    }
  });
  EXPECT_EQ(last.summary.state, ExperimentState::kCancelled);
  Submit();
  EXPECT_EQ(Wait().state, ExperimentState::kDone);
  EXPECT_EQ(executor_.releases, 1);
}

TEST_F(JobLoopTest, AnIdleWorkerFreesItsDeviceOnce) {
  Submit();
  options_.release_after = 100ms;
  options_.lease_wait = 10ms;
  options_.exit_when_idle = 1s;
  RunJobLoop(executor_, options_);
  EXPECT_EQ(executor_.releases, 1);
}

TEST_F(JobLoopTest, StepsCountTheJobsReports) {
  executor_.on_arm = [&](int job, const ProgressSink& progress) {
    if (job > 0) return;
    for (int i = 0; i < 3; ++i) progress({.fraction = i / 2.0});
    std::optional<Progress> seen;
    while (!seen || seen->fraction < 1) seen = client_.ListWorkers().at(0).progress;
    EXPECT_EQ(seen->steps, 3);
  };
  Submit();
  StartWorker();
  EXPECT_EQ(Wait().state, ExperimentState::kDone);
}

TEST_F(JobLoopTest, AStopHandsTheJobBackWithoutWaitingForItsStep) {
  std::promise<void> step_ends;
  executor_.on_arm = [&](int, const ProgressSink&) {
    reached_.set_value();
    step_ends.get_future().wait();
  };
  Submit();
  StartWorker();
  reached_.get_future().wait();
  worker_.request_stop();
  EXPECT_THAT(client_.GetStatus("").summary.jobs, FieldsAre(0, 4, 0, 1, 0, 0));
  step_ends.set_value();
  worker_.join();
  EXPECT_EQ(client_.GetStatus("").summary.jobs.done, 1);
}

TEST_F(JobLoopTest, ARemoteSubmitterCannotNameAFolderOutsideTheRoots) {
  experiment_.model.source = folder_ / "";
  coordinator_->Submit(experiment_, {examples::kText}, {}, /*remote=*/true);
  StartWorker();
  const Failure failure = Wait().failure.value();
  EXPECT_THAT(failure, FieldsAre(ErrorKind::kNotHere, testing::HasSubstr("--model-root"), ""));
  Submit();
  EXPECT_EQ(Wait().state, ExperimentState::kDone);
}

TEST_F(JobLoopTest, RefusesAScriptThatItIsHandedWithoutAllowingIt) {
  const std::string source = "def quantize(x, info): ...";
  experiment_.scripts = {{Sha256(source), "idea.py", source}};
  experiment_.arms[1].values.codec = {.grid = "script", .script = Sha256(source), .options = "{}"};
  options_.allow_scripts = true;
  // The coordinator goes on believing what the worker said of itself at the start.
  executor_.on_arm = [&](int, const ProgressSink&) { options_.allow_scripts = false; };
  coordinator_->Submit(experiment_, {examples::kText}, {}, /*remote=*/true);
  StartWorker();
  EXPECT_THAT(Wait().failure.value().message, testing::HasSubstr("only with --allow-scripts"));
  EXPECT_EQ(executor_.arm_jobs, 2);
}

TEST(ModelRoots, BindADump) {
  const examples::TemporaryFolder root;
  const examples::TemporaryFolder elsewhere;
  const ModelRoots roots({root / ""});
  DumpJob dump;
  dump.pass.span.model.spec.source = root / "";
  EXPECT_NO_THROW(roots.Admit(dump));
  dump.pass.span.model.spec.source = elsewhere / "";
  EXPECT_THAT([&] { roots.Admit(dump); }, Fails(ErrorKind::kNotHere, "--model-root"));
}

TEST(Address, OnlySocketsAndLoopbackAreLocal) {
  for (const char* address : {"unix:/a", "LocalHost:1", "127.0.1.1:1", "[::1]:1"}) {
    EXPECT_TRUE(IsLocalAddress(address)) << address;
  }
  for (const char* address : {"rig:1", "127.example:1", "localhost.example:1", "10.0.0.1:1"}) {
    EXPECT_FALSE(IsLocalAddress(address)) << address;
  }
}

TEST_F(JobLoopTest, ResultIsDeliveredThroughACoordinatorRestart) {
  executor_.on_arm = [&](int job, const ProgressSink&) {
    if (job > 0) return;
    StopServer();
    reached_.set_value();
  };
  Submit();
  StartWorker();
  reached_.get_future().wait();
  EXPECT_FALSE(client_.WaitUntilReady(100ms));
  EXPECT_THAT([&] { Wait(); }, Fails(ErrorKind::kUnavailable, options_.server));
  StartServer();
  ASSERT_TRUE(client_.WaitUntilReady(60s));
  EXPECT_EQ(Wait().state, ExperimentState::kDone);
  EXPECT_EQ(executor_.arm_jobs, 4);
}

TEST_F(JobLoopTest, LeavesWithAnErrorIfTheCoordinatorStaysAway) {
  options_.exit_when_idle = 50ms;
  executor_.on_arm = [&](int, const ProgressSink&) { StopServer(); };
  Submit();
  const auto run = [&] { RunJobLoop(executor_, options_); };
  EXPECT_THAT(run, Fails(ErrorKind::kUnavailable, options_.server));  // With a result in hand.
  EXPECT_THAT(run, Fails(ErrorKind::kUnavailable, options_.server));  // Never connected.
}

TEST_F(JobLoopTest, RefusalReachesTheClientAsBadInput) {
  EXPECT_THAT([&] { client_.GetReport("nope"); }, Fails(ErrorKind::kBadInput, "nope"));
}

TEST_F(JobLoopTest, NamesThatAreNotUtf8AreRefused) {
  EXPECT_THAT([&] { client_.GetReport("caf\xe9"); }, Fails(ErrorKind::kBadInput, "not UTF-8"));
  EXPECT_THAT([&] { client_.GetReport("café"); }, Fails(ErrorKind::kBadInput, "no experiment"));
  options_.name = "caf\xe9";
  options_.exit_when_idle = 50ms;
  EXPECT_THAT([&] { RunJobLoop(executor_, options_); }, Fails(ErrorKind::kBadInput, "not UTF-8"));
}

TEST(Address, OneThatGrpcWouldMisreadIsRefusedBeforeAnyCall) {
  for (const char* address : {"rig", "rig:", ":7461", "rig:65536", "http://rig:7461", "[::1]"}) {
    EXPECT_THAT([&] { const LabClient client(address); }, Fails(ErrorKind::kBadInput, "HOST:PORT"));
  }
  EXPECT_THAT([] { const LabClient client("unix:"); }, Fails(ErrorKind::kBadInput, "107"));
  EXPECT_NO_THROW(CheckAddress("[::1]:7461", "connect to"));
}

TEST_F(JobLoopTest, TextOverGrpcsDefaultLimitTravelsWhole) {
  const std::string text(5 << 20, 'x');
  experiment_.text.sha256 = Sha256(text);
  client_.Submit(experiment_, {text});
  StartWorker();
  EXPECT_EQ(Wait().state, ExperimentState::kDone);
}

TEST_F(JobLoopTest, TwoServersShareNeitherASocketNorAPort) {
  Coordinator other(folder_ / "other.db", clock_, 1s);
  const auto listen = [&](const std::string& address) {
    return [&other, address] { const RpcServer second(other, address); };
  };
  EXPECT_THAT(listen(options_.server), Fails(ErrorKind::kUnavailable, "another kvlab-server"));
  EXPECT_TRUE(client_.WaitUntilReady(60s));

  const RpcServer tcp(*coordinator_, "127.0.0.1:0");
  EXPECT_TRUE(LabClient(tcp.address()).WaitUntilReady(60s));
  EXPECT_THAT(listen(tcp.address()), Fails(ErrorKind::kUnavailable, "in use"));
  EXPECT_THAT(listen("127.0.0.1:x"), Fails(ErrorKind::kBadInput, "HOST:PORT"));
  EXPECT_THAT(listen("unix:" + folder_ / std::string(120, 's')),
              Fails(ErrorKind::kBadInput, "107"));
}

}  // namespace
}  // namespace kvlab
