#include "client/search/search.h"

#include <gmock/gmock.h>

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

Experiment ExperimentToSearch() {
  return {.name = "study",
          .model = {"/model"},
          .text = {"text.txt"},
          .spans = {{1000}, 200, {1200, 6000}}};
}

// The seeds and every edit of them.
std::vector<Choice> SeedsAndEdits(const Space& space) {
  const std::vector<Choice> seeds = space.Seeds({3.3});
  std::vector<Choice> all = seeds;
  for (const Choice& seed : seeds) {
    for (int edit = 0; edit < Space::CountEdits(seed.part); ++edit) {
      if (const std::optional<Choice> child = space.Edited(seed, edit)) all.push_back(*child);
    }
  }
  return all;
}

Assignment DrawAssignment(const Catalog& catalog, std::mt19937& random) {
  Assignment assignment(catalog.layers());
  for (int layer = 0; layer < catalog.layers(); ++layer) {
    for (const Part part : kParts) {
      const std::vector<int> numbers = catalog.NumbersOf(part);
      if (part != kEvictionPart || (catalog.caches()[layer].window == 0 && random() % 2 == 0))
        assignment[layer][part] = numbers[random() % numbers.size()];
    }
  }
  return assignment;
}

TEST(SearchSpace, AnyAssignmentIsALegalArmThatTakesNoMoreBitsAndSurvivesItsFile) {
  Draft draft{ExperimentToSearch(), "", {{"/text.txt"}}};
  const Space space(draft.experiment, UnevenCaches(), kSearchedSpan);
  Catalog catalog(UnevenCaches(), kSearchedSpan);
  for (const Choice& choice : SeedsAndEdits(space)) catalog.Add(choice);
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    const Assignment assignment = DrawAssignment(catalog, random);
    const Arm arm = catalog.ArmOf(assignment, "best");
    draft.experiment.arms = {arm};
    CheckFitsCaches(draft.experiment, UnevenCaches());
    double bits = 0;
    for (const Side side : {Side::kKeys, Side::kValues})
      bits += ExpectedArmBits(arm, side, UnevenCaches(), kSearchedSpan).value() / 2;
    EXPECT_LE(bits, catalog.BitsOf(assignment) + 1e-12);
    EXPECT_TRUE(Evicts(arm) || bits >= catalog.BitsOf(assignment) - 1e-12);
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
                     {"debts", {}, {ledger}},
                     {.name = "spares", .evict = Eviction{.ratio = 0.05}}};
  const Space space(experiment, UnevenCaches(), kSearchedSpan);
  for (const Arm& arm : experiment.arms) EXPECT_FALSE(space.Holds(arm)) << arm.name;
  for (const auto& [part, quantizer, eviction] : SeedsAndEdits(space)) {
    EXPECT_LE(quantizer.keep.recent, 250);
    EXPECT_LE(quantizer.keep.sinks, 8);
    EXPECT_EQ(quantizer.keep.demote == Demote::kStored, quantizer.keep.high.quantizes());
  }
}

TEST(ExperimentToml, GivesEachBuiltInBack) {
  for (const BuiltIn& built_in : BuiltIns()) {
    const Draft draft = ParseExperiment(built_in.text, "given", "/");
    Experiment again = ParseExperiment(ExperimentToml(draft), "written", "/").experiment;
    again.file_text = built_in.text;
    EXPECT_TRUE(again == draft.experiment) << built_in.name;
  }
}

