#include <sys/stat.h>

#include <csignal>
#include <utility>

#include "common/daemon.h"
#include "common/files.h"
#include "common/wire/address.h"
#include "server/coordinator.h"
#include "server/rpc_server.h"

namespace kvlab {
namespace {

constexpr timespec kTick{.tv_sec = 0, .tv_nsec = 200'000'000};

struct Options {
  std::string listen = kDefaultAddress;
  std::string db;
  int lease_seconds = 30;
  int idle_seconds = 0;  // 0: never leave.
};

// Called before any thread starts, so that only sigtimedwait receives these signals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  return signals;
}

void Serve(const Options& options) {
  const sigset_t stop_signals = BlockStopSignals();
  umask(S_IRWXG | S_IRWXO);  // The database and the socket are this user's alone.
  const std::string db = options.db.empty() ? (StateFolder() / "kvlab.db").string() : options.db;
  const Clock clock;
  Coordinator coordinator(db, clock, std::chrono::seconds(options.lease_seconds));
  const RpcServer server(coordinator, options.listen);
  spdlog::info("database {}", db);
  spdlog::info("listening on {}", server.address());

  const std::chrono::seconds idle(options.idle_seconds);
  std::string last_fault;
  while (sigtimedwait(&stop_signals, nullptr, &kTick) < 0) {
    try {
      coordinator.ExpireLeases();
    } catch (const Error& error) {
      // A full disk may get room again.
      if (std::exchange(last_fault, error.what()) != error.what()) spdlog::error("{}", last_fault);
    }
    if (options.idle_seconds > 0 && coordinator.CloseIfIdle(idle)) {
      spdlog::info("idle for {} s; leaving", options.idle_seconds);
      return;
    }
  }
  spdlog::info("stopping");
}

void DeclareFlags(CLI::App& app, Options& options) {
  app.description("Holds kvlab's queue of jobs and their results.");
  app.add_option("--listen", options.listen, "HOST:PORT (port 0: any free one) or unix:PATH")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--db", options.db, "The database (default: kvlab.db in the state folder)")
      ->type_name("FILE");
  app.add_option("--lease-seconds", options.lease_seconds, "How long a silent worker keeps its job")
      ->type_name("SECONDS")
      ->check(WholeSeconds())
      ->capture_default_str();
  app.add_option("--exit-when-idle", options.idle_seconds,
                 "Leave after this long with no job and no client")
      ->type_name("SECONDS")
      ->check(WholeSeconds());
}

}  // namespace
}  // namespace kvlab

int main(int argc, char** argv) {
  kvlab::Options options;
  return kvlab::RunDaemon(
      "kvlab-server", argc, argv, [&](CLI::App& app) { kvlab::DeclareFlags(app, options); },
      [&] { kvlab::Serve(options); });
}
