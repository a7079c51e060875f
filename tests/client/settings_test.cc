// Holds every descriptor of common/quantizer/settings.cc to its round trips. A new one needs no
// change here.
#include "common/quantizer/settings.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "client/output/experiment_json.h"
#include "client/output/experiment_toml.h"
#include "common/base/spelling.h"
#include "common/experiment/checks.h"
#include "common/wire/encoding.h"
#include "tests/common/refusal.h"

namespace kvlab {
namespace {

constexpr const char* kTwoArms = R"(name = "study"
model = { source = "owner/model" }
text = { source = "wikitext-2:test" }
spans = { context = 100, scored = 10, ends = [110] }
calibration = { source = "wikitext-2:train", tokens = 65536 }
arm = [{ name = "drawn" }, { name = "other" }]
)";

SettingValue DrawSettingValue(const Setting::Member& member, std::mt19937_64& random) {
  if (member.type.is_null() || (!member.words.empty() && random() % 3 == 0)) {
    return member.words[random() % member.words.size()].name;
  }
  if (member.type.is_boolean()) return random() % 2 == 0;
  if (member.type.is_string()) return "other";
  const double fraction = static_cast<double>(random() % 1000) / 999;
  if (member.type.is_number_float() &&
      (member.range.most != 8 || random() % 4 == 0))  // Most grids need whole bits.
    return std::lerp(member.range.least, member.range.most, fraction);
  if (std::isinf(member.range.most)) return static_cast<int64_t>(random() >> 1);
  // Most settings combine only at small powers of two.
  const double choices[] = {member.range.least, member.range.most, std::exp2(random() % 8),
                            std::exp2(random() % 3)};
  return static_cast<int64_t>(
      std::clamp(choices[random() % 4], member.range.least, member.range.most));
}

// Each setting is within its range and applies, but the settings may still clash.
Quantizer DrawQuantizer(Side side, std::mt19937_64& random) {
  Quantizer quantizer;
  quantizer.codec.grid = Grids()[random() % (random() % 4 == 0 ? Grids().size() : 3)].name;
  if (random() % 4 == 0) quantizer.codec.grid = kTrellisGrid;
  for (const Setting& setting : Settings()) {
    if (setting.WhyIdle(quantizer, side) != nullptr) continue;
    if (setting.implied != nullptr) setting.Set(quantizer, setting.implied(quantizer));
    if (setting.InRange(setting.Get(quantizer)) && random() % 4 != 0) continue;
    EXPECT_TRUE(setting.Set(quantizer, DrawSettingValue(setting.member, random))) << setting.name;
  }
  return quantizer;
}

// Sends every setting as those are sent that have no field of their own in the messages.
template <typename Owner>
void CopyByName(const Quantizer& from, Quantizer& to) {
  Quantizer changed = to;
  for (const Setting& setting : Settings()) {
    if (setting.member.owner == kOwnerOf<Owner>) setting.Set(changed, setting.Get(from));
  }
  DecodeSettings(EncodeSettings(changed, to), kOwnerOf<Owner>, to);
}

TEST(Settings, EachSurvivesTomlAndTheWire) {
  Draft draft = ParseExperiment(kTwoArms, "given", "/");
  Experiment& experiment = draft.experiment;
  std::mt19937_64 random(1);
  std::set<std::string> varied;
  for (int trial = 0; trial < 12000; ++trial) {
    const Side side = trial % 3 == 0 ? Side::kKeys : Side::kValues;
    Quantizer quantizer = DrawQuantizer(side, random);
    if (trial % 4 == 0) quantizer.keep.high = DrawQuantizer(side, random).codec;
    Arm& arm = experiment.arms[0] = {.name = "drawn"};
    (side == Side::kKeys ? arm.keys : arm.values) = quantizer;
    if (!Refusal([&] { CheckExperiment(experiment); }).empty()) continue;

    const std::string file = ExperimentToml(draft);
    SCOPED_TRACE(file);
    ASSERT_TRUE(ParseExperiment(file, "written", "/").experiment.arms == experiment.arms);
    ASSERT_TRUE(DecodeExperiment(Encode(experiment)) == experiment);
    Quantizer named{{.grid = quantizer.codec.grid}, {.high = quantizer.keep.high}};
    CopyByName<Codec>(quantizer, named);
    CopyByName<Keep>(quantizer, named);
    CopyByName<Quantizer>(quantizer, named);
    ASSERT_TRUE(named == quantizer);

    const Json json = QuantizerJson(quantizer, experiment);
    for (const Setting& setting : Settings()) {
      if (setting.IsDefault(quantizer)) continue;
      varied.insert(setting.name);
      const Json& table = setting.member.owner == SettingOwner::kKeep ? json.at("keep") : json;
      ASSERT_EQ(table.at(setting.name).dump(), setting.Get(quantizer).dump());
    }
  }
  // This also fails if two settings share a name.
  EXPECT_THAT(varied, testing::UnorderedElementsAreArray(NamesOf(Settings())));
}

struct AnyMember {
  template <typename T>
  operator T() const {  // NOLINT(google-explicit-constructor)
    return {};
  }
};

// Counts an aggregate's members, as the most initializers that it accepts.
template <typename Struct, typename... Members>
constexpr size_t CountMembers() {
  if constexpr (requires { Struct{Members{}..., AnyMember{}}; }) {
    return CountMembers<Struct, Members..., AnyMember>();
  } else {
    return sizeof...(Members);
  }
}

TEST(Settings, NoMemberLacksADescriptor) {
  // They are grid, gain_rule, script, options, timeout, tables and fraction; high; codec and keep.
  constexpr size_t kOtherMembers = 7 + 1 + 2;
  EXPECT_EQ(Settings().size() + kOtherMembers,
            CountMembers<Codec>() + CountMembers<Keep>() + CountMembers<Quantizer>());
}

TEST(Settings, ThatThisVersionDoesNotKnowAreRefused) {
  for (const char* encoded :
       {R"({"lattice":8})", R"({"sinks":1})", R"({"group":2.5})", R"({"bits":[2]})",
        R"({"bits":4294967298})", R"({"basis":"dct"})", R"({"basis":1})", "[]", "{"}) {
    Quantizer quantizer;
    EXPECT_NE(Refusal([&] { DecodeSettings(encoded, SettingOwner::kCodec, quantizer); }), "")
        << encoded;
  }
}

TEST(Settings, NameTheArmsOfASweepInAFixedOrder) {
  const std::string arm =
      "{ name = 'v', values = { grid = 'signed', group = [8, 16], basis = ['none', 'hadamard'], "
      "bits = [2, 3], keep = { sinks = [1, 2], recent = [4, 8] } } }";
  std::string text = kTwoArms;
  text.insert(text.find("{ name"), arm + ", ");
  EXPECT_EQ(ParseExperiment(text, "given", "/").experiment.arms[1].name,
            "v-bits2-group8-basis-none-recent4-sinks2");
}

}  // namespace
}  // namespace kvlab
