#include <fmt/format.h>
#include <google/protobuf/descriptor.pb.h>

#include <set>

#include "common/wire/convert.h"
#include "server/coordinator/reuse_key.h"
#include "tests/server/coordinator_fixture.h"

namespace kvlab {
namespace {

using examples::kText;
using examples::ResultWithKl;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

class SharingTest : public CoordinatorTest {
 protected:
  // Runs jobs as a worker does, and returns the id of each one's experiment as a digit.
  std::string Work(int most = 1000, const std::string& worker = "w") {
    std::string order;
    for (std::optional<Lease> lease; most-- > 0 && (lease = Ask(worker, last_));) {
      last_ = lease->job;
      order += std::to_string(lease->job.experiment_id);
      Finish(*lease,
             lease->job.kind == JobKind::kArm     ? good_
             : lease->job.kind == JobKind::kNoise ? Outcome{NoiseResult{}}
                                                  : Outcome{examples::PreparedFor(experiment_)},
             worker);
    }
    return order;
  }

  std::optional<JobKey> last_;
};

TEST_F(SharingTest, EqualsTakeTurnsSpanBySpan) {
  experiment_.spans.ends = {20, 30, 40};
  Start({.fresh = true});
  EXPECT_EQ(Work(1), "1");
  lab_->Submit(experiment_, {}, {.fresh = true});
  EXPECT_EQ(Work(), "222112211221");
}

TEST_F(SharingTest, SmokeRunWaitsForOneJobAtMost) {
  Start({.fresh = true});
  EXPECT_EQ(Work(1), "1");
  experiment_.smoke = true;
  lab_->Submit(experiment_, {}, {.fresh = true});
  EXPECT_EQ(Work(), "222222111");
}

TEST_F(SharingTest, HigherPriorityGoesFirstYetLeavesNoWorkerIdle) {
  Start({.fresh = true});
  Start({.priority = 1, .fresh = true});
  for (const char* worker : {"1", "2", "3"}) EXPECT_EQ(Take(worker).job.experiment_id, 2);
  EXPECT_EQ(lab_->GetStatus("1").waiting_for, "experiment 2, which has a higher priority");
  EXPECT_EQ(Work(), "21111");
}

TEST_F(SharingTest, WorkersAreSharedEvenly) {
  for (int i = 0; i < 2; ++i) lab_->Submit(experiment_, {kText}, {.fresh = true});
  EXPECT_EQ(Work(2), "12");
  for (const char* worker : {"1", "2", "3", "4"}) Take(worker);
  EXPECT_EQ(Summary().jobs.running, 2);
}

TEST_F(SharingTest, DeviceRequirementAndEngineChooseTheWorkers) {
  identities_["gpu"] = {"gpu", "gpu", "cuda bf16 (H100)", "old"};
  identities_["rebuilt"] = {"rebuilt", "rebuilt", "cuda bf16 (H100)", "new"};
  lab_->Submit(experiment_, {kText}, {.device = "h100"}, /*remote=*/true);
  EXPECT_EQ(JobAt(0).waiting_for, "a worker to connect");
  EXPECT_FALSE(Ask("w"));
  EXPECT_EQ(JobAt(0).waiting_for, "a worker whose device matches \"h100\"");
  EXPECT_EQ(Work(1, "gpu"), "1");
  Restart();
  EXPECT_FALSE(Ask("rebuilt"));
  EXPECT_THAT(JobAt(1).waiting_for, HasSubstr("engine that prepared it, \"old\""));
  EXPECT_TRUE(Take("gpu").restricted);
  EXPECT_THAT(Summary().options, FieldsAre(0, "h100", false, false, ""));
}

TEST_F(SharingTest, ReportNamesSpansThatRanOnDifferentKindsOfDevice) {
  identities_["a"] = {"a", "a", "cuda bf16 (A100)"};
  identities_["h"] = {"h", "h", "cuda bf16 (H100)"};
  Start({});
  for (const char* worker : {"a", "h", "a", "w"}) Work(1, worker);
  EXPECT_THAT(
      lab_->GetReport("").mixed_spans,
      ElementsAre(FieldsAre(FieldsAre(8, std::nullopt, 40), ElementsAre("cpu", "cuda bf16"))));
}

TEST_F(SharingTest, ReusedRowsKeepTheirFiguresAndOrigin) {
  Start({});
  Work();
  experiment_.name = "other";
  experiment_.model.source = "/a/copy";
  experiment_.arms[0].name = "renamed";
  experiment_.arms[1].values.codec.bits = 3;
  Start({}, "v");
  EXPECT_EQ(Work(9, "v"), "22");
  const Report report = lab_->GetReport("");
  EXPECT_EQ(report.summary.state, ExperimentState::kDone);
  ASSERT_EQ(report.spans.size(), 4);
  for (const SpanRow& row : report.spans) {
    EXPECT_EQ(row.reused, row.arm == "renamed");
    EXPECT_EQ(row.worker, row.reused ? "w" : "v");
    EXPECT_EQ(row.figures.mean_kl, 0.5);
    EXPECT_EQ(row.layers, ArmOf(good_).layers);
  }
  EXPECT_EQ(Stored("SELECT count(*) || ' ' || count(DISTINCT kl || top1) FROM token_figures"),
            "8 1");
}

TEST_F(SharingTest, FreshRerunsAndItsResultIsTheOneReused) {
  Start({});
  Work();
  Start({.fresh = true});
  while (const auto lease = Ask("w")) Finish(*lease, Outcome{BatchResult{{ResultWithKl(0.25)}}});
  Start({});
  EXPECT_EQ(Work(), "");
  EXPECT_EQ(lab_->GetReport("").spans.at(3).figures.mean_kl, 0.25);
}

TEST_F(SharingTest, ReuseHonoursTheDeviceRequirement) {
  identities_["a"] = {"a", "a", "cuda bf16 (A100)"};
  identities_["h"] = {"h", "h", "cuda bf16 (H100)"};
  for (const auto& [worker, device, order] :
       {std::tuple("a", "", "11111"), {"h", "", "2"}, {"h", "h100", "33333"}, {"w", "", "44444"}}) {
    lab_->Submit(experiment_, {kText}, {.device = device});
    EXPECT_EQ(Work(9, worker), order);
  }
}

TEST_F(SharingTest, MatchedBitsAreReusedByWhatTheyComeTo) {
  experiment_.arms[1].values.keep.match_bits = "a";
  Start({});
  EXPECT_EQ(Work(), "1111");
  experiment_.arms[0].name = experiment_.arms[1].values.keep.match_bits = "renamed";
  Start({});
  EXPECT_EQ(Work(), "");
  experiment_.arms[0].values.codec.bits = 8;
  Start({});
  EXPECT_EQ(Work(), "3333");
}

TEST_F(SharingTest, JobWaitsForItsRunningTwinAndRunsItselfIfThatEnds) {
  experiment_.spans.ends = {20};
  Start({});
  const Lease first = Take("1");
  Take("2");
  Start({});
  EXPECT_FALSE(Ask("w"));
  EXPECT_EQ(Summary().state, ExperimentState::kRunning);
  EXPECT_EQ(JobAt(1).waiting_for, "the same job of experiment 1");
  Restart();
  Finish(first, good_, "1");
  EXPECT_TRUE(JobAt(1).reused);
  lab_->Cancel("1");
  EXPECT_EQ(Work(), "2");
  EXPECT_EQ(Summary().state, ExperimentState::kDone);
}

std::string AnyText(const FieldDescriptor& field) {
  if (field.name() != "more_settings") return "x";
  return field.containing_type()->name() == "Keep" ? R"({"sinks":7})" : R"({"bits":7})";
}

// Sets each field under `message` in turn to a value other than its default, and calls `visit` with
// its path. It goes by reflection, so that new fields are tested unasked.
void ChangeEachField(Message& message, const std::string& path,
                     const std::function<void(const std::string&)>& visit) {
  using R = google::protobuf::Reflection;
  const R& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->options().deprecated()) continue;
    // The one setting that it can name is `rope`, which would repeat the key of `before_rope`.
    if (field->full_name() == "kvlab.v1.Quantizer.more_settings") continue;
    const std::string name = path + "/" + field->name();
    const auto put = [&](auto set, auto add, auto value) {
      (reflection.*(field->is_repeated() ? add : set))(&message, field, value);
      visit(name);
    };
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        put(&R::SetInt32, &R::AddInt32, 1);
        break;
      case FieldDescriptor::CPPTYPE_INT64:
        put(&R::SetInt64, &R::AddInt64, 1);
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        put(&R::SetDouble, &R::AddDouble, 1e-300);
        break;
      case FieldDescriptor::CPPTYPE_FLOAT:
        put(&R::SetFloat, &R::AddFloat, 1.0F);
        break;
      case FieldDescriptor::CPPTYPE_BOOL:
        put(&R::SetBool, &R::AddBool, true);
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        put(&R::SetString, &R::AddString, AnyText(*field));
        break;
      case FieldDescriptor::CPPTYPE_ENUM:
        put(&R::SetEnumValue, &R::AddEnumValue, 1);
        break;
      case FieldDescriptor::CPPTYPE_MESSAGE:
        if (field->is_repeated() && reflection.FieldSize(message, field) == 0) {
          reflection.AddMessage(&message, field);
        }
        ChangeEachField(field->is_repeated()
                            ? *reflection.MutableRepeatedMessage(&message, field, 0)
                            : *reflection.MutableMessage(&message, field),
                        name, visit);
        continue;
      default:
        FAIL() << "cannot change " << name;
    }
    reflection.ClearField(&message, field);
  }
}

