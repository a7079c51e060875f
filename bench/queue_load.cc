// A load test. It starts a real kvlab-server, connects simulated workers to it over loopback, and
// prints how many jobs finish each second and how long a request for a job takes.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <future>
#include <numeric>
#include <thread>

#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/base/program.h"
#include "common/wire/lab_client.h"
#include "common/wire/queue_client.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int64_t kScored = 512;
constexpr int kLayers = 28;
constexpr auto kJobTime = 300ms;
constexpr auto kWarmUp = 2s;
constexpr const char* kText = "simulated";

struct Options {
  int jobs = 100'000;
  int experiments = 1;
  int arms = 100;
  int64_t text_tokens = 0;
  int workers = 200;
  int seconds = 10;
  int64_t context = 4096;
  std::string folder = ".";

  int spans() const { return std::clamp(jobs / experiments / arms, 1, 1000); }
};

// Runs a kvlab-server on a free port, with a temporary database.
class Server {
 public:
  explicit Server(const std::string& parent) : folder_(parent + "/queue-load-XXXXXX") {
    if (mkdtemp(folder_.data()) == nullptr) Refuse("cannot create a folder in {}", parent);
    const std::string db = folder_ + "/kvlab.db";
    const char* words[] = {KVLAB_SERVER_PROGRAM, "--listen", "127.0.0.1:0", "--db",
                           db.c_str(),           nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, Log().c_str(), O_WRONLY | O_CREAT,
                                     0600);
    const int error =
        posix_spawn(&pid_, words[0], &actions, nullptr, const_cast<char**>(words), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) Fail(ErrorKind::kUnavailable, "cannot start {}", words[0]);
  }

