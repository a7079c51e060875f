#include <google/protobuf/descriptor.pb.h>
#include <gtest/gtest.h>

#include "common/base/spelling.h"
#include "common/wire/channel.h"
#include "common/wire/convert.h"
#include "common/wire/encoding.h"
#include "common/wire/queue_client.h"
#include "kvlab/v1/service.grpc.pb.h"
#include "server/rpc/rpc_server.h"
#include "tests/server/coordinator_fixture.h"

namespace kvlab {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Gives every field a value of its own, by reflection, so that new fields are tested unasked.
// `variant` picks the member of each oneof and enum, and which optional numbers are absent or 0.
class Filler {
 public:
  explicit Filler(int variant) : variant_(variant) {}

  void Fill(Message& message) {
    for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
      const FieldDescriptor* field = message.GetDescriptor()->field(i);
      if (field->options().deprecated()) continue;
      if (field->name() == "more_settings") continue;  // It holds JSON, and has tests of its own.
      const auto* oneof = field->real_containing_oneof();
      if (oneof != nullptr && field->index_in_oneof() != variant_ % oneof->field_count()) continue;
      if (field->has_optional_keyword() && variant_ == 0) continue;
      for (int item = 0; item < (field->is_repeated() ? 2 : 1); ++item) {
        Put(message, field, field->has_optional_keyword() && variant_ == 1 ? 0 : ++counter_);
      }
    }
    if (auto* figures = dynamic_cast<v1::SpanFigures*>(&message)) NameOthers(*figures);
    if (auto* experiment = dynamic_cast<v1::Experiment*>(&message)) PickAlternatives(*experiment);
    if (auto* eviction = dynamic_cast<v1::Eviction*>(&message)) {
      // A method has either a value of the enum or a name.
      variant_ == 5 ? eviction->set_method(v1::EVICT_METHOD_NAMED) : eviction->clear_method_name();
    }
  }

 private:
  void NameOthers(v1::SpanFigures& figures) {
    figures.clear_others();
    for (const Figure& figure : Figures()) {
      if (v1::SpanFigures::GetDescriptor()->FindFieldByName(figure.name) != nullptr) continue;
      (*figures.mutable_others())[figure.name] = ++counter_ / 7.0;
    }
  }

  // These fields exclude each other as those of a oneof do.
  void PickAlternatives(v1::Experiment& experiment) const {
    experiment.set_sample_file(variant_ % 3 == 1);
    experiment.set_survey(variant_ % 3 == 1);
    if (variant_ % 3 == 2) return;
    experiment.clear_needles();
    experiment.clear_dump();
  }

  void Put(Message& message, const FieldDescriptor* field, int n) {
    using R = google::protobuf::Reflection;
    const R& reflection = *message.GetReflection();
    const auto put = [&](auto set, auto add, auto value) {
      (reflection.*(field->is_repeated() ? add : set))(&message, field, value);
    };
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return put(&R::SetInt32, &R::AddInt32, n);
      case FieldDescriptor::CPPTYPE_INT64:
        return put(&R::SetInt64, &R::AddInt64, int64_t{n} << 33);
      case FieldDescriptor::CPPTYPE_UINT32:
        return put(&R::SetUInt32, &R::AddUInt32, n % 2);
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return put(&R::SetDouble, &R::AddDouble, n / 7.0);
      case FieldDescriptor::CPPTYPE_FLOAT:
        return put(&R::SetFloat, &R::AddFloat, n / 7.0F);
      case FieldDescriptor::CPPTYPE_BOOL:
        return put(&R::SetBool, &R::AddBool, (n + variant_) % 2 == 0);
      case FieldDescriptor::CPPTYPE_STRING:
        return put(&R::SetString, &R::AddString, std::to_string(n));
      case FieldDescriptor::CPPTYPE_ENUM:
        return put(&R::SetEnumValue, &R::AddEnumValue,
                   variant_ % field->enum_type()->value_count());
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return Fill(field->is_repeated() ? *reflection.AddMessage(&message, field)
                                         : *reflection.MutableMessage(&message, field));
      default:
        FAIL() << "no filler for " << field->full_name();
    }
  }

  int variant_;
  int counter_ = 0;
};

