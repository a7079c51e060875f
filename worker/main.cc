#include <cstdlib>

#include "common/base/daemon.h"
#include "common/base/files.h"
#include "common/wire/address.h"
#include "engine/backend/profiler.h"
#include "engine/checkpoint/model_files.h"
#include "engine/eval/capacity.h"
#include "engine/eval/engine.h"
#include "engine/eval/engine_flags.h"
#include "worker/device/device_choice.h"
#include "worker/engine_hash.h"
#include "worker/loop/job_loop.h"
#include "worker/loop/stop_signals.h"

namespace kvlab {
namespace {

struct Options {
  DeviceChoice device;
  EngineOptions engine;
  bool self_check = false;
  bool profile = false;
  std::vector<std::string> model_roots;
  LoopOptions loop;
  int idle_seconds = 0;  // 0 means that the worker never exits for being idle.
};

// Shortens OpenMP's spinning at barriers. On shared cores, a long spin starves the very thread that
// is being waited for. libgomp reads GOMP_SPINCOUNT at startup, so it is linked statically to make
// this constructor run first.
__attribute__((constructor(101))) void SpinBriefly() {
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "1000", /*replace=*/0);
}

void DeclareFlags(CLI::App& app, Options& options) {
  app.description("Runs jobs from a kvlab coordinator on one device.");
  options.loop.server = Environment("KVLAB_SERVER").value_or(kDefaultAddress);
  app.add_option("--server", options.loop.server, "HOST:PORT or unix:PATH; also KVLAB_SERVER")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--device", options.device.name, "auto, cpu or cuda:N")
      ->transform([](const std::string& device) { return CLI::detail::to_lower(device); })
      ->capture_default_str();
  AddEngineFlags(app, options.device.cuda, options.engine);
  app.add_option("--threads", options.device.threads, "CPU threads (default: all cores)")
      ->check(CLI::Range(1, 4096));
  options.loop.name = HostName();
  app.add_option("--name", options.loop.name, "Shown in results (default: the host's name)");
  app.add_option("--model-root", options.model_roots,
                 "Jobs from other machines may read models under this folder; repeatable")
      ->type_name("FOLDER")
      ->allow_extra_args(false);
  app.add_flag("--allow-scripts", options.loop.allow_scripts,
               "Run scripts from other machines too, with this user's rights");
  app.add_option("--exit-when-idle", options.idle_seconds,
                 "Leave after this long with no job, or with no coordinator")
      ->type_name("SECONDS")
      ->check(WholeSeconds());
  app.add_flag("--profile", options.profile, "Print each operation's time and rate after each job");
  app.add_flag("--self-check", options.self_check,
               "Print each operation's error on this device, and leave");
}

void SelfCheck(DeviceChoice choice) {
  choice.exclusive = false;
  RequireSoundDevice(ChooseDevice(choice), stdout);
}

// Call this on the main thread, so that jobs use the OpenMP threads that were set up there.
LoopEnd RunJobs(Options& options, const std::stop_token& stop) {
  if (options.idle_seconds > 0) {
    options.loop.exit_when_idle = std::chrono::seconds(options.idle_seconds);
  }
  options.loop.engine = EngineHash();
  options.loop.model_roots = ModelRoots(options.model_roots);
  options.loop.remote_server = !IsLocalAddress(options.loop.server);
  Device device = ChooseDevice(options.device);
  options.loop.capacity = MeasureCapacity(*device.backend, options.engine.memory_limit);
  options.loop.notice = device.notice;
  RequireSoundDevice(device, nullptr);
  Profile profile;
  if (options.profile) {
    device.backend = WithProfile(std::move(device.backend), profile);
    options.loop.after_job = [&profile](const JobKey& job, Profile::Seconds time) {
      fmt::print("{}\n{}\n", Printable(Describe(job)), profile.Table(time));
      std::fflush(stdout);
      profile.Clear();
    };
  }
  const std::unique_ptr<Executor> engine =
      MakeEngine(std::move(device), FindModelOrFetch, options.engine);
  spdlog::info("worker {} on {}, engine {:.12}", Printable(options.loop.name), engine->DeviceName(),
               options.loop.engine);
  return RunJobLoop(*engine, options.loop, stop);
}

void Run(Options& options, char** argv) {
  options.device.cuda.warn = [](const std::string& warning) { spdlog::warn("{}", warning); };
  options.device.cuda.argv = argv;
  if (options.self_check) return SelfCheck(options.device);
  std::optional<StopSignals> signals(std::in_place);
  const std::stop_token stop = signals->token();
  const LoopEnd end = RunJobs(options, stop);
  signals.reset();  // The signals stay blocked, so a later one reaches the restarted worker.
  if (end != LoopEnd::kDeviceLost || stop.stop_requested()) return;
  spdlog::warn("the CUDA context was lost; restarting the worker");
  StartAfresh(argv);
}

}  // namespace
}  // namespace kvlab

int main(int argc, char** argv) {
  kvlab::Options options;
  return kvlab::RunDaemon(
      "kvlab-worker", argc, argv, [&](CLI::App& app) { kvlab::DeclareFlags(app, options); },
      [&] { kvlab::Run(options, argv); });
}
