#include "server/rpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>

#include <algorithm>
#include <thread>

#include "common/wire/address.h"
#include "common/wire/channel.h"
#include "common/wire/convert.h"
#include "common/wire/credentials.h"
#include "kvlab/v1/service.grpc.pb.h"
#include "server/access/gate.h"
#include "server/access/loopback.h"
#include "server/access/seats.h"
#include "server/store/file_lock.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using grpc::ServerContext;
using grpc::Status;

constexpr auto kWatchInterval = 200ms;
constexpr int64_t kLongestWaitMs = 60'000;
constexpr auto kDumpRoomWait = 500ms;
constexpr auto kShutdownGrace = 1s;

// Each call in progress holds a thread. Capping gRPC's threads would also reject workers'
// heartbeats, so these constants limit only the kinds of call that can pile up.
constexpr int kMostClientCalls = 256;
constexpr int kMostDumps = 32;  // Each dump also buffers some of its data in memory.
constexpr int kMostWaitingWorkers = 2048;

// Runs a call's handler, and converts any exception into a gRPC status.
template <typename Handler>
Status Answer(const Handler& handler) {
  try {
    handler();
    return Status::OK;
  } catch (const Error& error) {
    return ToStatus(error);
  } catch (const std::bad_alloc&) {
    return ToStatus(Error(ErrorKind::kOutOfMemory, "the coordinator is out of memory"));
  } catch (const std::exception& error) {
    return ToStatus(Error(ErrorKind::kInternal, error.what()));
  }
}

// Works like the Answer() above, but the call takes one of the limited `seats` while it runs.
template <typename Handler>
Status Answer(Seats& seats, const Handler& handler) {
  return Answer([&] {
    const Seats::Seat seat(seats);
    handler();
  });
}

template <typename Values, typename Messages>
void AddAll(const Values& values, Messages* messages) {
  for (const auto& value : values) *messages->Add() = ToProto(value);
}

class LabService final : public v1::Lab::Service {
 public:
  LabService(Coordinator& coordinator, const Gate& gate, int most_watchers)
      : coordinator_(coordinator),
        gate_(gate),
        watchers_(most_watchers, "open watchers; close one, or raise its --max-watchers",
                  ErrorKind::kBadInput) {}

// Defines a non-streaming gRPC method. The last argument is its body, which reads `request` and
// fills `response`.
#define KVLAB_CALL(Name, Request, Response, ...)                                       \
  Status Name(ServerContext* /*context*/, [[maybe_unused]] const v1::Request* request, \
              v1::Response* response) override {                                       \
    return Answer(calls_, [&] { __VA_ARGS__; });                                       \
  }
#define KVLAB_BY_EXPERIMENT(Name, Response)     \
  KVLAB_CALL(Name, ExperimentRequest, Response, \
             *response = ToProto(coordinator_.Name(request->experiment())))

  KVLAB_BY_EXPERIMENT(GetExperiment, GetExperimentResponse)
  KVLAB_BY_EXPERIMENT(GetReport, Report)
  KVLAB_BY_EXPERIMENT(Retry, ChangeResponse)
  KVLAB_BY_EXPERIMENT(Cancel, ChangeResponse)
  KVLAB_BY_EXPERIMENT(Withdraw, ChangeResponse)
  KVLAB_CALL(ListExperiments, ListExperimentsRequest, ListExperimentsResponse,
             AddAll(coordinator_.ListExperiments(), response->mutable_experiments()))
  KVLAB_CALL(Delete, DeleteRequest, DeleteResponse,
             *response = ToProto(coordinator_.Delete({request->ids().begin(), request->ids().end()},
                                                     request->rounds())))
  KVLAB_CALL(GetTexts, ExperimentRequest, GetTextsResponse,
             for (std::string& text
                  : coordinator_.GetTexts(request->experiment()))
                 response->add_texts(std::move(text)))
  KVLAB_CALL(GetDiskUse, GetDiskUseRequest, DiskUse, *response = ToProto(coordinator_.GetDiskUse()))
  KVLAB_CALL(ListWorkers, ListWorkersRequest, ListWorkersResponse,
             AddAll(coordinator_.ListWorkers(), response->mutable_workers()))
  KVLAB_CALL(Drain, DrainRequest, ListWorkersResponse,
             AddAll(coordinator_.Drain(request->rig()), response->mutable_workers()))

