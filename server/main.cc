#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <functional>
#include <utility>

#include "common/base/daemon.h"
#include "common/base/files.h"
#include "common/base/spelling.h"
#include "common/wire/address.h"
#include "server/access/commands.h"
#include "server/access/loopback.h"
#include "server/coordinator/coordinator.h"
#include "server/rpc/rpc_server.h"

namespace kvlab {
namespace {

constexpr timespec kTick{.tv_sec = 0, .tv_nsec = 200'000'000};

struct Options {
  std::string listen = kDefaultAddress;
  std::string db;
  int lease_seconds = 30;
  int stall_seconds = Coordinator::kDefaultStall.count();
  int rig_wait_seconds = Coordinator::kDefaultRigWait.count();
  int idle_seconds = 0;  // With 0, the server never exits for being idle.
  bool insecure = false;
  int most_watchers = RpcOptions().most_watchers;

  // The remaining members are for the command `kvlab-server access`.
  std::function<void(const Keyring&)> access_command;
  TokenHolder holder;
  std::string public_address;
};

// Call this before any thread starts, so that only sigtimedwait receives these signals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  return signals;
}

// Each connection takes a descriptor, and the usual soft limit is 1,024.
void AllowManyConnections() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Returns the TLS key and access tokens to use, or nothing if callers need not authenticate.
std::optional<Keyring> ChooseGuard(const Options& options, const std::string& db) {
  CheckAddress(options.listen, "listen on");
  if (options.listen.starts_with(kUnixPrefix)) return std::nullopt;
  if (options.insecure) {
    spdlog::warn("--insecure: whoever reaches this address can submit, cancel and report");
    return std::nullopt;
  }
  if (Keyring keyring(db); keyring.Exists()) return keyring;
  if (ResolvesToLoopback(options.listen)) return std::nullopt;
  Refuse(
      "other machines can reach {}, so it needs TLS and tokens: run `kvlab-server access init{}` "
      "first, or give --insecure",
      options.listen, options.db.empty() ? "" : " --db " + Printable(db));
}

void Serve(const Options& options, const std::string& db) {
  const sigset_t stop_signals = BlockStopSignals();
  AllowManyConnections();
  const RpcOptions rpc{.keyring = ChooseGuard(options, db), .most_watchers = options.most_watchers};
  const Clock clock;
  Coordinator coordinator(db, clock, std::chrono::seconds(options.lease_seconds),
                          std::chrono::seconds(options.stall_seconds),
                          std::chrono::seconds(options.rig_wait_seconds));
  const RpcServer server(coordinator, options.listen, rpc);
  spdlog::info("database {}", db);
  if (rpc.keyring) spdlog::info("TLS and tokens from {}", rpc.keyring->folder().string());
  spdlog::info("listening on {}", server.address());

  const std::chrono::seconds idle(options.idle_seconds);
  std::string last_fault;
  while (sigtimedwait(&stop_signals, nullptr, &kTick) < 0) {
    try {
      coordinator.ExpireLeases();
    } catch (const Error& error) {
      // An error such as a full disk may pass, so keep serving. A repeated error is logged once.
      if (std::exchange(last_fault, error.what()) != error.what()) spdlog::error("{}", last_fault);
    }
    if (options.idle_seconds > 0 && coordinator.CloseIfIdle(idle)) {
      spdlog::info("idle for {} s; leaving", options.idle_seconds);
      return;
    }
  }
  spdlog::info("stopping");
}

void Run(const Options& options) {
  umask(S_IRWXG | S_IRWXO);  // Only this user may open the files that the server creates.
  const std::string db = options.db.empty() ? (StateFolder() / "kvlab.db").string() : options.db;
  if (options.access_command) return options.access_command(Keyring(db));
  Serve(options, db);
}

void DeclareAccessCommands(CLI::App& app, Options& options) {
  CLI::App* access = app.add_subcommand("access", "Manage the certificate and tokens beside --db");
  access->require_subcommand(1)->fallthrough();
  const auto command = [&](const char* name, const char* help, const auto& run) {
    return access->add_subcommand(name, help)->callback([&options, run] {
      options.access_command = run;
    });
  };
  CLI::App* init =
      command("init", "Make the certificate, and a token for rigs and one for clients",
              [&](const Keyring& keyring) { InitAccess(keyring, options.public_address); });
  init->add_option("--address", options.public_address,
                   "Where others reach this machine (default: its name, port 7461)")
      ->type_name("HOST:PORT");
  CLI::App* add = command(
      "add", "Make a token, and print the line that uses it",
      [&](const Keyring& keyring) { AddToken(keyring, options.holder, options.public_address); });
  add->add_option("NAME", options.holder.name, "The token's name")->required();
  add->add_option("--role", options.holder.role, "What it is for")
      ->check(CLI::IsMember({kWorkerRole, kClientRole}))
      ->required();
  add->add_option("--address", options.public_address, "Default: the address given to init")
      ->type_name("HOST:PORT");
  command("list", "Print each token's name and role", &ListTokens);
  command("revoke", "End a token at once, also on a running coordinator",
          [&](const Keyring& keyring) { keyring.Revoke(options.holder.name); })
      ->add_option("NAME", options.holder.name, "The token's name")
      ->required();
}

void DeclareFlags(CLI::App& app, Options& options) {
  app.description("Holds kvlab's queue of jobs and their results.");
  app.add_option("--listen", options.listen, "HOST:PORT (port 0: any free one) or unix:PATH")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--db", options.db, "The database (default: kvlab.db in the state folder)")
      ->type_name("FILE");
  const auto add_seconds = [&](const char* name, int& seconds, const char* help) {
    return app.add_option(name, seconds, help)->type_name("SECONDS")->check(WholeSeconds());
  };
  add_seconds("--lease-seconds", options.lease_seconds, "How long a silent worker keeps its job")
      ->capture_default_str();
  add_seconds("--stall-seconds", options.stall_seconds,
              "How long a job may make no progress before it is taken back")
      ->capture_default_str();
  app.add_option("--rig-wait-seconds", options.rig_wait_seconds,
                 "How long a job that no present rig can run waits for one that has gone")
      ->check(CLI::Range(0, 31'536'000).description(""))
      ->capture_default_str();
  app.add_option("--max-watchers", options.most_watchers,
                 "How many clients may follow a run at once")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""))
      ->capture_default_str();
  app.add_flag("--insecure", options.insecure, "Use no TLS and no tokens, even beyond loopback");
  add_seconds("--exit-when-idle", options.idle_seconds,
              "Leave after this long with no job and no client");
  DeclareAccessCommands(app, options);
}

}  // namespace
}  // namespace kvlab

int main(int argc, char** argv) {
  kvlab::Options options;
  return kvlab::RunDaemon(
      "kvlab-server", argc, argv, [&](CLI::App& app) { kvlab::DeclareFlags(app, options); },
      [&] { kvlab::Run(options); });
}
