#include "client/plan/render.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "client/output/phrases.h"
#include "client/output/study.h"
#include "client/plan/schedule.h"
#include "common/base/spelling.h"
#include "common/results/table_json.h"

namespace kvlab {
namespace {

using Lines = std::vector<std::string>;

// The names of Fit's values, in their order.
constexpr std::array kFitNames{"full speed", "smaller tiles", "spilled", "no", "unknown"};

int64_t CountOf(const Plan& plan, JobKind kind) {
  return std::ranges::count(plan.jobs, kind, &JobKey::kind);
}

bool HasRecurrentState(const ModelConfig& config) {
  return !std::ranges::all_of(config.layers, &LayerSpec::attention);
}

Rounded GibCell(const std::optional<double>& gib) {
  return {!gib ? "?" : *gib < 100 ? fmt::format("{:#.3g}", *gib) : fmt::format("{:.0f}", *gib)};
}

void AddCardColumns(const CardPlan& card, TextTable& table) {
  table.header.insert(table.header.end(),
                      {"longest_context", "limited_by", "running_tokens", "fits", "running_gib"});
  for (const RunningPart& part : kRunningParts)
    table.header.push_back(fmt::format("running_{}_gib", part.column));
  for (size_t i = 0; i < table.rows.size(); ++i) {
    Row& row = table.rows[i];
    if (const std::optional<ArmOnCard>& arm = card.arms[i]) {
      row.insert(row.end(), {arm->longest.tokens, arm->longest.cause, arm->tokens, Flag(arm->fits),
                             arm->memory.total() / kBytesPerGib});
      for (const RunningPart& part : kRunningParts)
        row.emplace_back(arm->memory.*part.bytes / kBytesPerGib);
    }
    row.resize(table.header.size());
  }
}

TextTable CardForPeople(const Plan& plan, const CardPlan& card) {
  TextTable table{{"arm", "context", "longest context", "limited by", "cache GiB", "tables GiB",
                   "activations GiB", "total GiB"}};
  if (card.question.at) table.header.emplace_back("fits");
  for (size_t i = 0; i < plan.arms.size(); ++i) {
    Row& row = table.rows.emplace_back(Row{plan.arms[i].arm, plan.arms[i].context});
    if (const std::optional<ArmOnCard>& arm = card.arms[i]) {
      row.insert(row.end(), {arm->longest.tokens, arm->longest.cause});
      const RunningMemory& memory = arm->memory;
      for (const double bytes : {memory.cache, memory.tables, memory.activations, memory.total()})
        row.emplace_back(GibCell(bytes / kBytesPerGib));
      if (card.question.at) row.emplace_back(arm->fits ? "yes" : "no");
    }
    row.resize(table.header.size());
  }
  return table;
}

// Returns the sentences that explain the figures for the card.
Lines CardLines(const CardPlan& card) {
  const auto& [gib, at, prefill_chunk] = card.question;
  Lines lines{fmt::format("Running the model on a card of {:g} GiB, with sizes at {}", gib,
                          at ? fmt::format("{} tokens", *at) : "each arm's longest context")};
  for (const std::optional<ArmOnCard>& arm : card.arms) {
    if (!arm) continue;
    RunningMemory common = arm->memory;
    common.cache = common.tables = common.activations = 0;
    lines.push_back("Each total includes " + PartsText(common));
    break;
  }
  lines.insert(lines.end(), card.notes.begin(), card.notes.end());
  return lines;
}

TextTable ArmsData(const Plan& plan) {
  TextTable table{{"arm", "context"}};
  for (const char* suffix : {"", "_1m"}) {
    for (const char* name : {"bits", "key_bits", "value_bits", "cache_gib", "unquantized_gib",
                             "key_recent", "value_recent"}) {
      table.header.push_back(std::string(name) + suffix);
    }
  }
  table.header.insert(table.header.end(), {"reading_bits", "reading_bits_1m"});
  for (const ArmPlan& arm : plan.arms) {
    Row& row = table.rows.emplace_back(Row{arm.arm, arm.context});
    for (const CacheSize& size : {arm.at_span, arm.at_length}) {
      row.insert(row.end(),
                 {Maybe(size.bits), Maybe(size.key_bits), Maybe(size.value_bits), Maybe(size.gib),
                  Maybe(size.unquantized_gib), Maybe(size.key_recent), Maybe(size.value_recent)});
    }
    row.insert(row.end(), {Maybe(arm.at_span.reading_bits), Maybe(arm.at_length.reading_bits)});
  }
  if (plan.card) AddCardColumns(*plan.card, table);
  return table;
}

TextTable ArmsForPeople(const Plan& plan) {
  const auto bits = [](const std::optional<double>& value) {
    return Rounded{value ? BitsText(*value) : "?"};
  };
  const bool differ = std::ranges::any_of(plan.arms, [](const ArmPlan& arm) {
    return std::ranges::any_of(std::array{arm.at_span, arm.at_length}, [](const CacheSize& size) {
      return BitsText(size.bits.value_or(0)) != BitsText(size.reading_bits.value_or(0));
    });
  });
  TextTable table{{"arm", "context", "key bits", "value bits"}};
  for (const std::string at : {"", " at 1M"}) {
    table.header.push_back("bits" + at);
    if (differ) table.header.push_back("reading bits" + at);
    table.header.insert(table.header.end(), {"GiB" + at, "16-bit GiB" + at});
  }
  for (const ArmPlan& arm : plan.arms) {
    Row& row = table.rows.emplace_back(
        Row{arm.arm, arm.context, bits(arm.at_span.key_bits), bits(arm.at_span.value_bits)});
    for (const CacheSize& size : {arm.at_span, arm.at_length}) {
      row.emplace_back(bits(size.bits));
      if (differ) row.emplace_back(bits(size.reading_bits));
      row.insert(row.end(), {GibCell(size.gib), GibCell(size.unquantized_gib)});
    }
  }
  return table;
}

Cell BytesCell(int64_t bytes, bool exact) {
  return exact ? Cell(bytes) : Rounded{BytesText(bytes)};
}

TextTable MemoryTable(const Plan& plan, bool exact) {
  TextTable table{exact ? Lines{"device", "full_speed_bytes", "least_bytes", "spilled_host_bytes",
                                "with_weights_bytes"}
                        : Lines{"device", "memory at full speed", "at the least", "and on the host",
                                "to keep the weights"}};
  for (const MemoryNeed& need : plan.memory) {
    table.rows.push_back(
        {need.device, BytesCell(need.full_speed_bytes, exact), BytesCell(need.least_bytes, exact),
         exact || need.spilled_bytes > 0 ? BytesCell(need.spilled_bytes, exact) : Cell(),
         need.with_weights_bytes ? BytesCell(*need.with_weights_bytes, exact) : Cell()});
  }
  return table;
}

TextTable WorkerPlansTable(const Plan& plan, bool exact) {
  TextTable table{
      exact ? Lines{"name", "device", "memory_bytes", "fits", "jobs", "seconds", "left_out",
                    "product_flops", "attention_flops", "weights"}
            : Lines{"worker", "device", "memory", "fits", "jobs", "time", "left out", "weights"}};
  for (const WorkerPlan& share : plan.workers) {
    const Capacity& capacity = share.worker.capacity;
    Row& row = table.rows.emplace_back(
        Row{share.worker.name, share.worker.device, BytesCell(capacity.memory_bytes, exact),
            kFitNames.at(static_cast<size_t>(share.fit)), share.jobs,
            exact ? Cell(share.seconds) : Rounded{DurationText(share.seconds)}, share.left_out});
    if (exact) row.insert(row.end(), {capacity.product_flops, capacity.attention_flops});
    row.push_back(share.keeps_weights
                      ? Cell(*share.keeps_weights ? "kept" : "uploaded in each pass")
                      : Cell());
  }
  return table;
}

std::string JobsLine(const Plan& plan) {
  const Experiment& experiment = plan.experiment;
  const auto spans =
      static_cast<size_t>(CountOf(plan, JobKind::kArm) + CountOf(plan, JobKind::kProbes)) /
      (experiment.arms.size() + (experiment.probes.empty() ? 0 : 1));
  const auto several = [](size_t count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  return fmt::format("Jobs: {} (one to prepare, then {}{} on {}{})", plan.jobs.size(),
                     several(experiment.arms.size(), "arm"),
                     experiment.probes.empty() ? "" : " and the probes", several(spans, "span"),
                     experiment.smoke ? ", and one to measure rounding noise" : "");
}

Lines TimeLines(const Plan& plan) {
  Lines lines;
  if (plan.work) {
    lines.push_back(fmt::format("Arithmetic: {:.4g} TFLOP, {} of it attention",
                                plan.work->total() / 1e12,
                                PercentText(plan.work->attention / plan.work->total(), 0)));
  }
  if (plan.seconds) lines.push_back("Time: about " + DurationText(*plan.seconds));
  return lines;
}

// Returns notes on what could not be planned, and on what the figures leave out.
Lines Notes(const Plan& plan) {
  Lines notes = plan.missing;
  for (const std::string& warning : plan.warnings) notes.push_back("Warning: " + warning);
  if (!plan.model) return notes;
  const auto name_arms = [&](const char* what, const auto& test) {
    Lines names;
    for (const ArmPlan& arm : plan.arms) {
      if (arm.context == plan.arms.front().context && test(arm)) names.push_back(arm.arm);
    }
    if (!names.empty()) notes.push_back(fmt::format("{}: {}", what, FewNames(names)));
  };
  name_arms("A script's bits are unknown until run",
            [](const ArmPlan& arm) { return arm.scripted && !arm.at_span.bits; });
  name_arms("No recent window is small enough for match_bits at 1M tokens", [](const ArmPlan& arm) {
    return !arm.at_length.key_recent || !arm.at_length.value_recent;
  });
  const ModelConfig& config = plan.model->config;
  if (HasRecurrentState(config)) {
    notes.push_back(fmt::format(
        "Sizes are of the {} layers that have a cache; the other layers' recurrent state, which "
        "does not grow, is left out",
        CacheLayers(config).size()));
  }
  const CacheShapes caches = CachesOf(config);
  if (const auto windowed = std::ranges::count_if(caches, &CacheShape::window); windowed > 0) {
    notes.push_back(fmt::format(
        "{} of the {} layers with a cache hold only their window of {} tokens, as the sizes show",
        windowed, caches.size(), std::ranges::max(caches, {}, &CacheShape::window).window));
  }
  if (plan.seconds) {
    notes.emplace_back(
        "The time leaves out scripts, downloads, reuse of earlier results and other queued work");
  }
  return notes;
}

std::string AsJson(const Plan& plan) {
  Json json{{"name", plan.experiment.name},
            {"jobs",
             {{"total", plan.jobs.size()},
              {"prepare", CountOf(plan, JobKind::kPrepare)},
              {"arm", CountOf(plan, JobKind::kArm)},
              {"probes", CountOf(plan, JobKind::kProbes)},
              {"noise", CountOf(plan, JobKind::kNoise)}}},
            {"model", nullptr},
            {"arms", RowsJson(ArmsData(plan))},
            {"memory", RowsJson(MemoryTable(plan, /*exact=*/true))},
            {"flops", nullptr},
            {"workers", RowsJson(WorkerPlansTable(plan, /*exact=*/true))},
            {"efficiency", kEfficiency},
            {"seconds", plan.seconds ? Json(*plan.seconds) : Json()},
            {"notes", Notes(plan)},
            {"warnings", plan.warnings}};
  if (plan.model) {
    const ModelConfig& config = plan.model->config;
    json["model"] = {
        {"source", plan.experiment.model.source}, {"cache_layers", CacheLayers(config)},
        {"kv_heads", CachesOf(config)[0].heads},  {"head_dim", CachesOf(config)[0].key_dim},
        {"positions", config.max_positions},      {"recurrent_state", HasRecurrentState(config)}};
    for (const CacheShape& cache : CachesOf(config)) {
      json["model"]["caches"].push_back(
          {{"layer", cache.layer},
           {"kv_heads", cache.heads},
           {"head_dim", cache.key_dim},
           {"window", cache.window > 0 ? Json(cache.window) : Json()}});
      if (cache.latent) json["model"]["caches"].back()["latent_dim"] = cache.value_dim;
    }
  }
  if (plan.work) {
    json["flops"] = {{"products", plan.work->products}, {"attention", plan.work->attention}};
  }
  if (plan.card) {
    json["card"] = {{"gib", plan.card->question.gib},
                    {"prefill_chunk", plan.card->question.prefill_chunk},
                    {"notes", CardLines(*plan.card)}};
  }
  return Dump(json);
}

std::string ForPeople(const Plan& plan, Format format) {
  Lines setup = SetupLines(plan.experiment);
  setup.insert(setup.begin(), "Plan of " + plan.experiment.name);
  setup.push_back(JobsLine(plan));
  Lines blocks{Paragraph(setup, format)};
  if (plan.model) {
    if (!plan.arms.empty()) blocks.push_back(Render(ArmsForPeople(plan), format));
    blocks.push_back(Render(MemoryTable(plan, /*exact=*/false), format));
  }
  if (!plan.workers.empty()) {
    blocks.push_back(Render(WorkerPlansTable(plan, /*exact=*/false), format));
  }
  for (const Lines& lines : {TimeLines(plan), Notes(plan)}) {
    if (!lines.empty()) blocks.push_back(Paragraph(lines, format));
  }
  if (plan.card) {
    blocks.push_back(Paragraph(CardLines(*plan.card), format));
    if (!plan.arms.empty()) blocks.push_back(Render(CardForPeople(plan, *plan.card), format));
  }
  return fmt::format("{}", fmt::join(blocks, "\n"));
}

// Returns a summary of the plan, as lines for standard error. It goes with the formats that print
// only the table of arms.
Lines Summary(const Plan& plan) {
  Lines lines{JobsLine(plan)};
  for (const MemoryNeed& need : plan.memory) {
    lines.push_back(fmt::format(
        "Memory on {}: {} at full speed, {} at the least{}", need.device,
        BytesText(need.full_speed_bytes), BytesText(need.least_bytes),
        need.spilled_bytes > 0 ? " with " + BytesText(need.spilled_bytes) + " on the host" : ""));
    if (need.with_weights_bytes)
      lines.back() +=
          fmt::format(", and {} to keep the weights", BytesText(*need.with_weights_bytes));
  }
  for (const WorkerPlan& share : plan.workers) {
    lines.push_back(fmt::format("Worker {} on {}: {}", share.worker.name, share.worker.device,
                                share.left_out.empty()
                                    ? kFitNames.at(static_cast<size_t>(share.fit))
                                    : "left out, " + share.left_out));
  }
  for (const Lines& more :
       {TimeLines(plan), Notes(plan), plan.card ? CardLines(*plan.card) : Lines{}}) {
    lines.insert(lines.end(), more.begin(), more.end());
  }
  return lines;
}

}  // namespace

RenderedResults RenderPlan(const Plan& plan, Format format) {
  if (format == Format::kJson) return {AsJson(plan)};
  if (IsForPeople(format)) return {ForPeople(plan, format)};
  return {Render(ArmsData(plan), format), Summary(plan)};
}

}  // namespace kvlab
