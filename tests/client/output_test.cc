#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "client/output/results.h"

namespace kvlab {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Two arms on two spans, of which only the first span of "low" has a row.
Report SampleReport() {
  const SpanFigures figures{0.0123456789, 0.5, 0.875, 12.5, 12.25};
  const ArmSummary base{"base",
                        Bits{4.5, 4.5, 4.5},
                        2,
                        false,
                        SpanFigures{0.0004371, 0, 0.9586},
                        {{10, 0.0004}, {20, 0.0004742}},
                        {{"base", 2, 2}},
                        {{"g", 1.0}}};
  const ArmSummary low{"low",
                       Bits{4.125, 2.125, 3.125},
                       2,
                       false,
                       figures,
                       {{10, 0.0123}, {20, 0.0124}},
                       {{"base", 0, 2}},
                       {{"g", -0.19}}};
  const BarOutcome bar{"bar", Verdict::kFail, 2, 2, {{"low", 0, 0}}};
  return {
      .summary = {.id = 7, .name = "study", .state = ExperimentState::kDone},
      .experiment = {.name = "study",
                     .spans = {{8}, 2, {10, 20}},
                     .arms = {{.name = "base"}, {.name = "low", .reported_kl = {0.02, 0.04}}},
                     .gaps = {{"g", "low", "base"}},
                     .bars = {{.name = "bar", .spans = 2, .arms = {"low"}, .kl_at_most = "base"}}},
      .spans = {{"low",
                 {8, {}, 20},
                 {4.125, 2.125},
                 figures,
                 {{"g", -0.25}},
                 {{3, 0.1, 0.2}},
                 {1.5, 0, 5000000000, 6},
                 "rig",
                 "cpu"}},
      .probes = {{{8, {}, 10}, {"p", 3, "margin", 0.25}}},
      .contexts = {{{8}, {base, low}, {bar}, Verdict::kFail}}};
}

std::string Data(const Report& report, Format format, ResultsTable table = ResultsTable::kDefault) {
  return RenderResults(report, {}, format, table).data;
}

TEST(Results, ShowAMatchedWindow) {
  Report report = SampleReport();
  report.experiment.arms[1].values.keep.match_bits = "base";
  report.contexts[0].arms[1].matched_value_recent = 6;
  const std::string note =
      "Window: low has recent = 6 for its values at context 8, to match the bits of base";
  EXPECT_THAT(Data(report, Format::kTable), HasSubstr(note));
  EXPECT_THAT(RenderResults(report, {}, Format::kTsv, ResultsTable::kDefault).caveats,
              ElementsAre(note));
  EXPECT_EQ(
      nlohmann::json::parse(Data(report, Format::kJson))["matched_windows"].dump(),
      R"([{"arm":"low","context":8,"match_bits":"base","recall":null,"recent":6,"side":"values"}])");
}

TEST(Results, ListAProbesFigures) {
  EXPECT_EQ(Data(SampleReport(), Format::kCsv, ResultsTable::kProbes),
            "probe,context,span_end,layer,figure,value,recall\np,8,10,3,margin,0.25,\n");
}

TEST(Results, TsvDefaultsToSpansAtFullPrecision) {
  std::string tsv = Data(SampleReport(), Format::kTsv);
  std::ranges::replace(tsv, '\t', '|');
  EXPECT_EQ(tsv,
            "arm|context|span_end|bits|key_bits|value_bits|mean_kl|p99_kl|top1|ppl|ref_ppl|seconds|"
            "peak_device_bytes|peak_host_bytes|worker|device|reported_kl|reused|looks_ahead|recall|"
            "closed_g|max_kl|exact|ref_exact|reading_bits\n"
            "low|8|20|3.125|4.125|2.125|0.0123456789|0.5|0.875|12.5|12.25|1.5|5000000000|6|rig|cpu|"
            "0.04|0|0||-0.25|0|0|0|0\n");
}

TEST(Results, CsvHasTheOtherTables) {
  const Report report = SampleReport();
  EXPECT_EQ(Data(report, Format::kCsv, ResultsTable::kProbes),
            "probe,context,span_end,layer,figure,value,recall\np,8,10,3,margin,0.25,\n");
  EXPECT_THAT(Data(report, Format::kCsv, ResultsTable::kBars),
              HasSubstr("\nbar,8,FAIL,0,0,2,2,low,1,,,0,0,\n"));
  EXPECT_THAT(Data(report, Format::kCsv, ResultsTable::kArms),
              HasSubstr("\nlow,8,3.125,4.125,2.125,0.0123456789,0.5,0.875,12.5,12.25,2,2,0,0.03,0,,"
                        "-0.19,0,0,0,0,3.125\n"));
}

TEST(Results, TableIsLaidOutLikeAStudy) {
  const std::string table = Data(SampleReport(), Format::kTable);
  EXPECT_THAT(
      table,
      ContainsRegex("base +4.50 +4.50 +4.50 +0.000437 +- +95.86% +- +100% +0.000400 / 0.000474\n"));
  EXPECT_THAT(
      table,
      ContainsRegex("low +4.125 +2.125 +3.125 +0.0123 +0.0300 +87.50% +0 of 2 +-19% +0.0123 +/"));
  EXPECT_THAT(table, ContainsRegex("reported. +0.0200 +/ 0.0400\n"));
  EXPECT_THAT(table, ContainsRegex("bar +FAIL +KL at or below base +2 of 2 +0 of 2 .low.\n"));
  EXPECT_THAT(table, HasSubstr("\nVerdict: FAIL\n"));
  EXPECT_THAT(table, Not(HasSubstr("*")));
}

TEST(Results, SayOverriddenWhereverTheVerdictIs) {
  Report report = SampleReport();
  report.experiment.overridden = {"model", "spans"};
  for (const Format format : {Format::kTable, Format::kMarkdown}) {
    EXPECT_THAT(
        Data(report, format, ResultsTable::kBars),
        HasSubstr("Verdict: FAIL (flags changed the experiment; overridden: model, spans)"));
  }
  EXPECT_THAT(Data(report, Format::kTsv, ResultsTable::kBars), HasSubstr("\tmodel spans\t"));
  EXPECT_EQ(nlohmann::json::parse(Data(report, Format::kJson))["verdicts"][0]["as_registered"],
            false);
}

TEST(Results, MarkWhatIsPartialAndNameWhatFailed) {
  Report report = SampleReport();
  report.summary.state = ExperimentState::kFailed;
  report.summary.jobs = {.done = 4, .failed = 1};
  report.contexts[0].arms[1].partial = true;
  report.noise = NoiseResult{1.5e-12, 0.0013};
  const std::vector<JobStatus> jobs{
      {.key = {7, JobKind::kArm, {8, {}, 20}, "low"},
       .state = JobState::kFailed,
       .attempts = {{.failure = Failure{.message = "NaN in layer 3"}}}}};
  const std::string failed = "Failed: arm low (context 8, end 20): NaN in layer 3";
  const std::string table =
      RenderResults(report, jobs, Format::kTable, ResultsTable::kDefault).data;
  EXPECT_THAT(table, HasSubstr("0.0123*"));
  EXPECT_THAT(table, HasSubstr(failed));
  EXPECT_THAT(RenderResults(report, jobs, Format::kTsv, ResultsTable::kDefault).caveats,
              ElementsAre("Partial results: failed, 4 of 5 jobs done, 1 failed", failed,
                          HasSubstr("1.50e-12"), HasSubstr("0.00130")));
}

TEST(Results, JsonHoldsEverything) {
  const auto json = nlohmann::json::parse(Data(SampleReport(), Format::kJson));
  EXPECT_EQ(json["spans"][0]["mean_kl"], 0.0123456789);
  EXPECT_EQ(json["spans"][0]["layers"][0]["value_error"], 0.2);
  EXPECT_EQ(json["arms"][1]["at_or_below_base"], 0);
  EXPECT_EQ(json["bars"][0]["counts"][0]["name"], "low");
  EXPECT_EQ(json["probes"][0]["value"], 0.25);
  EXPECT_EQ(json["experiment"]["arms"][0]["keys"]["grid"], "none");
  EXPECT_EQ(json["experiment"]["bars"][0]["kl_at_most"], "base");
}

TEST(Results, SayWhatWasReusedAndWhereDevicesWereMixed) {
  Report report = SampleReport();
  report.spans[0].reused = true;
  report.mixed_spans = {{{8, {}, 20}, {"cpu fp32", "cuda bf16"}}};
  const auto note = HasSubstr("context 8, end 20 ran on cpu fp32 and cuda bf16");
  EXPECT_THAT(Data(report, Format::kTable), testing::AllOf(note, HasSubstr("Reused: 1 of 1")));
  EXPECT_THAT(RenderResults(report, {}, Format::kTsv, ResultsTable::kDefault).caveats,
              ElementsAre(note));
  const auto json = nlohmann::json::parse(Data(report, Format::kJson));
  EXPECT_EQ(json["spans"][0]["reused"], 1);
  EXPECT_EQ(json["mixed_spans"].dump(),
            R"([{"context":8,"devices":["cpu fp32","cuda bf16"],"recall":null,"span_end":20}])");
}

TEST(Status, ShowsEveryAttemptAndWhyAJobWaitsAsInertText) {
  const Attempt lost{
      1, "a\x1b[2J", "cpu", AttemptState::kLost, 0, 1500, Failure{.message = "x\ny"}};
  const Attempt failed{2, "b", "cpu", AttemptState::kFailed, 2000, 4000, Failure{.message = "z"}};
  const ExperimentStatus status{.workers_online = 1,
                                .jobs = {{.id = 5,
                                          .state = JobState::kQueued,
                                          .attempts = {lost, failed},
                                          .waiting_for = "a rig"}},
                                .waiting_for = "a\arig"};
  EXPECT_EQ(RenderStatus(status, /*attempts=*/false, Format::kCsv),
            "id,job,state,attempts,worker,progress,error,waiting_for,reused,detail\n"
            "5,prepare,queued,2,b,,z,a rig,0,\n");
  EXPECT_EQ(RenderStatus(status, /*attempts=*/true, Format::kCsv),
            "id,job,attempt,state,worker,device,started,seconds,error,detail\n"
            "5,prepare,1,lost,a\\x1b[2J,cpu,1970-01-01T00:00:00Z,1.5,x\\x0ay,\n"
            "5,prepare,2,failed,b,cpu,1970-01-01T00:00:02Z,2,z,\n");
  EXPECT_THAT(RenderStatus(status, /*attempts=*/false, Format::kTable),
              testing::AllOf(HasSubstr("waiting for a\\x07rig"), HasSubstr("a\\x1b[2J"),
                             HasSubstr("x\\x0ay")));
}

TEST(Status, ShowsEachTracebackOnceEvenIfNoAttemptWasMade) {
  const JobStatus job{.state = JobState::kFailed,
                      .failure = Failure{.message = "boom", .detail = "in f\n\x1b[2J"}};
  const ExperimentStatus status{.jobs = {job, job}};
  EXPECT_THAT(RenderStatus(status, /*attempts=*/false, Format::kTable),
              testing::EndsWith("0\n\nIn prepare and 1 more:\n\n    in f\n    \\x1b[2J\n"));
  const auto json = nlohmann::json::parse(RenderStatus(status, /*attempts=*/false, Format::kJson));
  EXPECT_EQ(json[1]["attempts"], 0);
  EXPECT_EQ(json[1]["detail"], "in f\n\x1b[2J");
}

TEST(Results, MarkLookingAheadAndBarsSetAfterTheFact) {
  Report report = SampleReport();
  report.experiment.extends = 3;
  report.experiment.bars[0].after_the_fact = true;
  report.contexts[0].arms[1].looks_ahead = true;
  report.contexts[0].bars[0] = {"bar", Verdict::kPass, 2, 2, {{"low", 2, 0}}};
  for (const char* part :
       {"Extends: experiment 3", "\nlow ^ ", "Looks ahead (^): low.", "\nbar (added later)",
        "met by looking ahead: low", "deciding bar was added after the first run"}) {
    EXPECT_THAT(Data(report, Format::kTable), HasSubstr(part));
  }
  EXPECT_THAT(Data(report, Format::kCsv, ResultsTable::kBars), testing::EndsWith(",1,1,\n"));
  EXPECT_EQ(nlohmann::json::parse(Data(report, Format::kJson))["verdicts"][0]["as_registered"],
            false);
}

TEST(Results, JsonAndShowDescribeScriptsTablesAndLayerRules) {
  Report report = SampleReport();
  Experiment& experiment = report.experiment;
  experiment.scripts = {{"abc", "idea.py", "import numpy\n\x1b"}};
  experiment.table_sets = {{"def", "out/v2"}};
  const Codec codec{.grid = "script", .script = "abc", .options = R"({"n":2})", .tables = "def"};
  experiment.arms[1].layers = {{.at = {3, 7}, .values = Quantizer{codec}}};
  const auto json = nlohmann::json::parse(Data(report, Format::kJson));
  const auto& values = json["experiment"]["arms"][1]["layers"][0]["values"];
  EXPECT_EQ(values["script"]["name"], "idea.py");
  EXPECT_EQ(values["options"]["n"], 2);
  EXPECT_EQ(values["tables"]["name"], "out/v2");
  EXPECT_THAT(
      RenderFrozen({report.summary, experiment}),
      testing::AllOf(
          HasSubstr(R"(layer 3, 7: values: script idea.py with options {"n":2}, tables out/v2)"),
          testing::EndsWith("\n# import numpy\n# \\x1b\n")));
}

TEST(Results, ShowDescribesALayerRuleThatEvictsNothing) {
  Report report = SampleReport();
  report.experiment.arms[1].layers = {{.at = {3}, .keeps_all = true}};
  EXPECT_THAT(RenderFrozen({report.summary, report.experiment}),
              HasSubstr("in layer 3: evicts nothing\n"));
}

TEST(Tables, KeepNamesAsText) {
  const TextTable table{{"name", "n"},
                        {{"=1+1", -1.5}, {" @a,\"b\"", Cell()}, {"<b>|_x_\t\x1b", int64_t{2}}}};
  EXPECT_EQ(Render(table, Format::kCsv),
            "name,n\n'=1+1,-1.5\n\"' @a,\"\"b\"\"\",\n<b>|_x_\\x09\\x1b,2\n");
  EXPECT_THAT(Render(table, Format::kMarkdown), HasSubstr(R"(| \<b\>\|\_x\_\\x09\\x1b |)"));
  EXPECT_THAT(Render(table, Format::kTable), HasSubstr("<b>|_x_\\x09\\x1b"));
  EXPECT_EQ(nlohmann::json::parse(Render(table, Format::kJson))[0]["name"], "=1+1");
  EXPECT_EQ(EscapeMarkdown("zero_point"), "zero_point");
}

TEST(Tables, AlignWideCharacters) {
  EXPECT_EQ(Render({{"name", "n"}, {{"量子化", int64_t{1}}, {"é", int64_t{22}}}}, Format::kTable),
            "name       n\n------  ----\n量子化     1\né         22\n");
}

TEST(LiveLines, ShowTheTimeLeftAndTheRunningFigures) {
  const ExperimentStatus status{
      .summary = {.name = "e22n",
                  .state = ExperimentState::kRunning,
                  .jobs = {.running = 1, .done = 1}},
      .fraction = 0.5,
      .seconds_left = 125,
      .workers_online = 1,
      .jobs = {{.key = {1, JobKind::kArm, {8, {}, 10}, "v2"},
                .state = JobState::kRunning,
                .progress = Progress{"arm", 0.25, 64, 0.0251, 0.9, 3LL << 30, 1 << 20}}}};
  EXPECT_THAT(
      LiveLines(status),
      ElementsAre("[##########          ]  50%  2m 05s left  e22n: running, 1 of 2 jobs done",
                  "[#####               ]  25%  arm v2 (context 8, end 10)",
                  "  arm 25%, KL 0.0251, top-1 90.0%, device 3.00 GiB, host 1.0 MiB"));
}

}  // namespace
}  // namespace kvlab
