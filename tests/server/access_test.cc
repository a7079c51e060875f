// What kvctl and kvlab-worker cannot show, since they never make such calls.
#include <grpcpp/generic/generic_stub.h>

#include <future>

#include "common/base/text_limit.h"
#include "common/wire/channel.h"
#include "common/wire/credentials.h"
#include "common/wire/lab_client.h"
#include "common/wire/queue_client.h"
#include "server/access/loopback.h"
#include "server/rpc/rpc_server.h"
#include "tests/server/examples.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using examples::Fails;
using examples::kText;
using examples::SmallExperiment;

TEST(LoopbackTest, ListenersAreJudgedByTheResolvedAddress) {
  for (const char* address :
       {"127.0.0.1:1", "127.9.9.9:1", "localhost:1", "[::1]:1", "[::ffff:127.0.0.1]:1"}) {
    EXPECT_TRUE(ResolvesToLoopback(address)) << address;
  }
  for (const char* address : {"0.0.0.0:1", "0:1", "[::]:1", "192.0.2.127:1", "[2001:db8::1]:1"}) {
    EXPECT_FALSE(ResolvesToLoopback(address)) << address;
  }
}

TEST(LoopbackTest, OnlyLoopbackAndSocketPeersAreLocal) {
  for (const char* peer : {"unix:", "ipv4:127.0.0.1:5", "ipv6:[::1]:5", "ipv6:%5B::1%5D:5"}) {
    EXPECT_TRUE(IsLocalPeer(peer)) << peer;
  }
  for (const char* peer : {"", "unknown", "ipv4:192.0.2.127:5", "ipv6:%5B::1:2%5D:5"}) {
    EXPECT_FALSE(IsLocalPeer(peer)) << peer;
  }
}

class AccessTest : public testing::Test {
 protected:
  AccessTest() {
    keyring_.Create("lab:1");
    server_.emplace(coordinator_, "127.0.0.1:0", RpcOptions{.keyring = keyring_});
    Hold("client", kClientRole);
    lab_.emplace(server_->address());
  }
  ~AccessTest() override { unsetenv("KVLAB_TOKEN"); }

  // Connections that are made from now on carry a new token.
  void Hold(const std::string& name, const std::string& role) {
    const Credentials credentials{keyring_.Add({name, role}), keyring_.LoadKeyPair().certificate};
    setenv("KVLAB_TOKEN", FormatToken(credentials).c_str(), /*replace=*/1);
  }

  std::shared_ptr<grpc::Channel> ChannelWithoutToken() {
    grpc::ChannelArguments arguments;
    arguments.SetSslTargetNameOverride(kCertificateName);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    const grpc::SslCredentialsOptions trust{.pem_root_certs = keyring_.LoadKeyPair().certificate};
    return grpc::CreateCustomChannel(server_->address(), grpc::SslCredentials(trust), arguments);
  }

  // Sends an empty message.
  static grpc::StatusCode Call(const std::shared_ptr<grpc::Channel>& channel, const char* method) {
    grpc::ClientContext context;
    const grpc::Slice empty;
    const grpc::ByteBuffer request(&empty, 1);
    grpc::ByteBuffer response;
    std::promise<grpc::StatusCode> code;
    grpc::GenericStub(channel).UnaryCall(
        &context, method, {}, &request, &response,
        [&](const grpc::Status& status) { code.set_value(status.error_code()); });
    return code.get_future().get();
  }

  const examples::TemporaryFolder folder_;
  const Clock clock_;
  const Keyring keyring_{folder_ / "queue.db"};
  Coordinator coordinator_{folder_ / "queue.db", clock_, 60s};
  std::optional<RpcServer> server_;
  std::optional<LabClient> lab_;
};

TEST_F(AccessTest, EveryServiceNeedsATokenAndHealthTakesEitherRole) {
  constexpr const char* kHealth = "/grpc.health.v1.Health/Check";
  constexpr const char* kReflection =
      "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  for (const char* method : {kHealth, kReflection, "/kvlab.v1.Lab/Backup",
                             "/kvlab.v1.Lab/GetTokens", "/kvlab.v1.JobQueue/Heartbeat"}) {
    EXPECT_EQ(Call(ChannelWithoutToken(), method), grpc::StatusCode::UNAUTHENTICATED) << method;
  }
  EXPECT_EQ(Call(MakeChannel(server_->address()), kHealth), grpc::StatusCode::OK);
  EXPECT_EQ(Call(MakeChannel(server_->address()), kReflection), grpc::StatusCode::OK);
  Hold("rig", kWorkerRole);
  EXPECT_EQ(Call(MakeChannel(server_->address()), kHealth), grpc::StatusCode::OK);
}

TEST_F(AccessTest, AnotherTokenCannotActForAWorkerWhoseIdItKnows) {
  lab_->Submit(SmallExperiment(), {kText});
  const WorkerIdentity identity{.id = "id", .name = "rig", .device = "cpu"};
  Hold("first", kWorkerRole);
  QueueClient owner(server_->address(), identity);
  const Lease lease = owner.LeaseJob({}, 0ms).lease.value();
  EXPECT_FALSE(lease.restricted);

  Hold("second", kWorkerRole);
  const Outcome outcome{examples::PreparedFor(SmallExperiment())};
  for (const char* id : {"id", "first:id"}) {
    QueueClient other(server_->address(), {.id = id, .name = "rig", .device = "cpu"});
    EXPECT_FALSE(other.LeaseJob({}, 0ms).lease);
    EXPECT_FALSE(other.Heartbeat(lease.attempt_id, {}));
    EXPECT_TRUE(other.FinishJob(lease.attempt_id, outcome));
  }
  EXPECT_TRUE(owner.Heartbeat(lease.attempt_id, {}));
  EXPECT_EQ(owner.FinishJob(lease.attempt_id, outcome), std::nullopt);
}

TEST_F(AccessTest, TheServerEnforcesTheLimitsOfAnExperiment) {
  const auto submit = [&](const auto& change, const std::string& text = kText) {
    Experiment experiment = SmallExperiment();
    change(experiment);
    experiment.text.sha256 = Sha256(text);
    return [this, experiment, text] { lab_->Submit(experiment, {text}); };
  };
  EXPECT_THAT(submit([](Experiment&) {}, std::string((kMostTextMib << 20) + 1, 'a')),
              Fails(ErrorKind::kBadInput, "a text"));
  EXPECT_THAT(submit([](Experiment& e) { e.arms.resize(1001, e.arms[0]); }),
              Fails(ErrorKind::kBadInput, "1001 entries"));
  EXPECT_THAT(submit([](Experiment& e) { e.spans.ends.resize(1001, 20); }),
              Fails(ErrorKind::kBadInput, "1001 entries"));
  EXPECT_THAT(submit([](Experiment& e) { e.spans.contexts = {1 << 23}; }),
              Fails(ErrorKind::kBadInput, "context"));
  EXPECT_THAT(lab_->ListExperiments(), testing::IsEmpty());
}

}  // namespace
}  // namespace kvlab
