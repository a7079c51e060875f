#include "common/wire/channel.h"

#include <utility>

#include "common/wire/address.h"

namespace kvlab {
namespace {

constexpr int kMaxMessageBytes = 1 << 30;
constexpr int kKeepaliveMs = 30'000;
// Each byte may take three in the header, which holds 8 KiB.
constexpr size_t kMaxStatusBytes = 2000;

constexpr std::pair<ErrorKind, grpc::StatusCode> kCodes[] = {
    {ErrorKind::kBadInput, grpc::StatusCode::INVALID_ARGUMENT},
    {ErrorKind::kOutOfMemory, grpc::StatusCode::RESOURCE_EXHAUSTED},
    {ErrorKind::kUnavailable, grpc::StatusCode::UNAVAILABLE},
    {ErrorKind::kInternal, grpc::StatusCode::INTERNAL},
};

constexpr std::pair<const char*, int> kSharedSettings[] = {
    {GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs},
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
};

}  // namespace

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address) {
  CheckAddress(address, "connect to");
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kSharedSettings) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 800);
  // Otherwise a new channel would inherit an older one's failure and its wait.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

void ConfigureServer(grpc::ServerBuilder& builder) {
  for (const auto& [name, value] : kSharedSettings) builder.AddChannelArgument(name, value);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMs / 3);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
}

void SetTimeout(grpc::ClientContext& context, std::chrono::milliseconds timeout) {
  context.set_deadline(std::chrono::system_clock::now() + timeout);
}

grpc::Status ToStatus(const Error& error) {
  const std::string message = std::string(error.what()).substr(0, kMaxStatusBytes);
  for (const auto& [kind, code] : kCodes) {
    if (kind == error.kind()) return {code, message};
  }
  return {grpc::StatusCode::CANCELLED, message};
}

void ThrowIfFailed(const grpc::Status& status, const std::string& address) {
  if (status.ok()) return;
  // A coordinator that shuts down cancels the calls that it still holds.
  if (status.error_code() == grpc::StatusCode::UNAVAILABLE ||
      status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED ||
      status.error_code() == grpc::StatusCode::CANCELLED) {
    Fail(ErrorKind::kUnavailable, "the coordinator at {} is unavailable: {}", address,
         status.error_message());
  }
  for (const auto& [kind, code] : kCodes) {
    if (code == status.error_code()) throw Error(kind, status.error_message());
  }
  Fail(ErrorKind::kInternal, "the coordinator at {} answered with gRPC status {}: {}", address,
       static_cast<int>(status.error_code()), status.error_message());
}

}  // namespace kvlab
