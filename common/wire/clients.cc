// LabClient and QueueClient share a file, since each file that includes gRPC is slow to compile.
#include <utf8proc.h>

#include <utility>

#include "common/wire/channel.h"
#include "common/wire/convert.h"
#include "common/wire/credentials.h"
#include "common/wire/lab_client.h"
#include "common/wire/queue_client.h"
#include "kvlab/v1/service.grpc.pb.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using Lab = v1::Lab::Stub;
using Queue = v1::JobQueue::Stub;

constexpr std::chrono::milliseconds kCallTimeout = 120s;
constexpr std::chrono::milliseconds kHeartbeatTimeout = 5s;

template <typename Stub>
struct Caller {
  explicit Caller(const std::string& address) : address(address), stub(MakeChannel(address)) {}

  template <typename Request, typename Response>
  Response Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request, std::chrono::milliseconds timeout = kCallTimeout) {
    grpc::ClientContext context;
    SetTimeout(context, timeout);
    Response response;
    ThrowIfFailed((stub.*method)(&context, request, &response), address);
    return response;
  }

  // Makes a streaming call and passes each response to `take`, which may throw to cancel the call.
  template <typename Request, typename Response>
  void Stream(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(grpc::ClientContext*,
                                                                            const Request&),
              const Request& request, const auto& take) {
    grpc::ClientContext context;
    const auto stream = (stub.*method)(&context, request);
    for (Response response; stream->Read(&response);) take(response);
    ThrowIfFailed(stream->Finish(), address);
  }

  std::string address;
  Stub stub;
};

// Refuses text that is not UTF-8, since Protobuf would reject the request with no clear error.
void RequireUtf8(const std::string& text, std::string_view what) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  if (utf8proc_decompose(bytes, std::ssize(text), nullptr, 0, utf8proc_option_t{}) < 0) {
    Refuse("{} is not UTF-8 text", what);
  }
}

v1::ExperimentRequest RequestFor(const std::string& experiment) {
  RequireUtf8(experiment, "the experiment's name");
  v1::ExperimentRequest request;
  request.set_experiment(experiment);
  return request;
}

v1::SubmitRequest MakeSubmitRequest(const Experiment& experiment,
                                    const std::vector<std::string>& texts,
                                    const SubmitOptions& options) {
  RequireUtf8(options.device, "the device requirement");
  v1::SubmitRequest request;
  *request.mutable_options() = ToProto(options);
  *request.mutable_experiment() = ToProto(experiment);
  for (const std::string& text : texts) request.add_texts(text);
  return request;
}

template <typename Messages>
auto FromProtos(const Messages& messages) {
  std::vector<decltype(FromProto(messages[0]))> values;
  values.reserve(messages.size());
  for (const auto& message : messages) values.push_back(FromProto(message));
  return values;
}

}  // namespace

struct LabClient::Connection : Caller<Lab> {
  using Caller::Caller;
};

LabClient::LabClient(const std::string& address)
    : connection_(std::make_unique<Connection>(address)) {}

LabClient::~LabClient() = default;

bool LabClient::WaitUntilReady(std::chrono::milliseconds timeout) {
  grpc::ClientContext context;
  SetTimeout(context, timeout);
  context.set_wait_for_ready(true);
  v1::ListWorkersResponse response;
  const grpc::Status status = connection_->stub.ListWorkers(&context, {}, &response);
  // A server that refuses the token is still ready. The caller's next call will report the refusal.
  return status.ok() || status.error_code() == grpc::StatusCode::UNAUTHENTICATED ||
         status.error_code() == grpc::StatusCode::PERMISSION_DENIED;
}

ExperimentSummary LabClient::Submit(const Experiment& experiment,
                                    const std::vector<std::string>& texts,
                                    const SubmitOptions& options) {
  return FromProto(connection_->Call(&Lab::Submit, MakeSubmitRequest(experiment, texts, options)));
}

std::vector<ExperimentSummary> LabClient::ListExperiments() {
  return FromProtos(connection_->Call(&Lab::ListExperiments, {}).experiments());
}

#define KVLAB_BY_EXPERIMENT(Result, Name)                                    \
  Result LabClient::Name(const std::string& experiment) {                    \
    return FromProto(connection_->Call(&Lab::Name, RequestFor(experiment))); \
  }
KVLAB_BY_EXPERIMENT(StoredExperiment, GetExperiment)
KVLAB_BY_EXPERIMENT(ExperimentStatus, GetStatus)
KVLAB_BY_EXPERIMENT(Report, GetReport)
KVLAB_BY_EXPERIMENT(Change, Retry)
KVLAB_BY_EXPERIMENT(Change, Cancel)
KVLAB_BY_EXPERIMENT(Change, Withdraw)

std::vector<std::string> LabClient::GetTexts(const std::string& experiment) {
  const auto response = connection_->Call(&Lab::GetTexts, RequestFor(experiment));
  return {response.texts().begin(), response.texts().end()};
}

ExperimentStatus LabClient::GetBriefStatus(const std::string& experiment) {
  v1::ExperimentRequest request = RequestFor(experiment);
  request.set_brief(true);
  return FromProto(connection_->Call(&Lab::GetStatus, request));
}