TEST(ReuseKey, DependsOnThePackAndThePlaceInItButNotOnOtherArms) {
  const Span x{.tokens = {1, 2}};
  const Span y{.tokens = {3, 4}};
  const Arm a = examples::SmallExperiment().arms[0];
  const Arm b = examples::SmallExperiment().arms[1];
  const auto keys = [](const ArmBatch& batch) { return ReuseKeys(batch, {}); };
  EXPECT_THAT(keys({{x}, {a, b}}), ElementsAre(keys({{x}, {a}}).at(0), keys({{x}, {b}}).at(0)));
  const std::vector<std::string> packed = keys({{x, y}, {a}});
  EXPECT_NE(packed.at(0), packed.at(1));
  EXPECT_NE(packed.at(0), keys({{x}, {a}}).at(0));
  EXPECT_THAT(keys({.samples = {x, y}, .arms = {a}, .first = 1}), ElementsAre(packed[1]));
}

TEST(ReuseKey, ChangesWithEveryFieldButTheNames) {
  v1::ArmBatch batch;
  ChangeEachField(batch, "", [](const std::string&) {});  // Adds every part.
  const auto key = [&](const WorkerIdentity& worker = {.device = "cuda bf16 (A100)"}) {
    v1::ArmBatch sent = batch;
    v1::Arm& arm = *sent.mutable_arms(0);
    // A method's name is read only if its enum says so.
    for (v1::Eviction* evict : {arm.mutable_evict(), arm.mutable_layers(0)->mutable_evict()}) {
      if (!evict->method_name().empty()) evict->set_method(v1::EVICT_METHOD_NAMED);
    }
    return fmt::format("{}", fmt::join(ReuseKeys(FromProto(sent), worker), " "));
  };
  std::set<std::string> seen{key()};
  std::vector<std::string> ignored;
  ChangeEachField(batch, "", [&](const std::string& field) {
    if (!seen.insert(key()).second) ignored.push_back(field);
  });
  std::vector<std::string> expected{"/samples/model/spec/source",
                                    "/samples/model/spec/revision",
                                    "/arms/name",
                                    "/arms/reported_kl",
                                    "/arms/evict/scorer/timeout",
                                    "/arms/layers/evict/scorer/timeout",
                                    "/tables/owner",
                                    "/scripts/name"};
  for (const char* side : {"keys", "values", "layers/keys", "layers/values"}) {
    for (const char* field :
         {"codec/timeout", "codec/tables", "keep/high/timeout", "keep/high/tables"}) {
      expected.push_back(fmt::format("/arms/{}/{}", side, field));
    }
  }
  EXPECT_THAT(ignored, testing::UnorderedElementsAreArray(expected));
  EXPECT_EQ(key({"id", "name", "cuda bf16 (H100)"}), key());
  EXPECT_NE(key({.device = "cuda fp32 (A100)"}), key());
  const std::string with_cudnn = key({.device = "cuda bf16 (H100) + cuDNN 9.19.0"});
  EXPECT_NE(with_cudnn, key());
  EXPECT_NE(with_cudnn, key({.device = "cuda bf16 (H100) + cuDNN 9.20.0"}));
  EXPECT_EQ(with_cudnn, key({.device = "cuda bf16 (H200 (PCIe)) + cuDNN 9.19.0"}));
  EXPECT_NE(key({.device = "cuda bf16 (A100)", .engine = "edited"}), key());
}

}  // namespace
}  // namespace kvlab
