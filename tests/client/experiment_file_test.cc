#include <gmock/gmock.h>

#include "client/data/freeze.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/reader/built_in.h"
#include "common/reader/parser.h"
#include "common/reader/text.h"
#include "tests/common/refusal.h"

namespace kvlab {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// Nine lines. What a test adds starts on line 10.
constexpr const char* kHead = R"(name = "study"
model = { source = "owner/model" }
text = { source = "wikitext-2:test" }
spans = { context = 100, scored = 10, ends = [110, 220] }
[quantizer.q]
grid = "signed"
bits = 2
[[arm]]
name = "a"
)";
constexpr const char* kCalibration = "\n[calibration]\nsource = \"c.txt\"\ntokens = 64\n";

Experiment Parse(const std::string& text) {
  Experiment experiment = ParseExperiment(text, "x.toml", "/no/such/folder").experiment;
  experiment.file_text.clear();
  return experiment;
}

std::string FaultOf(const std::string& text) {
  return Refusal([&] { Parse(text); });
}

Quantizer Values(const std::string& table, const std::string& more = "") {
  return Parse(kHead + ("values = " + table) + kCalibration + more).arms[0].values;
}

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(BuiltIns, AllParseAndBearTheirFilesName) {
  for (const BuiltIn& built_in : BuiltIns()) {
    const std::string name(built_in.name);
    const Experiment experiment = OpenExperiment(name).experiment;
    EXPECT_EQ(experiment.name, name);
    EXPECT_EQ(experiment.file_text, ReadFile(KVLAB_SOURCE_DIR "/experiments/" + name + ".toml"));
  }
}

TEST(BuiltIns, HoldE22nUnderEitherCase) {
  const Experiment e22n = OpenExperiment("E22N").experiment;
  EXPECT_EQ(e22n.model, (ModelSpec{"Qwen/Qwen3.5-4B", "", Weights::kNf4}));
  EXPECT_EQ(e22n.spans, (Spans{{65536}, 4096, {72000, 108000, 144000, 180000, 216000, 252000}}));
  ASSERT_EQ(e22n.arms.size(), 10);
  EXPECT_EQ(e22n.arms[1].values, Quantizer{});
  EXPECT_EQ(e22n.arms[5].values.codec,
            (Codec{.grid = "zero_point", .bits = 2, .group = 32, .basis = Basis::kHadamard}));
  EXPECT_EQ(e22n.bars[0].spans, 5);
  EXPECT_EQ(e22n.bars[0].bits_at_most, 3.3);
  EXPECT_THAT(Refusal([] { OpenExperiment("e22nn"); }), HasSubstr("did you mean \"e22n\"?"));
}

TEST(ExperimentFile, ResolvesDefaults) {
  EXPECT_EQ(Values(R"({ like = "q", boost = 0.25 })").codec.boost_bits, 3);
  EXPECT_EQ(Values(R"({ like = "q", axis = "channel", group = 16 })").keep.block, 16);
  EXPECT_EQ(Values(R"({ like = "q", keep = { attended = 0.1 } })").keep.block, 128);
  EXPECT_EQ(Values(R"({ like = "q", keep = { attended = 0.1, ranking = "scored" } })").keep.block,
            1);
  EXPECT_EQ(Values(R"({ like = "q", gain = "search" })").codec.gain_rule, GainRule::kSearch);
  EXPECT_EQ(Values(R"({ like = "q", gain = 2 })").codec.gain, 2);
  EXPECT_EQ(
      Values(
          R"({ like = "q", keep = { as = { like = "q", bits = 4 }, demote = "stored", recent = 8, sinks = 2 } })")
          .keep,
      (Keep{.high = {.grid = "signed", .bits = 4},
            .demote = Demote::kStored,
            .recent = 8,
            .sinks = 2}));
}