  Status Submit(ServerContext* context, const v1::SubmitRequest* request,
                v1::ExperimentSummary* response) override {
    return Answer(calls_, [&] {
      if (request->experiment().has_dump()) Refuse("a dump is submitted by the call Dump");
      const bool remote = !IsLocalPeer(context->peer());
      *response = ToProto(coordinator_.Submit(FromProto(request->experiment()),
                                              {request->texts().begin(), request->texts().end()},
                                              FromProto(request->options()), remote));
    });
  }

  Status GetStatus(ServerContext* /*context*/, const v1::ExperimentRequest* request,
                   v1::ExperimentStatus* response) override {
    using enum Coordinator::Listing;
    return Answer(calls_, [&] {
      *response = ToProto(coordinator_.GetStatus(
          request->experiment(), request->brief() ? kRunningAndFailedJobs : kAllJobs));
    });
  }

  Status WatchStatus(ServerContext* context, const v1::ExperimentRequest* request,
                     grpc::ServerWriter<v1::ExperimentStatus>* stream) override {
    return Answer(watchers_, [&] {
      for (std::string experiment = request->experiment();;) {
        gate_.Recheck(*context);
        const ExperimentStatus status =
            coordinator_.GetStatus(experiment, Coordinator::Listing::kRunningAndFailedJobs);
        if (!stream->Write(ToProto(status)) || status.summary.finished()) return;
        experiment = std::to_string(status.summary.id);  // A newer run may take the same name.
        std::this_thread::sleep_for(kWatchInterval);
      }
    });
  }

  Status GetTokens(ServerContext* context, const v1::GetTokensRequest* request,
                   grpc::ServerWriter<v1::SpanTokens>* stream) override {
    return Answer(calls_, [&] {
      coordinator_.GetTokens(
          request->experiment(), {request->arms().begin(), request->arms().end()},
          request->with_text(),
          [&](const SpanTokens& span) { Send(*context, *stream, ToProto(span)); });
    });
  }

  Status Backup(ServerContext* context, const v1::BackupRequest* /*request*/,
                grpc::ServerWriter<v1::BackupChunk>* stream) override {
    return Answer(calls_, [&] {
      coordinator_.Backup([&](std::string_view bytes) {
        v1::BackupChunk chunk;
        chunk.set_data(bytes.data(), bytes.size());
        Send(*context, *stream, chunk);
      });
    });
  }

  Status Dump(ServerContext* context, const v1::SubmitRequest* request,
              grpc::ServerWriter<v1::DumpUpdate>* stream) override {
    return Answer(dumps_, [&] {
      coordinator_.Dump(
          FromProto(request->experiment()), {request->texts().begin(), request->texts().end()},
          FromProto(request->options()), !IsLocalPeer(context->peer()),
          [&](const DumpUpdate& update) { Send(*context, *stream, ToProto(update)); });
    });
  }

  Status GetTables(ServerContext* context, const v1::ExperimentRequest* request,
                   grpc::ServerWriter<v1::Table>* stream) override {
    return Answer(calls_, [&] {
      coordinator_.GetTables(request->experiment(),
                             [&](const Table& table) { Send(*context, *stream, ToProto(table)); });
    });
  }

 private:
  template <typename Message>
  void Send(const ServerContext& context, grpc::ServerWriter<Message>& stream,
            const Message& message) const {
    gate_.Recheck(context);
    if (!stream.Write(message)) Fail(ErrorKind::kCancelled, "the client has left");
  }

  Coordinator& coordinator_;
  const Gate& gate_;
  Seats watchers_;
  Seats dumps_{kMostDumps, "dumps in progress", ErrorKind::kUnavailable};
  Seats calls_{kMostClientCalls, "calls from clients", ErrorKind::kUnavailable};
};

class QueueService final : public v1::JobQueue::Service {
 public:
  QueueService(Coordinator& coordinator, const Gate& gate)
      : coordinator_(coordinator), gate_(gate) {}