  ~Server() {
    kill(pid_, SIGTERM);
    waitpid(pid_, nullptr, 0);
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::string WaitForAddress() const {
    for (int i = 0; i < 300; ++i, std::this_thread::sleep_for(100ms)) {
      const std::string log = ReadFile(Log());
      const size_t start = log.find("127.0.0.1:");
      if (start != std::string::npos)
        return log.substr(start, log.find_first_of(" ,\n", start) - start);
    }
    Fail(ErrorKind::kUnavailable, "the server did not start: {:?}", ReadFile(Log()));
  }

  Milliseconds CpuTime() const {
    clockid_t clock{};
    timespec time{};
    clock_getcpuclockid(pid_, &clock);
    clock_gettime(clock, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

 private:
  std::string Log() const { return folder_ + "/log"; }

  std::string folder_;
  pid_t pid_ = 0;
};

// Every job gets different settings, so the server never finds an earlier result to reuse.
Experiment MakeExperiment(const Options& options, int index) {
  Experiment experiment{.name = "load",
                        .model = {.source = "simulated/model"},
                        .text = {"text", Sha256(kText)},
                        .spans = {.contexts = {options.context}, .scored = kScored}};
  for (int i = 0; i < options.spans(); ++i)
    experiment.spans.ends.push_back(std::max(options.context + kScored, options.text_tokens) + i);
  for (int i = 0; i < options.arms; ++i) {
    const Quantizer quantizer{.codec = {.grid = "signed", .bits = 4},
                              .keep = {.recent = i, .sinks = index}};
    experiment.arms.push_back({fmt::format("arm{}", i), quantizer, quantizer});
  }
  return experiment;
}

Outcome MakePrepared(const Experiment& experiment) {
  Prepared prepared{.model = {experiment.model, "simulated"},
                    .caches = UniformCaches({0}, 8, 128),
                    .samples = CutSamples(experiment.spans)};
  prepared.tokens.resize(experiment.spans.ends.back());
  prepared.offsets.resize(prepared.tokens.size() + 1);
  std::iota(prepared.tokens.begin(), prepared.tokens.end(), 0);
  return prepared;
}

Outcome MakeResult() {
  const std::vector<float> log_probs(kScored, -2.5F);
  ArmResult result{.key_bits = 4.5,
                   .value_bits = 4.5,
                   .tokens = {std::vector(kScored, 0.01F), log_probs, log_probs,
                              std::vector<uint8_t>(kScored, 1)}};
  for (int layer = 0; layer < kLayers; ++layer) result.layers.push_back({layer, 0.1, 0.1});
  return BatchResult{{result}};
}

WorkerIdentity Identity(const std::string& name) { return {name, name, "simulated", "simulated"}; }

void Deliver(QueueClient& queue, const Lease& lease, const Outcome& outcome) {
  if (const auto refusal = queue.FinishJob(lease.attempt_id, outcome)) {
    Fail(ErrorKind::kInternal, "a result was refused: {}", *refusal);
  }
}

struct Interval {
  steady_clock::time_point start;
  steady_clock::time_point end;
};

struct Tally {
  std::vector<Milliseconds> leases;  // How long each measured LeaseJob call took.
  int64_t finished = 0;              // How many results were accepted while measuring.
};

// Simulates one worker, and measures only the calls that it makes during `window`.
Tally Work(const std::string& address, int index, Milliseconds delay, Interval window) {
  QueueClient queue(address, Identity(fmt::format("rig{}", index)));
  const Outcome result = MakeResult();
  std::this_thread::sleep_for(delay);
  Tally tally;
  std::optional<JobKey> last_job;
  for (auto asked = steady_clock::now(); asked < window.end;) {
    const std::optional<Lease> lease = queue.LeaseJob(last_job, 0s).lease;
    const auto leased = steady_clock::now();
    if (!lease) Refuse("the queue ran empty; give more --jobs or fewer --seconds");
    if (asked >= window.start) tally.leases.emplace_back(leased - asked);
    queue.Heartbeat(lease->attempt_id, {.stage = "arm", .steps = 1});
    std::this_thread::sleep_until(leased + kJobTime);
    Deliver(queue, *lease, result);
    last_job = lease->job;
    asked = steady_clock::now();
    if (asked >= window.start && asked < window.end) ++tally.finished;
  }
  return tally;
}

void Measure(const Options& options) {
  const Server server(options.folder);
  const std::string address = server.WaitForAddress();
  LabClient lab(address);
  QueueClient first(address, Identity("first"));
  // The scheduler favours experiments with no result, so each gets one before measuring starts.
  for (int i = 0; i < options.experiments; ++i) {
    const Experiment experiment = MakeExperiment(options, i);
    lab.Submit(experiment, {kText});
    Deliver(first, first.LeaseJob({}, 0s).lease.value(), MakePrepared(experiment));
    Deliver(first, first.LeaseJob({}, 0s).lease.value(), MakeResult());
  }

  const auto start = steady_clock::now() + kWarmUp;
  const Interval window{start, start + std::chrono::seconds(options.seconds)};
  std::vector<std::future<Tally>> workers(options.workers);
  for (int i = 0; i < options.workers; ++i) {
    const Milliseconds delay = Milliseconds(kJobTime) * i / options.workers;
    workers[i] = std::async(std::launch::async, Work, address, i, delay, window);
  }
  std::this_thread::sleep_until(window.start);
  const Milliseconds cpu_before = server.CpuTime();
  std::this_thread::sleep_until(window.end);
  const Milliseconds cpu = server.CpuTime() - cpu_before;

  std::vector<Milliseconds> leases;
  double finished = 0;
  for (auto& worker : workers) {
    const Tally tally = worker.get();
    leases.insert(leases.end(), tally.leases.begin(), tally.leases.end());
    finished += static_cast<double>(tally.finished);
  }
  std::ranges::sort(leases);
  fmt::print(
      "{} jobs queued in {} experiments, {} workers, {} s: {:.0f} jobs a second (the workers allow "
      "{:.0f}); "
      "lease p50 {:.1f} ms, p99 {:.1f} ms; coordinator CPU {:.2f} ms a job\n",
      options.spans() * options.arms * options.experiments, options.experiments, options.workers,
      options.seconds, finished / options.seconds, options.workers * (1s / Milliseconds(kJobTime)),
      leases.at(leases.size() / 2).count(), leases.at(leases.size() * 99 / 100).count(),
      cpu.count() / finished);
}

void DeclareFlags(CLI::App& app, Options& options) {
  app.option_defaults()->always_capture_default();
  app.add_option("--jobs", options.jobs, "Queued jobs")->check(CLI::Range(100, 100'000));
  app.add_option("--experiments", options.experiments, "They share the jobs, and take turns")
      ->check(CLI::Range(1, 1000));
  app.add_option("--arms", options.arms, "Of each; with 1, every job is another experiment's turn")
      ->check(CLI::Range(1, 1000));
  app.add_option("--text-tokens", options.text_tokens, "Where the spans end, at the least");
  app.add_option("--workers", options.workers, "Simulated workers")->check(CLI::Range(1, 900));
  app.add_option("--seconds", options.seconds, "How long to measure, after 2 s of warming up")
      ->check(CLI::Range(1, 3600));
  app.add_option("--context", options.context, "Tokens before the 512 scored ones");
  app.add_option("--folder", options.folder, "Where to put the database: a real disk");
}

}  // namespace
}  // namespace kvlab

int main(int argc, char** argv) {
  kvlab::Options options;
  return kvlab::RunProgram(
      "queue_load", argc, argv, [&](CLI::App& app) { kvlab::DeclareFlags(app, options); },
      [&] { kvlab::Measure(options); });
}