TEST(ExperimentFile, LikeReplacesAKeyWholeAndShedsWhatBecomesIdle) {
  const std::string parent =
      "[quantizer.p]\ngrid = 'dictionary'\nbits = 3\ndictionary_bits = 5\nkeep = { recent = 8 }";
  EXPECT_EQ(Values(R"({ like = "p", grid = "signed", keep = { sinks = 1 } })", parent),
            (Quantizer{{.grid = "signed", .bits = 3}, {.sinks = 1}}));
  EXPECT_EQ(Values(R"({ like = "p", grid = "none" })", parent), Quantizer{});
  EXPECT_EQ(
      Values(R"({ like = "p", grid = "signed", bits = 5 })", "[quantizer.p]\ngroup = 8").codec,
      (Codec{.grid = "signed", .bits = 5, .group = 8}));
}

TEST(ExperimentFile, FormatsBringTheirBitsAndGroup) {
  const std::string parent = "[quantizer.p]\ngrid = 'signed'\nbits = 3\ngroup = 8";
  const Codec nvfp4{.grid = "nvfp4", .bits = 4, .group = 16};
  EXPECT_EQ(Values("{ grid = 'NVFP4' }").codec, nvfp4);
  EXPECT_EQ(Values("{ grid = 'nvfp4', bits = 4, group = 16 }").codec, nvfp4);
  EXPECT_EQ(Values("{ like = 'p', grid = 'nvfp4' }", parent).codec, nvfp4);
  EXPECT_EQ(Values("{ grid = 'nvfp4', axis = 'channel' }").keep.block, 16);
  EXPECT_EQ(Values("{ like = 'q', grid = 'lloyd_max' }").codec.group, 65536);
  EXPECT_EQ(Values("{ like = 'p', grid = 'lloyd_max' }", parent).codec.group, 8);
  EXPECT_EQ(Values("{ like = 'q', grid = 'lloyd_max', axis = 'channel' }").codec.group, 32);
}

TEST(ExperimentFile, ReadsAndShedsTheRotationsSettings) {
  const std::string parent =
      "[quantizer.p]\nlike = 'q'\nbasis = 'hadamard'\nhadamard_width = 8\nsign_seed = 0";
  EXPECT_EQ(Values("'p'", parent).codec.hadamard_width, 8);
  EXPECT_EQ(Values("'p'", parent).codec.signs, 0);
  EXPECT_EQ(Values("{ like = 'p', basis = 'none' }", parent), Values("'q'"));
  EXPECT_EQ(Values("{ like = 'p', hadamard_width = 'full', sign_seed = 'None' }", parent),
            Values("{ like = 'q', basis = 'hadamard' }"));
}

TEST(ExperimentFile, TakesOnlyKeysBeforeRopeAndBothCopiesAlike) {
  const auto file = [](const std::string& line) {
    return kHead + line + "\n[quantizer.p]\nlike = 'q'\nrope = 'before'";
  };
  const auto keys = [&](const std::string& table) {
    return Parse(file("keys = " + table)).arms[0].keys;
  };
  EXPECT_TRUE(keys("'p'").before_rope);
  EXPECT_FALSE(keys("{ like = 'p', rope = 'after' }").before_rope);
  EXPECT_EQ(keys("{ like = 'p', grid = 'none' }"), Quantizer{});
  EXPECT_EQ(keys("{ like = 'p', keep = { as = { like = 'p', bits = 4 } } }").keep.high.bits, 4);
  EXPECT_THAT(FaultOf(file("values = 'p'")), HasSubstr("rope \"before\" is for keys only"));
  for (const char* line : {"keys = { like = 'q', keep = { as = { like = 'p' } } }",
                           "keys = { like = 'p', keep = { as = { like = 'q', rope = 'after' } } }",
                           "keys = { grid = 'none', rope = 'before' }"}) {
    EXPECT_THAT(FaultOf(file(line)), testing::ContainsRegex("rope.* has no meaning")) << line;
  }
}

