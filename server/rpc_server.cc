#include "server/rpc_server.h"

#include <grpc/support/log.h>

#include <algorithm>
#include <thread>

#include "common/wire/address.h"
#include "common/wire/channel.h"
#include "common/wire/convert.h"
#include "kvlab/v1/service.grpc.pb.h"
#include "server/store/file_lock.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using grpc::ServerContext;
using grpc::Status;

constexpr auto kWatchInterval = 200ms;
constexpr int64_t kLongestWaitMs = 60'000;
constexpr auto kShutdownGrace = 1s;

// The one place where the coordinator's exceptions become statuses.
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

class LabService final : public v1::Lab::Service {
 public:
  explicit LabService(Coordinator& coordinator) : coordinator_(coordinator) {}

  Status Submit(ServerContext* /*context*/, const v1::SubmitRequest* request,
                v1::ExperimentSummary* response) override {
    return Answer([&] {
      *response = ToProto(coordinator_.Submit(FromProto(request->experiment()),
                                              {request->texts().begin(), request->texts().end()},
                                              FromProto(request->options())));
    });
  }

  Status ListExperiments(ServerContext* /*context*/, const v1::ListExperimentsRequest* /*request*/,
                         v1::ListExperimentsResponse* response) override {
    return Answer([&] {
      for (const ExperimentSummary& summary : coordinator_.ListExperiments()) {
        *response->add_experiments() = ToProto(summary);
      }
    });
  }

  Status GetExperiment(ServerContext* /*context*/, const v1::ExperimentRequest* request,
                       v1::GetExperimentResponse* response) override {
    return Answer([&] { *response = ToProto(coordinator_.GetExperiment(request->experiment())); });
  }

  Status GetStatus(ServerContext* /*context*/, const v1::ExperimentRequest* request,
                   v1::ExperimentStatus* response) override {
    return Answer([&] { *response = ToProto(coordinator_.GetStatus(request->experiment())); });
  }

  Status WatchStatus(ServerContext* /*context*/, const v1::ExperimentRequest* request,
                     grpc::ServerWriter<v1::ExperimentStatus>* stream) override {
    return Answer([&] {
      for (std::string experiment = request->experiment();;) {
        const ExperimentStatus status =
            coordinator_.GetStatus(experiment, Coordinator::Listing::kRunningAndFailedJobs);
        if (!stream->Write(ToProto(status)) || status.summary.finished()) return;
        experiment = std::to_string(status.summary.id);  // A later submit must not take over.
        std::this_thread::sleep_for(kWatchInterval);
      }
    });
  }

  Status GetReport(ServerContext* /*context*/, const v1::ExperimentRequest* request,
                   v1::Report* response) override {
    return Answer([&] { *response = ToProto(coordinator_.GetReport(request->experiment())); });
  }

  Status Retry(ServerContext* /*context*/, const v1::ExperimentRequest* request,
               v1::ChangeResponse* response) override {
    return Answer([&] { *response = ToProto(coordinator_.Retry(request->experiment())); });
  }

  Status Cancel(ServerContext* /*context*/, const v1::ExperimentRequest* request,
                v1::ChangeResponse* response) override {
    return Answer([&] { *response = ToProto(coordinator_.Cancel(request->experiment())); });
  }

  Status ListWorkers(ServerContext* /*context*/, const v1::ListWorkersRequest* /*request*/,
                     v1::ListWorkersResponse* response) override {
    return Answer([&] {
      for (const WorkerStatus& worker : coordinator_.ListWorkers()) {
        *response->add_workers() = ToProto(worker);
      }
    });
  }

  Status Drain(ServerContext* /*context*/, const v1::DrainRequest* request,
               v1::ListWorkersResponse* response) override {
    return Answer([&] {
      for (const WorkerStatus& worker : coordinator_.Drain(request->rig())) {
        *response->add_workers() = ToProto(worker);
      }
    });
  }

  Status Backup(ServerContext* /*context*/, const v1::BackupRequest* /*request*/,
                grpc::ServerWriter<v1::BackupChunk>* stream) override {
    return Answer([&] {
      coordinator_.Backup([&](std::string_view bytes) {
        v1::BackupChunk chunk;
        chunk.set_data(bytes.data(), bytes.size());
        if (!stream->Write(chunk)) Fail(ErrorKind::kCancelled, "the client has left");
      });
    });
  }

 private:
  Coordinator& coordinator_;
};

class QueueService final : public v1::JobQueue::Service {
 public:
  explicit QueueService(Coordinator& coordinator) : coordinator_(coordinator) {}

  Status LeaseJob(ServerContext* context, const v1::LeaseJobRequest* request,
                  v1::LeaseJobResponse* response) override {
    return Answer([&] {
      std::optional<JobKey> last_job;
      if (request->has_last_job()) last_job = FromProto(request->last_job());
      const std::chrono::milliseconds wait(
          std::clamp<int64_t>(request->wait_ms(), 0, kLongestWaitMs));
      *response = ToProto(coordinator_.LeaseJob(FromProto(request->worker()), last_job, wait,
                                                [&] { return context->IsCancelled(); }));
    });
  }

  Status Heartbeat(ServerContext* /*context*/, const v1::HeartbeatRequest* request,
                   v1::HeartbeatResponse* response) override {
    return Answer([&] {
      response->set_held(coordinator_.Heartbeat(request->worker_id(), request->attempt_id(),
                                                FromProto(request->progress())));
    });
  }

  Status FinishJob(ServerContext* /*context*/, const v1::FinishJobRequest* request,
                   v1::FinishJobResponse* response) override {
    return Answer([&] {
      const auto refusal = coordinator_.FinishJob(request->worker_id(), request->attempt_id(),
                                                  FromProto(request->outcome()));
      response->set_refusal(refusal.value_or(""));
    });
  }

 private:
  Coordinator& coordinator_;
};

}  // namespace

struct RpcServer::Parts {
  explicit Parts(Coordinator& coordinator) : lab(coordinator), queue(coordinator) {}

  // gRPC deletes a socket that it finds in its way, even one in use.
  std::optional<FileLock> socket_lock;
  LabService lab;
  QueueService queue;
  std::unique_ptr<grpc::Server> server;
};

RpcServer::RpcServer(Coordinator& coordinator, const std::string& address)
    : coordinator_(coordinator), address_(address), parts_(std::make_unique<Parts>(coordinator)) {
  CheckAddress(address, "listen on");
  const bool is_socket = address.starts_with(kUnixPrefix);
  if (is_socket) parts_->socket_lock.emplace(address.substr(kUnixPrefix.size()));
  grpc::ServerBuilder builder;
  ConfigureServer(builder);
  int port = 0;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&parts_->lab);
  builder.RegisterService(&parts_->queue);

  // gRPC would log a failure as a page of nested errors.
  gpr_set_log_function([](gpr_log_func_args* /*entry*/) {});
  parts_->server = builder.BuildAndStart();
  gpr_set_log_function(nullptr);
  if (!parts_->server) {
    Fail(ErrorKind::kUnavailable,
         "cannot listen on {}: it is in use, not allowed, or no address of this machine", address);
  }
  if (!is_socket) address_ = fmt::format("{}:{}", address.substr(0, address.rfind(':')), port);
}

RpcServer::~RpcServer() {
  coordinator_.Close();
  parts_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

}  // namespace kvlab
