#include "client/output/compare.h"

#include <gmock/gmock.h>

#include <functional>
#include <nlohmann/json.hpp>

#include "tests/common/refusal.h"

namespace kvlab {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::StartsWith;

// Arms "a" and "b" at context 8, on spans that end at 100, 101 and so on.
Report ReportOf(const std::vector<double>& a, const std::vector<double>& b, int64_t id = 1) {
  Report report{.summary = {.id = id, .name = "study"},
                .experiment = {.spans = {{8}, 2}, .arms = {{"a"}, {"b"}}},
                .model = PinnedModel{.fingerprint = "print"}};
  for (int64_t i = 0; i < std::ssize(a); ++i) {
    report.experiment.spans.ends.push_back(100 + i);
    report.spans.push_back({"a", {8, {}, 100 + i}, {}, {a[i]}, {}, {}, {}, "rig", "cpu"});
    if (i >= std::ssize(b)) continue;
    report.spans.push_back({"b", {8, {}, 100 + i}, {}, {b[i]}, {}, {}, {}, "rig", "cpu"});
  }
  return report;
}

RenderedResults Compared(const Report& report, Format format = Format::kTable) {
  return RenderComparison({report, "a"}, {report, "b"}, format);
}

// The figures and both sentences are those of the E22I report (Andrew Rose, 2026).
TEST(Compare, GivesTheSentencesOfE22i) {
  const std::vector plain4{0.0302, 0.0460, 0.0272, 0.0137, 0.0074, 0.0263};
  const std::vector rot3{0.0470, 0.0661, 0.0564, 0.0277, 0.0176, 0.0430};
  const std::vector dict5{0.0409, 0.0630, 0.0474, 0.0270, 0.0189, 0.0418};
  const std::vector dict6{0.0371, 0.0736, 0.0466, 0.0265, 0.0187, 0.0442};
  EXPECT_THAT(Compared(ReportOf(dict6, plain4)).data,
              HasSubstr("a beats b in 0 of 6 spans, at 1.23x to 2.53x its KL; mean KL 0.0411 "
                        "against 0.0251, 1.64x\n"));
  EXPECT_THAT(Compared(ReportOf(dict5, rot3), Format::kMarkdown).data,
              AllOf(HasSubstr("| 0.87x | a "), HasSubstr("a beats b in 5 of 6 spans")));
}

TEST(Compare, HasNoRatioToAKlOfZero) {
  const Report report = ReportOf({0, 1, 0, 3}, {0, 0, 2, 2});
  const RenderedResults csv = Compared(report, Format::kCsv);
  EXPECT_EQ(csv.data,
            "a,b,context,span_end,kl_a,kl_b,ratio,lower,recall,exact_a,exact_b\n"
            "a,b,8,100,0,0,,,,0,0\na,b,8,101,1,0,,b,,0,0\na,b,8,102,0,2,0,a,,0,0\n"
            "a,b,8,103,3,2,1.5,b,,0,0\n");
  EXPECT_THAT(csv.caveats, ElementsAre(HasSubstr("1 of 4 spans and ties in 1, at 0.00x to 1.50x "
                                                 "its KL (no ratio in 2, where b has a KL of 0)")));
  EXPECT_EQ(nlohmann::json::parse(Compared(ReportOf({1}, {0}), Format::kJson).data)["summary"],
            nlohmann::json::parse(R"([{"context": 8, "spans": 1, "wins": 0, "ties": 0, "losses": 1,
                "min_ratio": null, "max_ratio": null, "mean_kl_a": 1, "mean_kl_b": 0,
                "ratio_of_means": null, "recall": null, "difference": 1, "difference_low": null,
                "difference_high": null, "ratio_low": null, "ratio_high": null,
                "larger_than_noise": null, "exact_difference": null, "exact_difference_low": null,
                "exact_difference_high": null}])"));
}

TEST(Compare, SumsUpEachContextByItself) {
  Report report = ReportOf({1}, {2});
  report.experiment.spans.contexts.push_back(16);
  report.spans.push_back({"a", {16, {}, 100}, {}, {3}});
  report.spans.push_back({"b", {16, {}, 100}, {}, {1}});
  EXPECT_THAT(Compared(report, Format::kTsv).caveats,
              ElementsAre(StartsWith("Context 8: a beats b in 1 of 1 spans, at 0.50x"),
                          StartsWith("Context 16: a beats b in 0 of 1 spans, at 3.00x")));
}

TEST(Compare, AcrossExperimentsSaysWhatIsLeftOutAndWhereDevicesDiffer) {
  const Report first = ReportOf({1, 7, 7}, {});
  Report second = ReportOf({9, 9}, {4}, 2);
  second.spans[1].device = "card";
  EXPECT_THAT(RenderComparison({first, "a"}, {second, "b"}, Format::kTsv).caveats,
              ElementsAre(HasSubstr("1:a beats 2:b in 1 of 1 spans, at 0.25x to 0.25x"),
                          HasSubstr("ending at 101: 2:b has no result"),
                          HasSubstr("ending at 102: the experiment of 2:b has no such span"),
                          HasSubstr("1:a on cpu, 2:b on card")));
}

TEST(Compare, RefusesWhatIsNotTheSameMeasurement) {
  const auto refusal = [](const std::function<void(Report&)>& change) {
    const Report first = ReportOf({1}, {2});
    Report second = ReportOf({1}, {2}, 2);
    change(second);
    return Refusal([&] { RenderComparison({first, "a"}, {second, "b"}, Format::kTable); });
  };
  EXPECT_EQ(refusal([](Report& r) { r.experiment.text.source = r.experiment.model.source = "x"; }),
            "");
  EXPECT_THAT(refusal([](Report& r) { r.experiment.text.sha256 = "x"; }), HasSubstr("texts"));
  EXPECT_THAT(refusal([](Report& r) { r.experiment.spans.scored = 3; }),
              HasSubstr("scored length (2 and 3)"));
  EXPECT_THAT(refusal([](Report& r) { r.experiment.model.weights = Weights::kNf4; }),
              HasSubstr("weights (native and nf4)"));
  EXPECT_THAT(refusal([](Report& r) { r.model = PinnedModel{}; }), HasSubstr("tokenizers"));
  EXPECT_THAT(refusal([](Report& r) { r.spans.clear(); }), HasSubstr("none has a result of both"));
  EXPECT_THAT(
      refusal([](Report& r) { r.experiment.spans.contexts[0] = r.spans[1].sample.context = 9; }),
      HasSubstr("their contexts, recall depths or ends differ"));
  EXPECT_THAT(refusal([](Report& r) { r.experiment.arms.pop_back(); }),
              HasSubstr("experiment 2 (study) has no arm \"b\""));
}

TEST(Compare, TheFirstColonEndsTheExperiment) {
  EXPECT_THAT(ParseArmName("v2"), FieldsAre("", "v2"));
  EXPECT_THAT(ParseArmName("e22o:v2"), FieldsAre("e22o", "v2"));
  EXPECT_THAT(ParseArmName(":k:v"), FieldsAre("", "k:v"));
  EXPECT_THAT(ParseArmName("3:k:v"), FieldsAre("3", "k:v"));
}

}  // namespace
}  // namespace kvlab