ExperimentStatus LabClient::WatchStatus(const std::string& experiment,
                                        const std::function<void(const ExperimentStatus&)>& show) {
  ExperimentStatus status;
  connection_->Stream(&Lab::WatchStatus, RequestFor(experiment),
                      [&](const auto& message) { show(status = FromProto(message)); });
  return status;
}

void LabClient::GetTokens(const std::string& experiment, const std::vector<std::string>& arms,
                          bool with_text, const std::function<void(SpanTokens)>& take) {
  v1::GetTokensRequest request;
  request.set_experiment(RequestFor(experiment).experiment());
  for (const std::string& arm : arms) {
    RequireUtf8(arm, "the arm's name");
    request.add_arms(arm);
  }
  request.set_with_text(with_text);
  connection_->Stream(&Lab::GetTokens, request, [&](const auto& span) { take(FromProto(span)); });
}

Deletion LabClient::Delete(const std::vector<int64_t>& ids, bool rounds) {
  v1::DeleteRequest request;
  request.mutable_ids()->Add(ids.begin(), ids.end());
  request.set_rounds(rounds);
  return FromProto(connection_->Call(&Lab::Delete, request));
}

DiskUse LabClient::GetDiskUse() { return FromProto(connection_->Call(&Lab::GetDiskUse, {})); }

std::vector<WorkerStatus> LabClient::ListWorkers() {
  return FromProtos(connection_->Call(&Lab::ListWorkers, {}).workers());
}

std::vector<WorkerStatus> LabClient::Drain(const std::string& rig) {
  RequireUtf8(rig, "the rig's name");
  v1::DrainRequest request;
  request.set_rig(rig);
  return FromProtos(connection_->Call(&Lab::Drain, request).workers());
}

void LabClient::Backup(const std::function<void(std::string_view)>& write) {
  connection_->Stream(&Lab::Backup, {}, [&](const auto& chunk) { write(chunk.data()); });
}

void LabClient::Dump(const Experiment& experiment, const std::vector<std::string>& texts,
                     const SubmitOptions& options,
                     const std::function<void(const DumpUpdate&)>& receive) {
  connection_->Stream(&Lab::Dump, MakeSubmitRequest(experiment, texts, options),
                      [&](const auto& update) { receive(FromProto(update)); });
}

void LabClient::GetTables(const std::string& experiment,
                          const std::function<void(const Table&)>& receive) {
  connection_->Stream(&Lab::GetTables, RequestFor(experiment),
                      [&](const auto& table) { receive(FromProto(table)); });
}

struct QueueClient::Connection : Caller<Queue> {
  using Caller::Caller;

  template <typename Request>
  Request RequestFor(int64_t attempt_id) const {
    Request request;
    request.set_worker_id(worker.id);
    request.set_attempt_id(attempt_id);
    return request;
  }

  WorkerIdentity worker;
};

QueueClient::QueueClient(const std::string& address, WorkerIdentity worker)
    : connection_(std::make_unique<Connection>(address)) {
  RequireUtf8(worker.name, "the worker's name");
  connection_->worker = std::move(worker);
}

QueueClient::~QueueClient() = default;

Offer QueueClient::LeaseJob(const std::optional<JobKey>& last_job, std::chrono::milliseconds wait) {
  v1::LeaseJobRequest request;
  *request.mutable_worker() = ToProto(connection_->worker);
  if (last_job) *request.mutable_last_job() = ToProto(*last_job);
  request.set_wait_ms(wait.count());
  request.set_protocol(kQueueProtocol);
  Offer offer = FromProto(connection_->Call(&Queue::LeaseJob, request, wait + kCallTimeout));
  if (offer.protocol == kQueueProtocol) return offer;
  throw AccessDenied("the coordinator is older than this worker; upgrade kvlab-server");
}

bool QueueClient::Heartbeat(int64_t attempt_id, const Progress& progress) {
  auto request = connection_->RequestFor<v1::HeartbeatRequest>(attempt_id);
  *request.mutable_progress() = ToProto(progress);
  return connection_->Call(&Queue::Heartbeat, request, kHeartbeatTimeout).held();
}

std::optional<std::string> QueueClient::FinishJob(int64_t attempt_id, const Outcome& outcome) {
  auto request = connection_->RequestFor<v1::FinishJobRequest>(attempt_id);
  *request.mutable_outcome() = ToProto(outcome);
  const auto response = connection_->Call(&Queue::FinishJob, request);
  if (response.refusal().empty()) return std::nullopt;
  return response.refusal();
}

DumpReceipt QueueClient::SendDump(int64_t attempt_id, const DumpPart& part) {
  auto request = connection_->RequestFor<v1::SendDumpRequest>(attempt_id);
  *request.mutable_part() = ToProto(part);
  const auto response = connection_->Call(&Queue::SendDump, request);
  if (!response.held()) return DumpReceipt::kNotHeld;
  return response.taken() ? DumpReceipt::kTaken : DumpReceipt::kNoRoom;
}

}  // namespace kvlab