TEST(ExperimentFile, ReadsContextsProbesAndBars) {
  const Experiment experiment = Parse(Replaced(kHead, "100", "[80, 100]") + kCalibration + R"(
[[probe]]
name = "near"
kind = "co_attention"
groups = "kmeans"
count = 8
[[probe]]
name = "projection"
kind = "projection_error"
values = "q"
[[bar]]
name = "premise"
probe = "near"
figure = "Margin"
at_least = 0.1
spans = "MOST")");
  EXPECT_THAT(experiment.spans.contexts, ElementsAre(80, 100));
  EXPECT_EQ(experiment.calibration->tokens, 64);
  EXPECT_EQ(experiment.probes[0],
            (Probe{.name = "near", .groups = KeyGrouping::kKmeans, .count = 8}));
  EXPECT_EQ(experiment.probes[1].values.bits, 2);
  EXPECT_EQ(experiment.bars[0], (Bar{.name = "premise",
                                     .test = BarTest::kProbeAtLeast,
                                     .probe = "near",
                                     .figure = "margin",
                                     .at_least = 0.1}));
}

TEST(ExperimentFile, IgnoresTheCaseOfKeywordsAndKeepsThatOfNames) {
  const std::string lower = kHead + std::string(R"(keys = "none"
[[arm]]
name = "B"
values = "Q"
[[arm]]
name = "c"
[quantizer.Q]
grid = "zero_point"
bits = 3
)");
  std::string upper = Replaced(lower, "[[arm]]\nname = \"B\"", "[[ARM]]\nName = \"B\"");
  upper = Replaced(Replaced(upper, "quantizer.Q", "Quantizer.Q"), "zero_point", "Zero_Point");
  upper = Replaced(Replaced(upper, "wikitext-2:test", "WikiText-2:TEST"), "none", "None");
  EXPECT_EQ(Parse(upper), Parse(lower));
  EXPECT_EQ(Parse(upper).arms[1].values.codec.bits, 3);
}

TEST(ExperimentFile, GivesTheLineTheValueAndTheAlternatives) {
  EXPECT_EQ(
      FaultOf(Replaced(kHead, "bits = 2", "bits = 9")),
      "x.toml:7: quantizer \"q\": bits is 9; allowed: 1 to 8, or from 0.25 on grid \"trellis\"");
  EXPECT_THAT(FaultOf(Replaced(kHead, "bits", "bist")),
              StartsWith("x.toml:7: unknown key \"bist\"; did you mean \"bits\"? allowed: like,"));
  EXPECT_THAT(FaultOf(Replaced(kHead, "signed", "singed")),
              StartsWith("x.toml:6: grid is \"singed\"; did you mean \"signed\"? allowed: none,"));
  EXPECT_THAT(FaultOf(Replaced(kHead, "bits = 2", "bits = 2\nledger = 'sign'") + "keys = 'q'"),
              StartsWith("x.toml:8: arm \"a\", keys: ledger is for values only"));
  EXPECT_THAT(FaultOf(Replaced(kHead, "110,", "109,")),
              StartsWith("x.toml:4: spans: ends has 109"));
  EXPECT_THAT(FaultOf(Replaced(kHead, ":test", ":dev")), StartsWith("x.toml:3: source is"));
  EXPECT_THAT(FaultOf(Replaced(kHead, "study", "12")), HasSubstr("taken for an experiment's id"));
  EXPECT_THAT(FaultOf(""), HasSubstr("the file needs the key \"name\""));
}

