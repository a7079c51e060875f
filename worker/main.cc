#include <unistd.h>

#include <array>

#include "common/daemon.h"
#include "common/files.h"
#include "common/wire/address.h"
#include "worker/eval/engine.h"
#include "worker/job_loop.h"
#include "worker/memory_limit.h"

namespace kvlab {
namespace {

struct Options {
  EngineOptions engine;
  LoopOptions loop;
  int idle_seconds = 0;  // 0: never leave.
};

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void DeclareFlags(CLI::App& app, Options& options) {
  app.description("Runs jobs from a kvlab coordinator on one device.");
  options.loop.server = Environment("KVLAB_SERVER").value_or(kDefaultAddress);
  app.add_option("--server", options.loop.server, "HOST:PORT or unix:PATH; also KVLAB_SERVER")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--device", options.engine.device, "auto, cpu or cuda:N")
      ->transform([](const std::string& device) { return CLI::detail::to_lower(device); })
      ->capture_default_str();
  app.add_option("--precision", options.engine.precision, "Default: bf16 on CUDA, fp32 on the CPU")
      ->transform(CLI::IsMember({"bf16", "fp32"}, CLI::ignore_case));
  app.add_option("--threads", options.engine.threads, "CPU threads (default: all cores)")
      ->check(CLI::Range(1, 4096));
  options.loop.name = HostName();
  app.add_option("--name", options.loop.name, "Shown in results (default: the host's name)");
  app.add_option_function<std::string>(
         "--memory-limit",
         [&](const std::string& size) { options.engine.memory_limit = ParseMemoryLimit(size); },
         "The most device memory to use, such as 8G, 1.5G or 512MiB")
      ->type_name("SIZE");
  app.add_option("--exit-when-idle", options.idle_seconds,
                 "Leave after this long with no job, or with no coordinator")
      ->type_name("SECONDS")
      ->check(WholeSeconds());
}

// Jobs run on the main thread, which owns the OpenMP team.
void Work(Options& options) {
  if (options.idle_seconds > 0) {
    options.loop.exit_when_idle = std::chrono::seconds(options.idle_seconds);
  }
  const std::unique_ptr<Executor> engine = MakeEngine(options.engine);
  spdlog::info("worker {} on {}", options.loop.name, engine->DeviceName());
  RunJobLoop(*engine, options.loop);
}

}  // namespace
}  // namespace kvlab

int main(int argc, char** argv) {
  kvlab::Options options;
  return kvlab::RunDaemon(
      "kvlab-worker", argc, argv, [&](CLI::App& app) { kvlab::DeclareFlags(app, options); },
      [&] { kvlab::Work(options); });
}
