// Scripts, given tables, sweeps, layer rules and extensions in experiment files.
#include <gmock/gmock.h>

#include <fstream>

#include "client/output/experiment_toml.h"
#include "common/base/hash.h"
#include "common/base/npy.h"
#include "common/base/spelling.h"
#include "common/experiment/arm_bits.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/reader/overrides.h"
#include "tests/common/refusal.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

// Seven lines, and an arm whose keys start on line 8.
constexpr const char* kSweepHead = R"(name = "study"
model = { source = "owner/model" }
text = { source = "wikitext-2:test" }
spans = { context = 100, scored = 10, ends = [110, 220] }
quantizer.q = { grid = "signed", bits = 2 }
[[arm]]
name = "v"
)";

class Files : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "kvlab-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
    Write("a.py", "\xEF\xBB\xBFone\r\n");
    Write("b.py", "two\n");
  }
  void TearDown() override { fs::remove_all(folder_); }

  void Write(const std::string& name, const std::string& bytes) {
    fs::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
  }
  Draft Open(const std::string& rest) {
    return ParseExperiment(kSweepHead + rest, "x.toml", folder_);
  }
  Experiment Parse(const std::string& rest) { return Open(rest).experiment; }
  Words Names(const std::string& rest) { return NamesOf(Parse(rest).arms); }
  std::string Fault(const std::string& rest) {
    return Refusal([&] { Parse(rest); });
  }
  Experiment Extend(const Experiment& base, const std::string& text) {
    return ParseExtension(base, 7, text, "more.toml", folder_).experiment;
  }
  std::string ExtensionFault(const Experiment& base, const std::string& text) {
    return Refusal([&] { Extend(base, text); });
  }

  fs::path folder_;
};

TEST_F(Files, FreezeScriptsWithTheirOptions) {
  const Experiment experiment = Parse(
      R"(values = { like = "q", script = "a.py", options = { z = 1.0, B = "\"\n", l = [[1, 1]], t.x = true } })");
  EXPECT_THAT(experiment.scripts, ElementsAre(Script{Sha256("one\n"), "a.py", "one\n"}));
  EXPECT_EQ(experiment.arms[0].values.codec,
            (Codec{.grid = "script",
                   .script = Sha256("one\n"),
                   .options = R"({"B":"\"\u000a","l":[1,1],"t":{"x":true},"z":1.0})"}));
  const Experiment back = Parse(
      "values = { like = { script = 'a.py', options.k = 1, timeout = 5 }, grid = 'signed', bits = "
      "3 }");
  EXPECT_EQ(back.arms[0].values.codec, (Codec{.grid = "signed", .bits = 3}));
  EXPECT_THAT(back.scripts, ElementsAre());
  const Draft two = Open("keys.script = ['a.py', 'b.py']");
  EXPECT_THAT(NamesOf(ApplyOverrides(two, {.arms = "v-script-b.py"}, ".").experiment.scripts),
              ElementsAre("b.py"));
}

