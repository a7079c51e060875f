#include "standalone/random_jobs.h"

#include <random>

#include "common/results/figures.h"
#include "standalone/random_cache.h"

namespace kvlab {
namespace {

Quantizer Integers(int bits, Basis basis) {
  return {
      {.grid = "signed", .bits = bits, .group = basis == Basis::kNone ? 32 : 128, .basis = basis}};
}

Quantizer Ranked(Quantizer quantizer) {
  quantizer.keep = {.recent = 64, .attended = 0.05, .block = 128};
  return quantizer;
}

std::vector<Arm> ArmsOf(std::string_view job) {
  const std::string name(job);
  if (job == "plain4") return {{name, Integers(4, Basis::kNone), Integers(4, Basis::kNone)}};
  if (job == "v2") return {{name, Integers(4, Basis::kHadamard), Integers(2, Basis::kHadamard)}};
  if (job == "attended") return {{name, {}, Ranked(Integers(2, Basis::kHadamard))}};
  if (job != "evict" && job != "branches")
    return {{name, PresetQuantizer(job, Side::kKeys), PresetQuantizer(job, Side::kValues)}};
  std::vector<Arm> arms;
  for (const char* method : std::array<const char*, kBranches>{"snapkv", "streaming_llm", "keydiff",
                                                               "expected_attention"})
    arms.emplace_back(Arm{method}).evict = {.method = method, .ratio = 0.75};
  if (job == "evict") arms.resize(1);
  return arms;
}

std::vector<Arm> SurveyedArms() {
  std::vector<Arm> arms;
  for (int bits = 2; bits < 8; ++bits) {
    for (const Basis basis : {Basis::kNone, Basis::kHadamard}) {
      const Quantizer plain = Integers(bits, basis);
      const Quantizer windowed{plain.codec, {.recent = 32, .sinks = 1}};
      for (Arm arm : {Arm{"", plain}, Arm{"", windowed}, Arm{"", {}, plain},
                      Arm{"", {}, bits == 2 ? Ranked(plain) : windowed}}) {
        arm.name = std::to_string(arms.size());
        arms.push_back(std::move(arm));
      }
    }
  }
  return arms;
}

std::vector<Table> SeededTables(const Arm& arm, const ModelConfig& config) {
  std::vector<Table> tables;
  for (const CacheShape& cache : CachesOf(config)) {
    const ExportedLayer layer = RandomLayer(cache, 0, 0, arm.keys, arm.values);
    for (const Side side : {Side::kKeys, Side::kValues}) {
      const auto& [low, high] = layer.fitted[static_cast<size_t>(side)];
      for (const bool is_high : {false, true}) {
        for (Table& table : TablesOf(UseOf(arm, side, is_high, cache.layer), config, cache.layer,
                                     is_high ? high : low))
          tables.emplace_back(std::move(table)).owner = TableOwner(arm);
      }
    }
  }
  return tables;
}

// Returns a survey like the one that a search makes of the transform code's neighbours.
ProbeJob NeighbourSurvey(const ModelConfig& config) {
  const Arm preset = ArmsOf("transform").front();
  ProbeJob job{.tables = SeededTables(preset, config)};
  for (const auto side : {&Arm::keys, &Arm::values}) {
    std::array<Quantizer, 5> neighbours;
    neighbours.fill(preset.*side);
    neighbours[0].keep.recent *= 2;
    neighbours[1].keep.recent /= 2;
    neighbours[2].keep.sinks += 3;
    ++neighbours[3].keep.high.bits;
    --neighbours[4].keep.high.bits;
    for (Quantizer& quantizer : neighbours) {
      for (const int bits : {1, 2, 3}) {
        quantizer.codec.set_rate(bits);
        job.arms.push_back({std::to_string(job.arms.size())});
        job.arms.back().*side = quantizer;
        for (Table& table : job.tables) table.sharers.push_back(TableOwner(job.arms.back()));
      }
    }
  }
  return job;
}

}  // namespace

RandomJobs::RandomJobs(Backend& backend, WeightSource& model, int64_t context, int64_t scored,
                       int64_t memory_limit)
    : config_(model.config()),
      span_{.tokens = std::vector<int32_t>(context + scored), .context = context},
      runner_(backend, model, {.memory_limit = memory_limit}) {
  std::mt19937 random(1);
  std::ranges::generate(span_.tokens,
                        [&] { return static_cast<int32_t>(random() % config_.vocab); });
}

JobFigures RandomJobs::Run(std::string_view name) {
  const ProgressSink ignore = [](const Progress&) {};
  if (name.ends_with("survey")) {
    ProbeJob job = name == "survey" ? ProbeJob{.arms = SurveyedArms()} : NeighbourSurvey(config_);
    job.span = span_;
    const ProbeResult result = runner_.RunProbes(job, ignore);
    JobFigures figures{result.usage};
    for (const ProbeFigure& error : result.figures)
      figures.mean_kl += error.value / static_cast<double>(result.figures.size());
    return figures;
  }
  const std::vector<Arm> arms = ArmsOf(name);
  const BatchResult batch =
      runner_.RunArms({{span_}, arms, SeededTables(arms.front(), config_)}, ignore);
  const SpanFigures last = Summarize(batch.results.back().tokens);
  JobFigures figures{batch.results.front().usage, last.mean_kl, last.ref_ppl};
  figures.usage.seconds *= static_cast<double>(batch.results.size());
  return figures;
}

}  // namespace kvlab