TEST(ExperimentFile, RefusesQuantizersThatHaveNoMeaning) {
  const std::pair<const char*, const char*> cases[] = {
      {"bits = 2.5", "bits is 2.5; only grid \"trellis\" takes a fraction"},
      {"bits = '2'", "bits is \"2\""},
      {"bits = 4294967298", "bits is 4294967298"},
      {"group = 0", "group is 0"},
      {"outliers = 32", "outliers is 32; allowed: 0 to 31"},
      {"boost = nan", "boost is nan"},
      {"boost = 0.5, bits = 8", "boost_bits is 9"},
      {"boost_bits = 4", "boost_bits needs a boost"},
      {"boost = 0.5, axis = 'channel'", "boost has no meaning"},
      {"ledger = 'random', axis = 'channel'", "ledger has no meaning"},
      {"ledger = 'sign', ledger_groups = 48", "power of two"},
      {"ledger_groups = 8", "needs a ledger"},
      {"ledger = 'kmeans'", "no [calibration]"},
      {"gain = 'variance'", "no [calibration]"},
      {"gain = 'serch'", "did you mean \"search\"?"},
      {"grid = 'dictionary'", "needs the key \"dictionary_bits\""},
      {"grid = 'dictionary', dictionary_bits = 5", "no [calibration]"},
      {"grid = 'dictionary', dictionary_bits = 5, outliers = 1", "outliers does not combine"},
      {"grid = 'q4_0', bits = 3", "bits is 3; grid \"q4_0\" fixes it at 4"},
      {"grid = 'nvfp4', group = 32", "group is 32; grid \"nvfp4\" fixes it at 16"},
      {"grid = 'fp8', boost = 0.5", "boost does not combine"},
      {"grid = 'lloyd_max', boost = 0.5", "boost does not combine"},
      {"grid = 'kmeans', boost = 0.5", "boost does not combine"},
      {"grid = 'kmeans'", "no [calibration]"},
      {"hadamard_width = 8", "needs basis \"hadamard\""},
      {"sign_seed = 0", "needs basis \"hadamard\""},
      {"basis = 'hadamard', hadamard_width = 0", "a power of two from 2"},
      {"basis = 'hadamard', hadamard_width = 1", "a power of two from 2"},
      {"basis = 'hadamard', hadamard_width = 48", "a power of two from 2"},
      {"basis = 'hadamard', sign_seed = -1", "sign_seed is -1"},
      {"basis = 'hadamard', sign_seed = 'off'", "a seed from 0, or \"none\""},
      {"basis = 'hadamard', hadamard_width = 'half'", "from 2, or \"full\""},
      {"rope = 'befor'", "did you mean \"before\"?"},
      {"dictionary_bits = 5", "needs grid \"dictionary\""},
      {"grid = 'none', basis = 'hadamard'", "basis has no meaning on grid \"none\""},
      {"grid = 'none', keep = { recent = 1 }", "keep has no meaning on grid \"none\""},
      {"keep = { recent = -1 }", "recent is -1"},
      {"keep = { attended = 6 }", "allowed: 0 to 1"},
      {"keep = { ranking = 'scored' }", "ranking needs"},
      {"keep = { as = { like = 'q', keep = { attended = 0.1 } } }", "with a keep rule"},
      {"keep = { as = { like = 'q', axis = 'channel' } }", "cannot be used for kept tokens"},
      {"axis = 'channel', keep = { block = 8 }", "it is a multiple of the group, 32"},
  };
  for (const auto& [keys, complaint] : cases) {
    const std::string fault = FaultOf(fmt::format("{}values = {{ like = 'q', {} }}", kHead, keys));
    EXPECT_THAT(fault, StartsWith("x.toml:10: ")) << keys;
    EXPECT_THAT(fault, HasSubstr(complaint));
  }
  for (const char* keys : {"basis = 'output'", "gain = 'search'", "keep = { attended = 0.1 }"}) {
    EXPECT_THAT(FaultOf(fmt::format("{}keys = {{ like = 'q', {} }}{}", kHead, keys, kCalibration)),
                HasSubstr("is for values only"));
  }
}