TEST_F(Files, KeepAnyOptionsWhenWrittenAsToml) {
  const Draft draft = Open(R"(values.script = "a.py"
[arm.values.options]
"don't" = 0.1
"a\tb" = "\u007F\" = "
"\n" = [[1, [2.5e-30, "x"], { "\u007F" = [] }]]
"" = { group = 65536, script = "", grid = false }
long = [[1000000001, 1000000002, 1000000003, 1000000004, 1000000005, 1000000006, 1000000007,
         1000000008, 1000000009, 1000000010, 1000000011]])");
  const std::string file = ExperimentToml(draft);
  EXPECT_THAT(file, HasSubstr(R"("don't" = 0.1,)"));
  EXPECT_THAT(file, HasSubstr("1000000010, 1000000011 ] ]"));
  EXPECT_TRUE(ParseExperiment(file, "written", "/").experiment.arms == draft.experiment.arms)
      << file;
}

TEST_F(Files, FreezeTablesWhichNeedNoCalibration) {
  const std::string npy = EncodeNpy({1}, std::vector<float>{2});
  Write("t/v/layer3/values/low/gain.npy", npy);
  Write("t/v/layer3/values/low/._gain.npy", "junk");
  Write("t/v/.DS_Store", "junk");
  const std::string arm = "values = { like = 'q', gain = 'variance', tables = 't/v' }";
  const Experiment experiment = Parse(arm);
  EXPECT_THAT(experiment.table_sets.at(0).tables,
              ElementsAre(Table{.name = "values/low/gain", .layer = 3, .npy = npy}));
  EXPECT_FALSE(NeedsCalibration(experiment.arms[0].values.codec));
  EXPECT_THAT(Fault("values = { like = 'q', tables = 't/v' }"), HasSubstr("nothing to fit"));
  EXPECT_THAT(Fault("values = { script = 'a.py', tables = 't' }"), HasSubstr("names FOLDER/ARM"));

  Experiment changed = experiment;
  changed.table_sets[0].tables[0].npy += 'x';
  EXPECT_THAT(Refusal([&] { CheckExperiment(changed); }), HasSubstr("is not that of its tables"));
  changed.table_sets[0].tables[0].name = "values/low/../x";
  EXPECT_THAT(Refusal([&] { CheckExperiment(changed); }), HasSubstr("is not of the form"));
  fs::resize_file(folder_ / "t/v/layer3/values/low/gain.npy", 97 << 20);
  EXPECT_THAT(Fault(arm), HasSubstr("limit of 96 MiB"));
}

TEST_F(Files, AreCheckedAgainWhenTheyComeAsMessages) {
  const Experiment good = Parse("values.script = 'a.py'");
  const auto fault = [&](void (*change)(Experiment&)) {
    Experiment experiment = good;
    change(experiment);
    return Refusal([&] { CheckExperiment(experiment); });
  };
  EXPECT_THAT(fault([](Experiment& e) { e.scripts[0].source = "x"; }), HasSubstr("sha256"));
  EXPECT_THAT(fault([](Experiment& e) { e.scripts.clear(); }), HasSubstr("not among"));
  EXPECT_THAT(fault([](Experiment& e) { e.arms[0].values.codec.options = "{"; }),
              HasSubstr("not a JSON object"));
  EXPECT_THAT(fault([](Experiment& e) { e.task = DumpRequest{}; }), HasSubstr("one end"));
}

TEST_F(Files, NameTheLineOfWhatHasNoMeaning) {
  const std::pair<const char*, const char*> cases[] = {
      {"keys = { script = 'a.py', bits = 2 }", "bits has no meaning beside a script"},
      {"keys = { like = 'q', options.k = 1 }", "options has no meaning without a script"},
      {"keys.script = 'c.py'", "cannot read"},
      {"keys = { script = 'a.py', timeout = 0 }", "seconds above 0"},
      {"keys = { script = 'a.py', options.k = inf }", "a finite number"},
      {"keys = { script = 'a.py', keep.match_bits = 'w' }\n[[arm]]\nname = 'w'", "use a script"},
      {"keys = []", "a list of 0 values"},
      {"keys = { like = 'q', bits = [2, 2] }", "bits has 2 twice"},
      {"keys = { like = 'q', bits = [2, 9] }", "arm \"v-bits9\", keys: bits is 9"},
      {"keys = { like = 'q', bits = [2, 'x'] }", "(in arm \"v\" with bits = \"x\")"},
      {"layers = [{ at = 1 }]", "keys or values or evict must be given"},
      {"layers = [{ at = [], keys = 'q' }]", "at must be one layer or more"},
      {"layers = [{ at = 1, keys = 'q' }, { at = [2, 1], keys = 'q' }]", "layer 1 a second time"},
      {"layers = [{ at = 'each', keys = 'q' }, { at = 1, keys = 'q' }]", "another rule sets keys"},
      {"layers = [{ at = 1, keys = { like = 'q', ledger = 'sign' } }]", "is for values only"},
  };
  for (const auto& [rest, complaint] : cases) {
    EXPECT_THAT(Fault(rest),
                testing::AllOf(testing::StartsWith("x.toml:8: "), HasSubstr(complaint)));
  }
  EXPECT_THAT(Fault("keys = { script = 'a.py', options = { a = [1,2,3,4,5,6], b = [1,2,3,4,5,6], "
                    "c = [1,2,3,4,5,6], d = [1,2,3,4,5,6] } }"),
              HasSubstr("past 1000 arms"));
}

TEST_F(Files, SweepEveryCombinationUnderAReadableName) {
  const Experiment grid = Parse("values = { like = 'q', bits = [2, 3], group = [32, 64] }");
  EXPECT_THAT(NamesOf(grid.arms), ElementsAre("v-bits2-group32", "v-bits2-group64",
                                              "v-bits3-group32", "v-bits3-group64"));
  EXPECT_EQ(grid.arms[2].values.codec, (Codec{.grid = "signed", .bits = 3, .group = 32}));
  EXPECT_EQ(
      Names("keys = { like = 'q', bits = [2, 3] }\nvalues = { like = 'q', bits = [4, 5] }")[1],
      "v-keys.bits2-values.bits5");
  EXPECT_THAT(Names("keys = { like = 'q', keep = [{}, { recent = [8, 16] }] }"),
              ElementsAre("v-keep1", "v-keep2-recent8", "v-keep2-recent16"));
  EXPECT_THAT(Names("keys = { script = 'a.py', options.s = ['a,b', '$c'] }"),
              ElementsAre("v-s-a_b", "v-s-_c"));

  const std::string named = "\n[quantizer.p]\nlike = 'q'\nbits = [3, 4]";
  const Experiment together = Parse("keys = 'p'\nvalues = 'p'" + named);
  EXPECT_THAT(NamesOf(together.arms), ElementsAre("v-bits3", "v-bits4"));
  EXPECT_EQ(together.arms[1].keys, together.arms[1].values);
  EXPECT_THAT(Names("keys = { like = 'p', bits = 5 }" + named), ElementsAre("v"));
  EXPECT_THAT(Names("keys = ['none', 'p']" + named),
              ElementsAre("v-keys-none", "v-keys-p-bits3", "v-keys-p-bits4"));
}

TEST_F(Files, LetASweepsNameStandForItsMembers) {
  const Draft draft = Open(R"(values = { like = "q", bits = [2, 3, 4] }
[[arm]]
name = "w"
[[bar]]
name = "b"
arms = "v"
kl_at_most = "v-bits4"
spans = 1)");
  EXPECT_THAT(draft.experiment.bars[0].arms, ElementsAre("v-bits2", "v-bits3"));
  EXPECT_THAT(NamesOf(ApplyOverrides(draft, {.arms = "v"}, ".").experiment.arms),
              ElementsAre("v-bits2", "v-bits3", "v-bits4"));
}

constexpr const char* kLayered = R"(layers = [{ at = "each", keys = "q" }]
[[arm]]
name = "w"
layers = [{ at = [-1, 3], values = "q" }]
[[bar]]
name = "b"
arms = "v"
kl_at_most = "w"
spans = 1
)";

TEST_F(Files, ResolveLayersOnAModel) {
  const std::vector<int> layers{3, 7, 11};
  const Experiment written = Parse(kLayered);
  const Experiment resolved = ResolveLayers(written, UniformCaches(layers, 1, 64));
  EXPECT_THAT(NamesOf(resolved.arms), ElementsAre("v-layer3", "v-layer7", "v-layer11", "w"));
  EXPECT_THAT(resolved.bars[0].arms, ElementsAre("v-layer3", "v-layer7", "v-layer11"));
  EXPECT_THAT(resolved.arms[1].layers[0].at, ElementsAre(7));
  EXPECT_THAT(resolved.arms[3].layers[0].at, ElementsAre(3, 11));
  EXPECT_EQ(ResolveLayers(resolved, UniformCaches(layers, 1, 64)), resolved);
  EXPECT_DOUBLE_EQ(
      *ExpectedArmBits(resolved.arms[3], Side::kValues, UniformCaches(layers, 1, 64), {100, 110}),
      7);
  EXPECT_THAT(Refusal([&] {
                ResolveLayers(written, UniformCaches({1, 2}, 1, 64));
              }),
              HasSubstr("no layer 3 with a cache; those that have one: 1, 2"));
  EXPECT_THAT(Refusal([&] {
                ResolveLayers(written, UniformCaches({1, 3}, 1, 64));
              }),
              HasSubstr("layer 3 a second time"));
  EXPECT_THAT(Fault(kLayered + std::string("[[gap]]\nname = 'g'\nfrom = 'v'\nto = 'w'")),
              HasSubstr("stands for one arm for each layer"));
  EXPECT_THAT(ResolveLayers({.task = DumpRequest{}}, UniformCaches(layers, 1, 64)).dump()->layers,
              layers);
}

TEST_F(Files, ExtendWithFrozenScriptsInAChain) {
  const Experiment base = Parse("values = 's'\n[quantizer.s]\nscript = 'a.py'\n");
  Write("a.py", "changed\n");
  EXPECT_THAT(ExtensionFault(base, base.file_text), HasSubstr("arm \"v\" differs"));
  const Experiment second = Extend(base, R"(quantizer.t.script = "a.py"
arm = [{ name = "x", keys = "s", values = "t" }])");
  fs::remove(folder_ / "a.py");
  const Experiment third = Extend(second, R"(arm = [{ name = "y", keys = "s", values = "t" }]
bar = [{ name = "b", arms = "y", kl_at_most = "v", spans = 1 }])");
  EXPECT_EQ(third.arms.at(2).keys.codec.script, Sha256("one\n"));
  EXPECT_EQ(third.arms[2].values.codec.script, Sha256("changed\n"));
  EXPECT_TRUE(third.bars.at(0).after_the_fact);
  EXPECT_THAT(third.earlier_files, ElementsAre(base.file_text, second.file_text));
  EXPECT_THAT(ExtensionFault(third, "\narm = [{ name = 'z', keys = { like = 'q', bits = 9 } }]"),
              testing::StartsWith("more.toml:2: arm \"z\""));
}

TEST_F(Files, ExtendByTheOriginalFile) {
  const Experiment base =
      ResolveLayers(ApplyOverrides(Open(kLayered), {.smoke = true}, ".").experiment,
                    UniformCaches({3, 7}, 1, 64));
  const Experiment more = Extend(base, base.file_text + R"([[arm]]
name = "x"
[[bar]]
name = "late"
arms = "v"
kl_at_most = "x"
spans = 1)");
  EXPECT_THAT(NamesOf(more.arms), ElementsAre("v-layer3", "v-layer7", "w", "x"));
  EXPECT_EQ(more.spans, base.spans);
  EXPECT_EQ(more.bars[0], base.bars[0]);
  EXPECT_THAT(more.bars[1].arms, ElementsAre("v-layer3", "v-layer7"));
  const std::pair<const char*, const char*> cases[] = {
      {"", "adds no arm"},
      {"model.source = 'other/model'", "model differs"},
      {"quantizer.q = { grid = 'signed', bits = 3 }", "quantizer \"q\" differs"},
      {"arm = [{ name = 'w', layers = [{ at = -2, values = 'q' }] }]", "arm \"w\" differs"},
      {"arm = [{ name = 'w', keys = ['q', 'none'] }]", "arm \"w\" differs"},
      {"bar = [{ name = 'b', arms = 'v', kl_at_most = 'w', spans = 2 }]", "bar \"b\" differs"},
  };
  for (const auto& [text, complaint] : cases) {
    EXPECT_THAT(ExtensionFault(base, text), HasSubstr(complaint));
  }
  const Experiment swept = Parse("values = { like = 'q', bits = [2, 3] }");
  EXPECT_THAT(
      NamesOf(Extend(swept, kSweepHead + std::string("values = { like = 'q', bits = [2, 3, 4] }"))
                  .arms),
      ElementsAre("v-bits2", "v-bits3", "v-bits4"));
}

}  // namespace
}  // namespace kvlab