TEST(Solve, FindsWhatTryingEveryAssignmentFinds) {
  std::mt19937 random(2);
  Catalog catalog(UnevenCaches(), kSearchedSpan);
  const auto errors = [&](double most) {
    std::uniform_real_distribution<double> draw(0, most);
    return Errors{{draw(random), draw(random), draw(random)}};
  };
  for (const Part side : kSideParts) {
    for (const int bits : {2, 4})
      catalog.Add({side, {{.grid = "signed", .bits = bits}}}, errors(1.0 / bits));
  }
  catalog.Add({kEvictionPart, {}, {.ratio = 0.5}}, errors(0.5));
  const Sensitivity flat(catalog, 0);
  const Cost cost = [&](int layer, Part part, int number) {
    return flat.KlOf(layer, part, number);
  };
  const std::vector menus{FreeMenu(catalog, cost, /*evicts=*/true)};
  std::vector<Assignment> all{Assignment(3)};
  for (int layer = 0; layer < 3; ++layer) {
    for (const Part part : kParts) {
      if (layer == 1 && part == kEvictionPart) continue;
      for (Assignment assignment : std::exchange(all, {})) {
        for (const int number : catalog.NumbersOf(part)) {
          assignment[layer][part] = number;
          all.push_back(assignment);
        }
      }
    }
  }
  const double least = LeastBits(menus, catalog);
  EXPECT_FALSE(Solve(menus, catalog, cost, least - 1e-6));
  for (const double budget : {least, 2.0, 3.3, 4.5, 9.0, 16.0}) {
    double best = INFINITY;
    for (const Assignment& assignment : all) {
      if (catalog.BitsOf(assignment) <= budget + 1e-12)
        best = std::min(best, flat.KlOf(assignment));
    }
    const Assignment found = Solve(menus, catalog, cost, budget).value().assignment;
    EXPECT_LE(catalog.BitsOf(found), budget + 1e-9);
    EXPECT_DOUBLE_EQ(flat.KlOf(found), best) << budget;
  }
}

TEST(Sensitivity, LearnsWhichLayersAndPartsMatter) {
  Catalog catalog(UnevenCaches(), kSearchedSpan);
  const Quantizer plain = Plain4().keys;
  const Assignment whole(3, {catalog.Add({kKeysPart, plain}, {{1, 2, 3}}),
                             catalog.Add({kValuesPart, plain}, {{3, 1, 1}}), 0});
  const auto truth = [&](const Assignment& assignment) {
    const std::array of_layer{0.1, 0.01, 0.04};
    double kl = 0;
    for (int layer = 0; layer < 3; ++layer) {
      kl += of_layer[layer] * (3 * catalog.ErrorOf(assignment[layer][kKeysPart], 0, layer) +
                               catalog.ErrorOf(assignment[layer][kValuesPart], 0, layer));
    }
    return kl;
  };
  Sensitivity sensitivity(catalog, 0);
  for (int fold = 0; fold < 4; ++fold) {
    for (const Assignment& piece : Pieces(whole)) sensitivity.Observe(piece, truth(piece));
  }
  sensitivity.Fit();
  Assignment unseen(3);
  unseen[0][kKeysPart] = whole[0][kKeysPart];
  EXPECT_NEAR(sensitivity.KlOf(unseen) / truth(unseen), 1, 0.1);
  EXPECT_NEAR(sensitivity.KlOf(whole) / truth(whole), 1, 0.1);
}

// The flags at `budget`, where only the layer at `dear` minds being quantized.
std::string FlagsFor(std::string_view engine, const CacheShapes& caches, int layer_count,
                     double budget, int dear) {
  Catalog catalog(caches, kSearchedSpan);
  const std::vector<Menu> menus =
      std::ranges::find(Targets(), engine, &Target::name)->menus(catalog, layer_count);
  const Cost cost = [&](int layer, Part part, int number) {
    const bool rotated = catalog[number].quantizer.codec.basis == Basis::kHadamard;
    return catalog.ErrorOf(number, 0, layer) * (layer == dear ? 1e6 : 1) * (rotated ? 1 : 2) *
           (part == kKeysPart ? 3 : 1);
  };
  const std::optional<Option> option = Solve(menus, catalog, cost, budget);
  return option ? option->flags : "none";
}

TEST(Targets, KeepToWhatEachEngineRuns) {
  const CacheShapes dense = UniformCaches({0, 1, 2, 3, 4, 5, 6, 7}, 2, 128);
  const CacheShapes hybrid = UniformCaches({3, 7, 11, 15}, 2, 128);
  EXPECT_EQ(FlagsFor("llama.cpp", dense, 8, 4.49, 0), "none");
  EXPECT_EQ(FlagsFor("llama.cpp", dense, 8, 5, 0), "-fa on -ctk q5_0 -ctv q4_0");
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

TEST(Folds, ChooseOnSpansThatShareNoTokenWithThoseThatReport) {
  const PrepareJob job{ExperimentToSearch()};
  const Folds folds(job, {.text_tokens = 30000}, {0.1}, 7);
  EXPECT_EQ(folds.ToReportOn(1).experiment.spans, (Spans{{1000}, 200, {1200, 6000}, {0.1}}));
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