template <typename Wire>
void ExpectRoundTrip() {
  for (int variant = 0; variant < 6; ++variant) {
    Wire message;
    Filler(variant).Fill(message);
    EXPECT_EQ(ToProto(FromProto(message)).DebugString(), message.DebugString());
  }
}

#define KVLAB_ROUND_TRIP(Struct, Wire) \
  TEST(RoundTrip, Struct) { ExpectRoundTrip<v1::Wire>(); }
KVLAB_WIRE_TYPES(KVLAB_ROUND_TRIP)

// Enums cross by number, so each side's last value shows that none was put in before it.
template <auto Plain, auto Wire>
constexpr bool kSame = static_cast<int>(Plain) == static_cast<int>(Wire);
static_assert(kSame<Basis::kOutput, v1::BASIS_OUTPUT> && kSame<Axis::kChannel, v1::AXIS_CHANNEL> &&
              kSame<KeyGrouping::kRandom, v1::KEY_GROUPING_RANDOM> &&
              kSame<GainRule::kSearch, v1::GAIN_RULE_SEARCH> &&
              kSame<Ranking::kScored, v1::RANKING_SCORED> &&
              kSame<Demote::kStored, v1::DEMOTE_STORED> && kSame<Weights::kNf4, v1::WEIGHTS_NF4> &&
              kSame<ProbeKind::kProjectionError, v1::PROBE_KIND_PROJECTION_ERROR> &&
              kSame<BarTest::kProbeAtLeast, v1::BAR_TEST_PROBE_AT_LEAST> &&
              kSame<JobKind::kNoise, v1::JOB_KIND_NOISE> &&
              kSame<ErrorKind::kNotHere, v1::ERROR_KIND_NOT_HERE> &&
              kSame<ExperimentState::kCancelled, v1::EXPERIMENT_STATE_CANCELLED> &&
              kSame<JobState::kCancelled, v1::JOB_STATE_CANCELLED> &&
              kSame<AttemptState::kCancelled, v1::ATTEMPT_STATE_CANCELLED> &&
              kSame<Verdict::kSkipped, v1::VERDICT_SKIPPED>);

TEST(Wire, AbsentPartsStayAbsentInStorage) {
  const Experiment experiment{.name = "x", .arms = {{.name = "a"}}, .bars = {{.name = "b"}}};
  EXPECT_TRUE(DecodeExperiment(Encode(experiment)) == experiment);
  EXPECT_THROW(DecodeExperiment("\xff\xff"), Error);
}

TEST(Wire, AnEvictionMethodKeepsItsReleasedValueOrTravelsByName) {
  for (int number = 0; number <= v1::EVICT_METHOD_NAMED; ++number) {
    const std::string name =
        LowerAscii(v1::EvictMethod_Name(number)).substr(strlen("EVICT_METHOD_"));
    const Experiment experiment{.arms = {{.evict = Eviction{.method = name}}}};
    EXPECT_EQ(ToProto(experiment).arms(0).evict().method(), number);
    EXPECT_EQ(DecodeExperiment(Encode(experiment)).arms[0].evict->method, name);
  }
}

TEST(Wire, SettingsCanTravelByNameAndUnknownOnesAreRefused) {
  v1::Experiment message;
  v1::Quantizer& keys = *message.add_arms()->mutable_keys();
  keys.set_more_settings(R"({"rope":"before"})");
  keys.mutable_keep()->set_more_settings(R"({"sinks":4})");
  keys.mutable_codec()->set_more_settings(R"({"bits":3})");
  const Quantizer read = FromProto(message).arms[0].keys;
  EXPECT_TRUE(read.before_rope);
  EXPECT_EQ(read.keep.sinks, 4);
  EXPECT_EQ(read.codec.bits, 3);
  keys.mutable_codec()->set_more_settings(R"({"lattice":8})");
  EXPECT_THROW(FromProto(message), Error);
}

TEST(Wire, UnknownEnumValueIsRefused) {
  v1::Experiment message;
  message.mutable_model()->set_weights(static_cast<v1::Weights>(9));
  EXPECT_THROW(FromProto(message), Error);
}

