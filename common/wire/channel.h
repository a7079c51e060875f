#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>
#include <string>

#include "common/base/error.h"

// The gRPC settings that both ends must agree on, and errors across the wire.
namespace kvlab {

// A channel that ignores proxies, notices a dead peer and reconnects within a second. It connects
// on first use. If the environment holds a token, a channel to HOST:PORT uses TLS, trusts the
// token's certificate alone and sends the token with each call.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address);

// The server's side of those settings. It also keeps a second server off the port.
void ConfigureServer(grpc::ServerBuilder& builder);

// Keeps gRPC's notes on failed handshakes and binds off standard error. The former come with each
// try to connect, and kvlab reports both in its own words.
void QuietenGrpc();

void SetTimeout(grpc::ClientContext& context, std::chrono::milliseconds timeout);

// Converts an Error to a gRPC status. A long message is cut, since it travels in a header.
grpc::Status ToStatus(const Error& error);

// Throws the Error that a failed call stands for. A coordinator that is away, or too slow, is
// kUnavailable, and the message names `address`. A wrong token or certificate is AccessDenied.
void ThrowIfFailed(const grpc::Status& status, const std::string& address);

}  // namespace kvlab