TEST(ExperimentFile, RefusesBrokenTablesAndReferences) {
  const std::string bar = "[[arm]]\nname = 'base'\n[[bar]]\nname = 'bar'\n";
  const std::pair<std::string, const char*> cases[] = {
      {"keys = 'qq'", "10: keys is \"qq\", which is no quantizer; did you mean \"q\"?"},
      {"keys = q", "10: not valid TOML"},
      {"NAME = 'b'", "10: key \"name\" is given twice"},
      {"reported_kl = [0.1]", "10: arm \"a\": reported_kl has 1 figures for 2 spans"},
      {"[[arm]]\nname = 'a'", "11: arm \"a\": name is used twice"},
      {"[[arm]]\nname = \"\\u001b\"", "11: arm \"\\x1b\": name"},
      {"[quantizer.x]\nlike = 'y'\n[quantizer.y]\nlike = 'x'",
       "13: like is \"x\", which leads back"},
      {"[quantizer.x]\ngrid = 'signed'", "10: \"x\" needs the key \"bits\""},
      {"[quantizer.None]\nlike = 'q'", "10: quantizer \"None\": name is taken"},
      {"[[gap]]\nname = 'g'\nfrom = 'a'\nto = 'a'", "13: gap \"g\": to is the same arm"},
      {"[[probe]]\nname = 'p'\nkind = 'co_attention'\ngroups = 'kmeans'",
       "13: probe \"p\": groups"},
      {bar + "spans = 1\narms = ['a']", "12: bar \"bar\" has no test"},
      {bar + "spans = 3\narms = ['a']\nkl_at_most = 'base'",
       "14: bar \"bar\": spans is 3; allowed: 1 to 2"},
      {bar + "spans = 1\narms = ['a']\nkl_at_most = 'bsae'",
       "16: bar \"bar\": kl_at_most is \"bsae\"; did you"},
      {bar + "spans = 1\nkl_at_most = 'base'", "12: bar \"bar\": arms must name an arm"},
      {bar + "spans = 1\nkl_at_most = 'base'\ncloses = 0.5", "16: closes has no meaning"},
  };
  for (const auto& [lines, complaint] : cases) {
    EXPECT_THAT(FaultOf(kHead + lines), StartsWith(std::string("x.toml:") + complaint));
  }
}

TEST(Text, LosesItsByteOrderMarkAndCarriageReturns) {
  EXPECT_EQ(NormalizeText("\xEF\xBB\xBF"
                          "a\r\n\r\né\rb\n",
                          "t"),
            "a\n\né\nb\n");
}

TEST(Text, IsRefusedWithTheOffsetUnlessUtf8) {
  const auto fault = [](std::string_view bytes) {
    return Refusal([&] { NormalizeText(bytes, "t"); });
  };
  EXPECT_THAT(fault("a\r\ncaf\xE9 x"), StartsWith("t:2: not UTF-8 text: byte 0xe9 at offset 6"));
  EXPECT_THAT(fault("ab\xE2\x82"), HasSubstr("offset 2"));
  EXPECT_THAT(fault("\xED\xA0\x80"), HasSubstr("offset 0"));
  EXPECT_THAT(fault({"a\0b\0", 4}), HasSubstr("UTF-16"));
  EXPECT_THAT(Refusal([] { ReadText("/dev/zero", 1); }), HasSubstr("limit of 1 MiB"));
  EXPECT_THAT(Refusal([] { ReadText(KVLAB_SOURCE_DIR, 1); }), HasSubstr("cannot read"));
}

TEST(Freeze, FindsSourcesBesideTheFile) {
  Draft draft = OpenExperiment(KVLAB_SOURCE_DIR "/tests/data/golden/grids.toml");
  const PrepareJob job = Freeze(draft, /*local=*/true, {});
  EXPECT_EQ(job.text, ReadFile(job.experiment.model.source + "/text.txt"));
  EXPECT_EQ(job.experiment.text.sha256, Sha256(job.text));

  draft.experiment.model.source += "-gone";
  EXPECT_THAT(Refusal([&] { Freeze(draft, true, {}); }),
              HasSubstr("grids.toml:5: there is no folder"));
  EXPECT_NO_THROW(Freeze(draft, /*local=*/false, {}));
}

}  // namespace
}  // namespace kvlab