TEST(Wire, AnExperimentHasOneSourceOfSamplesAndOneTask) {
  const Experiment bare{.task = PrepareOnly{}};
  EXPECT_TRUE(FromProto(ToProto(bare)) == bare);
  v1::Experiment two_tasks = ToProto(bare);
  two_tasks.mutable_dump();
  EXPECT_THROW(FromProto(two_tasks), Error);
  v1::Experiment two_sources = ToProto(Experiment{.sample_source = Needles{}});
  two_sources.set_sample_file(true);
  EXPECT_THROW(FromProto(two_sources), Error);
}

TEST(Wire, ErrorsKeepTheirKindAndAreCutToFitAHeader) {
  for (const ErrorKind kind : {ErrorKind::kBadInput, ErrorKind::kOutOfMemory,
                               ErrorKind::kUnavailable, ErrorKind::kInternal}) {
    try {
      ThrowIfFailed(ToStatus(Error(kind, "why" + std::string(10'000, 'x'))), "here");
      ADD_FAILURE() << "nothing was thrown";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), kind);
      EXPECT_TRUE(std::string(error.what()).find("why") != std::string::npos);
      EXPECT_LT(std::string(error.what()).size(), 2100);
    }
  }
}

TEST_F(CoordinatorTest, AWorkerOfAnotherVersionGetsNoJobAndIsToldWhatToUpgrade) {
  lab_->Submit(experiment_, {examples::kText});
  const RpcServer server(*lab_, "127.0.0.1:0");
  v1::JobQueue::Stub queue(MakeChannel(server.address()));
  // Releases 0.1.0 and 0.2.0 send no number, which reads as 0.
  for (const auto& [protocol, advice] :
       {std::pair(0, "upgrade kvlab-worker"), {kQueueProtocol + 1, "upgrade kvlab-server"}}) {
    v1::LeaseJobRequest request;
    request.mutable_worker()->set_id("w");
    request.set_protocol(protocol);
    grpc::ClientContext context;
    v1::LeaseJobResponse response;
    const grpc::Status status = queue.LeaseJob(&context, request, &response);
    EXPECT_EQ(status.error_code(), grpc::StatusCode::UNAUTHENTICATED);
    EXPECT_THAT(status.error_message(), testing::HasSubstr(advice));
  }
  EXPECT_EQ(Summary().state, ExperimentState::kQueued);
  EXPECT_TRUE(lab_->ListWorkers().empty());
}

TEST_F(CoordinatorTest, LargeTablesAndProbeFiguresCrossTheWireAndTheStore) {
  experiment_.probes = {examples::SmallProbe()};
  experiment_.bars = {{.name = "premise",
                       .spans = 1,
                       .test = BarTest::kProbeAtLeast,
                       .probe = "p",
                       .figure = "margin",
                       .at_least = 0.2}};
  Prepared prepared = examples::PreparedFor(experiment_);
  for (const char* owner : {"arm/a", "arm/b"}) {  // 32 MiB each; gRPC's default limit is 4.
    std::vector<float> values(1 << 23);
    std::iota(values.begin(), values.end(), static_cast<float>(prepared.tables.size()));
    prepared.tables.push_back({owner, "basis", 0, {std::ssize(values)}, std::move(values)});
  }
  lab_->Submit(experiment_, {examples::kText});
  {
    const RpcServer server(*lab_, "127.0.0.1:0");
    QueueClient worker(server.address(), {"w", "w", "cpu"});
    for (const Outcome& outcome : {Outcome{prepared}, Outcome{examples::ProbeFigures()}}) {
      ASSERT_EQ(worker.FinishJob(worker.LeaseJob({}, {}).lease.value().attempt_id, outcome),
                std::nullopt);
    }
  }
  Restart();
  const Report report = lab_->GetReport("");
  EXPECT_EQ(report.probes.at(0).figure, examples::ProbeFigures().figures[0]);
  EXPECT_EQ(report.contexts.at(0).verdict, Verdict::kPass);
  const RpcServer server(*lab_, "127.0.0.1:0");
  const ArmBatch job =
      BatchOf(QueueClient(server.address(), {"w", "w", "cpu"}).LeaseJob({}, {}).lease.value());
  EXPECT_TRUE(job.tables == std::vector{prepared.tables[0]});
}

}  // namespace
}  // namespace kvlab