  Status LeaseJob(ServerContext* context, const v1::LeaseJobRequest* request,
                  v1::LeaseJobResponse* response) override {
    return Answer(waiting_, [&] {
      if (request->protocol() != kQueueProtocol) {
        // AccessDenied makes the worker exit. After any other error, old workers retry for ever.
        throw AccessDenied(request->protocol() < kQueueProtocol
                               ? "this worker is older than the coordinator; upgrade kvlab-worker"
                               : "the coordinator is older than this worker; upgrade kvlab-server");
      }
      WorkerIdentity worker = FromProto(request->worker());
      worker.id = gate_.WorkerId(*context, worker.id);
      std::optional<JobKey> last_job;
      if (request->has_last_job()) last_job = FromProto(request->last_job());
      const std::chrono::milliseconds wait(
          std::clamp<int64_t>(request->wait_ms(), 0, kLongestWaitMs));
      const auto abandoned = [&] { return context->IsCancelled() || !gate_.StillAdmits(*context); };
      *response = ToProto(coordinator_.LeaseJob(worker, last_job, wait, abandoned));
      gate_.Recheck(*context);
    });
  }

  Status Heartbeat(ServerContext* context, const v1::HeartbeatRequest* request,
                   v1::HeartbeatResponse* response) override {
    return Answer([&] {
      const std::string worker_id = gate_.WorkerId(*context, request->worker_id());
      response->set_held(
          coordinator_.Heartbeat(worker_id, request->attempt_id(), FromProto(request->progress())));
    });
  }

  Status FinishJob(ServerContext* context, const v1::FinishJobRequest* request,
                   v1::FinishJobResponse* response) override {
    return Answer([&] {
      const std::string worker_id = gate_.WorkerId(*context, request->worker_id());
      const auto refusal =
          coordinator_.FinishJob(worker_id, request->attempt_id(), FromProto(request->outcome()));
      response->set_refusal(refusal.value_or(""));
    });
  }

  Status SendDump(ServerContext* context, const v1::SendDumpRequest* request,
                  v1::SendDumpResponse* response) override {
    return Answer([&] {
      const DumpReceipt receipt =
          coordinator_.SendDump(gate_.WorkerId(*context, request->worker_id()),
                                request->attempt_id(), FromProto(request->part()), kDumpRoomWait);
      response->set_held(receipt != DumpReceipt::kNotHeld);
      response->set_taken(receipt == DumpReceipt::kTaken);
    });
  }

 private:
  Coordinator& coordinator_;
  const Gate& gate_;
  Seats waiting_{kMostWaitingWorkers, "workers waiting for a job", ErrorKind::kUnavailable};
};

// These settings are global, so they apply to every gRPC server that is built afterwards.
void EnableHealthAndReflection() {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

}  // namespace

struct RpcServer::Parts {
  Parts(Coordinator& coordinator, const RpcOptions& options)
      : gate(options.keyring),
        lab(coordinator, gate, options.most_watchers),
        queue(coordinator, gate) {}

  // gRPC deletes an existing Unix socket before it binds. This stops a second server deleting ours.
  std::optional<FileLock> socket_lock;
  Gate gate;
  LabService lab;
  QueueService queue;
  std::unique_ptr<grpc::Server> server;
};

RpcServer::RpcServer(Coordinator& coordinator, const std::string& address,
                     const RpcOptions& options)
    : coordinator_(coordinator),
      address_(address),
      parts_(std::make_unique<Parts>(coordinator, options)) {
  CheckAddress(address, "listen on");
  const bool is_socket = address.starts_with(kUnixPrefix);
  if (is_socket) parts_->socket_lock.emplace(address.substr(kUnixPrefix.size()));
  coordinator_.CancelUnreadDumps();
  EnableHealthAndReflection();
  QuietenGrpc();
  grpc::ServerBuilder builder;
  ConfigureServer(builder);
  int port = 0;
  builder.AddListeningPort(address, parts_->gate.MakeCredentials(), &port);
  builder.RegisterService(&parts_->lab);
  builder.RegisterService(&parts_->queue);
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) {
    Fail(ErrorKind::kUnavailable,
         "cannot listen on {}: it is in use, not allowed, or no address of this machine", address);
  }
  if (!is_socket) address_ = fmt::format("{}:{}", address.substr(0, address.rfind(':')), port);
}

RpcServer::~RpcServer() {
  parts_->server->GetHealthCheckService()->Shutdown();
  coordinator_.Close();
  parts_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

}  // namespace kvlab
