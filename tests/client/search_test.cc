#include "client/search/search.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>
#include <set>

#include "client/output/experiment_toml.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/reader/built_in.h"
#include "tests/common/refusal.h"

namespace kvlab {
namespace {

using testing::HasSubstr;

constexpr SpanSize kSearchedSpan{1000, 1200};

// The second layer has a window and more heads.
CacheShapes UnevenCaches() { return {{1, 2, 64, 64}, {3, 4, 64, 64, 300}, {5, 2, 64, 64}}; }

Dimensions DimensionsFor(const CacheShapes& caches, int layer_count = 6,
                         const std::string& family = "gemma3") {
  return {.caches = caches,
          .layer_count = layer_count,
          .shortest_context = kSearchedSpan.context,
          .shortest_length = kSearchedSpan.length,
          .longest_length = kSearchedSpan.length,
          .family = family};
}

Pricing UnevenPricing() { return Pricing(DimensionsFor(UnevenCaches())); }

Experiment ExperimentToSearch() {
  return {.name = "study",
          .model = {"/model"},
          .text = {"text.txt"},
          .spans = {{1000}, 200, {1200, 6000}}};
}

// The seeds and every edit of them.
std::vector<Choice> SeedsAndEdits(const Space& space) {
  const std::vector<Choice> seeds = space.Seeds();
  std::vector<Choice> all = seeds;
  for (const Choice& seed : seeds)
    std::ranges::copy(space.Neighbours(seed), std::back_inserter(all));
  return all;
}

Assignment DrawAssignment(const Catalog& catalog, std::mt19937& random) {
  Assignment assignment(catalog.layers());
  for (int layer = 0; layer < catalog.layers(); ++layer) {
    for (const Part part : kParts) {
      const std::vector<int> numbers = catalog.NumbersOf(part);
      assignment[layer][part] = numbers[random() % numbers.size()];
    }
  }
  return assignment;
}

TEST(SearchSpace, AnyAssignmentIsALegalArmThatTakesNoMoreBitsAndSurvivesItsFile) {
  Draft draft{ExperimentToSearch(), "", {{"/text.txt"}}};
  const Space space(draft.experiment, UnevenPricing(), {3.3});
  Catalog catalog(UnevenPricing());
  for (const Choice& choice : SeedsAndEdits(space)) catalog.Add(choice);
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    const Assignment assignment = DrawAssignment(catalog, random);
    const Arm arm = catalog.ArmOf(assignment, "best");
    draft.experiment.arms = {arm};
    CheckFitsCaches(draft.experiment, UnevenCaches());
    const double price = catalog.BitsOf(assignment);
    EXPECT_LE(ExpectedArmBits(arm, UnevenCaches(), kSearchedSpan).value().reading, price + 1e-12);
    EXPECT_NEAR(catalog.pricing().PriceOf(arm).value(), price, 1e-12);
    const std::string file = ExperimentToml(draft);
    EXPECT_TRUE(ParseExperiment(file, "best.toml", "/").experiment.arms.at(0) == arm) << file;
  }
}

TEST(SearchSpace, LeavesOutWhatWouldFoolIt) {
  Experiment experiment = ExperimentToSearch();
  const Codec four{.grid = "signed", .bits = 4};
  Codec ledger = four;
  ledger.ledger = KeyGrouping::kSign;
  experiment.arms = {{"window", {four, {.recent = 251}}},
                     {"sinks", {four, {.sinks = 300}}},
                     {"ahead", {}, {four, {.attended = 0.1, .ranking = Ranking::kWholeRun}}},
                     {"debts", {}, {ledger}}};
  const Space space(experiment, UnevenPricing(), {3.3});
  for (const Arm& arm : experiment.arms) EXPECT_FALSE(space.Holds(arm)) << arm.name;
  EXPECT_FALSE(space.Realizable({.evict = Eviction{.ratio = 0.5}}));
  for (const auto& [part, quantizer] : SeedsAndEdits(space)) {
    EXPECT_LE(quantizer.keep.recent, 250);
    EXPECT_LE(quantizer.keep.sinks, 8);
    EXPECT_EQ(quantizer.keep.demote == Demote::kStored, quantizer.keep.high.quantizes());
  }
}

TEST(SearchSpace, KeepsTheTablesOfALargeModelWithinTheLimit) {
  Experiment experiment = ExperimentToSearch();
  std::vector<int> layers(48);
  std::iota(layers.begin(), layers.end(), 0);
  const CacheShapes caches = UniformCaches(layers, 8, 256);
  const std::vector<Choice> seeds =
      Space(experiment, Pricing(DimensionsFor(caches, 48)), {2}).Seeds();
  EXPECT_TRUE(seeds.front().quantizer.codec.packed());
  experiment.arms = {{"seed", seeds.front().quantizer, seeds.front().quantizer}};
  EXPECT_EQ(Refusal([&] { CheckFitsCaches(experiment, caches); }), "");
  experiment.arms = {PresetArms().front()};
  EXPECT_THAT(Refusal([&] { CheckFitsCaches(experiment, caches); }),
              HasSubstr("817 MiB of tables"));
}

TEST(SearchSpace, CountsEveryTableAndLeavesOutScriptsOfUnknownSize) {
  const Pricing in_bytes(DimensionsFor(UniformCaches({0}, 2, 64)), 16, nullptr, 0, true);
  const Quantizer dictionary{{.grid = "dictionary", .bits = 2, .dictionary_bits = 10}};
  EXPECT_DOUBLE_EQ(in_bytes.ShareOfTables(dictionary, 0, Side::kKeys), 32.0 * 1024 / (16 * 256));
  const Experiment experiment = ExperimentToSearch();
  const Space space(experiment, in_bytes, {3});
  Quantizer script{{.grid = "script", .script = "hash", .tables = "hash"}};
  EXPECT_FALSE(space.Holds(Arm{"", script}));
  EXPECT_TRUE(Space(experiment, UnevenPricing(), {3}).Holds(Arm{"", script}));
  script = {{.grid = "script", .script = "hash"}, {.recent = 40}};
  EXPECT_FALSE(space.Holds(Arm{"", script}));
  EXPECT_TRUE(Space(experiment, UnevenPricing(), {3}).Holds(Arm{"", script}));
}

TEST(ExperimentToml, GivesEachBuiltInBack) {
  for (const BuiltIn& built_in : BuiltIns()) {
    const Draft draft = ParseExperiment(built_in.text, "given", "/");
    Experiment again = ParseExperiment(ExperimentToml(draft), "written", "/").experiment;
    again.file_text = built_in.text;
    EXPECT_TRUE(again == draft.experiment) << built_in.name;
  }
}

TEST(ExperimentToml, EscapesDelAndNamesAWholeHead) {
  Draft draft{ExperimentToSearch(), "", {{"/text.txt"}}};
  draft.experiment.description = "a\x7f\x01\xf0\x9f\x99\x82";
  draft.experiment.arms = {{"a", {{.grid = "signed", .bits = 4, .group = 65536}}}};
  const std::string file = ExperimentToml(draft);
  EXPECT_THAT(file, HasSubstr(R"(group = "head")"));
  const Experiment again = ParseExperiment(file, "written", "/").experiment;
  EXPECT_EQ(again.description, draft.experiment.description);
  EXPECT_TRUE(again.arms == draft.experiment.arms);
}

TEST(Pricing, MakesAWindowPayWhereItIsMeasured) {
  const Dimensions dense = DimensionsFor(UniformCaches({0, 1}, 2, 64));
  const Quantizer windowed{{.grid = "signed", .bits = 2}, {.recent = 120}};
  for (const int64_t at : {1200, 1'000'000})
    EXPECT_DOUBLE_EQ(Pricing(dense, at).PriceOf({"", windowed, windowed}).value(), 1.6 + 0.9 * 2.5);
  EXPECT_DOUBLE_EQ(Pricing(dense, 240).PriceOf({"", windowed, windowed}).value(), 8 + 0.5 * 2.5);
  Dimensions unslid = DimensionsFor(UnevenCaches());
  unslid.shortest_context = 300;
  EXPECT_THAT(Refusal([&] { Pricing(unslid, 1'000'000).tokens(); }), HasSubstr("--context 600"));
}

TEST(Pricing, CoversEverySampleBetweenTheShortestAndTheLongest) {
  Dimensions dimensions = DimensionsFor(UniformCaches({0}, 2, 64));
  dimensions.longest_length = 2000;
  const Quantizer blocks{{.grid = "signed", .bits = 2}, {.recent = 5, .block = 128}};
  const Arm arm{"", blocks, blocks};
  const double price = Pricing(dimensions).PriceOf(arm).value();
  for (int64_t length = 1200; length <= 2000; ++length)
    ASSERT_LE(ExpectedArmBits(arm, dimensions.caches, {1, length}).value().reading, price + 1e-12);
}

TEST(Solve, FindsWhatTryingEveryAssignmentFinds) {
  std::mt19937 random(2);
  Catalog catalog(UnevenPricing());
  const auto errors = [&](double most) {
    std::uniform_real_distribution<double> draw(0, most);
    return Errors{{draw(random), draw(random), draw(random)}};
  };
  for (const Part side : kParts) {
    for (const int bits : {2, 4})
      catalog.Add({side, {{.grid = "signed", .bits = bits}}}, errors(1.0 / bits));
  }
  const Cost cost = [&](int layer, Part /*part*/, int number) {
    return catalog.ErrorOf(number, 0, layer);
  };
  const std::vector knapsacks{PerLayerKnapsack(catalog, cost)};
  std::vector<Assignment> all{Assignment(3)};
  for (int layer = 0; layer < 3; ++layer) {
    for (const Part part : kParts) {
      for (Assignment assignment : std::exchange(all, {})) {
        for (const int number : catalog.NumbersOf(part)) {
          assignment[layer][part] = number;
          all.push_back(assignment);
        }
      }
    }
  }
  const double least = LeastBits(knapsacks, catalog);
  EXPECT_FALSE(Solve(knapsacks, catalog, cost, least - 1e-6));
  for (const double budget : {least, 2.7, 3.3, 4.5, 9.0, 16.0}) {
    double best = INFINITY;
    for (const Assignment& assignment : all) {
      if (catalog.BitsOf(assignment) <= budget + 1e-12)
        best = std::min(best, CostOf(assignment, cost));
    }
    const Assignment found = Solve(knapsacks, catalog, cost, budget).value().assignment;
    EXPECT_LE(catalog.BitsOf(found), budget + 1e-9);
    EXPECT_DOUBLE_EQ(CostOf(found, cost), best) << budget;
  }
}

TEST(Sensitivity, LearnsWhichLayersMatterAndIgnoresFailures) {
  Sensitivity sensitivity(3);
  for (const double span : {1.0, 7.0, 0.2, 3.0}) sensitivity.Observe({10 * span, span, NAN});
  EXPECT_NEAR(sensitivity.FactorOf(0) / sensitivity.FactorOf(1), 10, 1);
  EXPECT_EQ(sensitivity.FactorOf(2), 1);
}

TEST(Catalog, InterpolatesTheErrorsOfRatesAndPicksOneFormatForAllLayers) {
  Catalog catalog(UnevenPricing());
  const Choice format{kKeysPart, {{.grid = "trellis"}}};
  Choice other = format;
  other.quantizer.codec.states = 1;
  catalog.AddRates(
      {catalog.Add(format.At(1), {{16, 16, 16}}), catalog.Add(format.At(3), {{1, 1, 1}})},
      {0.5, 2, 3, 4});
  const auto error_at = [&](double rate) {
    return catalog.ErrorOf(catalog.Find(format.At(rate)), 0, 1);
  };
  EXPECT_DOUBLE_EQ(error_at(2), 4);
  EXPECT_DOUBLE_EQ(error_at(3), 1);
  EXPECT_GT(error_at(0.5), 16);
  EXPECT_LT(error_at(4), 1);
  catalog.Add(other.At(2), {{3.9, 9, 9}});
  const Cost cost = [&](int layer, Part /*part*/, int number) {
    return catalog.ErrorOf(number, 0, layer);
  };
  const Assignment free =
      Solve({PerLayerKnapsack(catalog, cost)}, catalog, cost, 9).value().assignment;
  EXPECT_EQ(BestFormats(catalog, cost, free)[kKeysPart], format);
}

const Target* TargetNamed(std::string_view engine) {
  return &*std::ranges::find(Targets(), engine, &Target::name);
}

// The flags at `budget`, where only the layer at `dear` minds being quantized.
std::string FlagsFor(std::string_view engine, const CacheShapes& caches, int layer_count,
                     double budget, int dear, const std::string& card = kDefaultCard) {
  Catalog catalog(Pricing(DimensionsFor(caches, layer_count), {}, TargetNamed(engine)));
  const std::vector<Knapsack> knapsacks =
      TargetNamed(engine)->formats(catalog, CapabilityOf(card)).knapsacks;
  const Cost cost = [&](int layer, Part part, int number) {
    const bool rotated = catalog[number].quantizer.codec.basis == Basis::kHadamard;
    return catalog.ErrorOf(number, 0, layer) * (layer == dear ? 1e6 : 1) * (rotated ? 1 : 2) *
           (part == kKeysPart ? 3 : 1);
  };
  const std::optional<Option> option = Solve(knapsacks, catalog, cost, budget);
  return option ? option->flags : "none";
}

TEST(Targets, KeepToWhatEachEngineRuns) {
  const CacheShapes dense = UniformCaches({0, 1, 2, 3, 4, 5, 6, 7}, 2, 128);
  const CacheShapes hybrid = UniformCaches({3, 7, 11, 15}, 2, 128);
  EXPECT_EQ(FlagsFor("llama.cpp", dense, 8, 4.49, 0), "none");
  EXPECT_EQ(FlagsFor("llama.cpp", dense, 8, 8.49, 0), "-fa on -ctk q4_0 -ctv q4_0");
  EXPECT_EQ(FlagsFor("llama.cpp", dense, 8, 15, 0), "-fa on -ctk q8_0 -ctv q8_0");
  for (const double budget : {5.0, 5.5, 6.0})
    EXPECT_THAT(FlagsFor("ik_llama.cpp", dense, 8, budget, -1), testing::Not(HasSubstr("q5_")));
  EXPECT_EQ(FlagsFor("llama.cpp", UniformCaches({0}, 2, 80), 1, 15, 0), "none");
  EXPECT_EQ(FlagsFor("ik_llama.cpp", dense, 8, 5, 7),
            "-fa on -ctk q4_0 -khad -ctk-last q8_0,1 -ctv q4_0 -vhad -ctv-last q8_0,1");
  // Its counts are of all layers, with a cache or without.
  EXPECT_THAT(FlagsFor("ik_llama.cpp", hybrid, 16, 5.5, 0), HasSubstr("-ctk-first q8_0,4"));
  // TurboQuant spares four layers of a dense model.
  EXPECT_EQ(FlagsFor("vllm", dense, 8, 4.4, 0), "none");
  EXPECT_EQ(FlagsFor("vllm", hybrid, 16, 3.3, 0), "--kv-cache-dtype turboquant_3bit_nc");
  EXPECT_EQ(FlagsFor("vllm", hybrid, 16, 6.4, 2),
            "--kv-cache-dtype turboquant_3bit_nc --kv-cache-dtype-skip-layers 11");
}

TEST(Targets, KeepToWhatTheCardRuns) {
  const CacheShapes hybrid = UniformCaches({3, 7, 11, 15}, 2, 128);
  const auto types = [&](const std::string& card) {
    Catalog catalog{Pricing(DimensionsFor(hybrid, 16))};
    std::string flags;
    for (const Knapsack& knapsack :
         TargetNamed("vllm")->formats(catalog, CapabilityOf(card)).knapsacks)
      flags += knapsack.flags.substr(knapsack.flags.find(' '));
    return flags;
  };
  const std::string small = " turboquant_4bit_nc turboquant_k3v4_nc turboquant_3bit_nc";
  EXPECT_EQ(types(kDefaultCard), " auto" + small);
  EXPECT_EQ(types("NVIDIA GeForce RTX 4090"), " auto fp8 turboquant_k8v4" + small);
  EXPECT_EQ(types("rtx5070ti"), " auto fp8 turboquant_k8v4" + small);
  EXPECT_EQ(types("B200"), " auto fp8 nvfp4 turboquant_k8v4" + small);
  EXPECT_EQ(CapabilityOf("A100-SXM4-80GB"), 80);
  EXPECT_EQ(CapabilityOf("8.9"), 89);
  EXPECT_THAT(Refusal([] { CapabilityOf("GTX 1080"); }), HasSubstr("compute capability"));
}

TEST(Targets, CountWindowsAsEachEngineStoresThem) {
  const CacheShapes caches{{0, 2, 64, 64, 300}, {1, 2, 64, 64}};
  const auto tokens = [&](std::string_view engine, const std::string& family) {
    const Pricing pricing(DimensionsFor(caches, 2, family), 100'000, TargetNamed(engine));
    return std::lround(pricing.PriceOf({}).value() * pricing.GibPerBit() * 0x1p33 / (16 * 256));
  };
  EXPECT_EQ(tokens("llama.cpp", "gemma3"), 101'024);
  EXPECT_EQ(tokens("llama.cpp", "gpt_oss"), 101'024);
  EXPECT_EQ(tokens("llama.cpp", "mistral"), 200'000);
  EXPECT_EQ(tokens("ik_llama.cpp", "gemma3"), 200'000);
  EXPECT_EQ(tokens("vllm", "mistral"), 102'364);
}

TEST(Targets, PadTheContextOfABudgetInBytes) {
  const Dimensions dense = DimensionsFor(UniformCaches({0}, 2, 64));
  EXPECT_DOUBLE_EQ(Pricing(dense, 257, TargetNamed("llama.cpp"), 0, true).PriceOf({}).value(),
                   16.0 * 512 / 257);
  EXPECT_DOUBLE_EQ(Pricing(dense, 257, TargetNamed("vllm"), 0, true).PriceOf({}).value(),
                   16.0 * 272 / 257);
}

TEST(Folds, ChooseOnSpansThatShareNoTokenWithThoseThatReport) {
  const PrepareJob job{ExperimentToSearch()};
  const Folds folds(job, {.text_tokens = 30000}, {0.1}, 7);
  EXPECT_EQ(folds.ToReportOn(2, 1).experiment.spans, (Spans{{1000}, 200, {1200, 6000}, {0.1}}));
  std::set<int64_t> ends{1200, 6000};
  for (int fold = 0; fold < folds.count(); ++fold) {
    const Spans spans = folds.ToChooseOn(fold, 1, 0).experiment.spans;
    ends.insert(spans.ends.begin(), spans.ends.end());
  }
  EXPECT_EQ(ends.size(), 2 + 6 * 2);
  EXPECT_EQ(std::ranges::adjacent_find(ends, [](int64_t a, int64_t b) { return b - a < 1200; }),
            ends.end());
  EXPECT_LE(*ends.rbegin(), 30000);
  EXPECT_TRUE(folds.warnings().empty());
}

TEST(Folds, KeepSamplesWithOneContextOnOneSideWhateverTheSeed) {
  PrepareJob job{ExperimentToSearch()};
  job.experiment.sample_source = SampleFile{};
  job.experiment.spans.ends = SampleNumbers(30);
  Dimensions dimensions;
  for (int i = 0; i < 30; ++i) {
    job.text += fmt::format("{} {}\n", i % 7, i);
    dimensions.repeats.contexts.push_back(i % 7 + 1);
  }
  const auto contexts = [](const PrepareJob& part) {
    std::set<int> found;
    std::istringstream lines(part.text);
    for (int context = 0, i = 0; lines >> context >> i;) found.insert(context);
    return found;
  };
  const Folds first(job, dimensions, {}, 1);
  const std::set<int> reported = contexts(first.ToReportOn(first.CountReported(), 0));
  EXPECT_GE(reported.size(), 3);
  for (const uint64_t seed : {1, 2, 3}) {
    const Folds folds(job, dimensions, {}, seed);
    for (const int context : contexts(folds.ToChooseOn(0, folds.count(), 0)))
      EXPECT_FALSE(reported.contains(context)) << seed;
  }
}

TEST(Folds, SayWhenTheTextIsTooShort) {
  PrepareJob job{ExperimentToSearch()};
  job.experiment.spans.ends = {1200};
  EXPECT_THAT(Folds(job, {.text_tokens = 1400}, {}, 1).warnings().at(0),
              HasSubstr("share context"));
  EXPECT_THAT(Refusal([&] { Folds(job, {.text_tokens = 1399}, {}, 1).count(); }),
              HasSubstr("no room"));
}

}  // namespace
}  // namespace kvlab
