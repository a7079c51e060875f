// Updates the recurrent state of a DeltaNet (linear attention) layer, one chunk of 32 tokens after
// another. Each value head's state is a [key channels, value channels] matrix, and two thread
// blocks each take half of that matrix's columns. Qwen3.5-4B thus needs 64 thread blocks, which can
// all run at once on an RTX 3080. In each, four consumer warps update the state, while four
// producer warps load the next chunks.

#include <algorithm>
#include <array>

#include "engine/backend/cuda/delta_net.cuh"
#include "engine/backend/cuda/operations.h"

namespace kvlab::cuda::delta_net {
namespace {

constexpr int kStrip = 64;  // The number of value channels that one thread block handles.
// A thread block has this many threads that update the state, and as many that load its inputs.
constexpr int kTeam = kStrip / kTileSize * kWarp;
constexpr int kStages = 3;
constexpr int kRunTokens = kChunk * kStrip / 4 / kTeam;

struct Stage {
  Rows<kDim> keys;
  Rows<kDim> queries;
  Rows<kStrip> values;
  Plan plan;
};

__device__ inline int Member() { return static_cast<int>(threadIdx.x % kTeam); }
__device__ inline int ValueHead() { return static_cast<int>(blockIdx.y); }
__device__ inline int StripStart() { return static_cast<int>(blockIdx.x) * kStrip; }

// Holds one warp's 16 columns of a head's state matrix, [key channels, value channels], and updates
// them for each chunk of tokens. They are held transposed, in 16 x 16 Tiles. A lane's two rows of a
// Tile are the adjacent value channels Column() and Column() + 1, so it can move them as one pair.
class Consumer {
 public:
  __device__ void Load(const DeltaRuleCall& rule) {
#pragma unroll
    for (int i = 0; i < 8 * kDimTiles; ++i) state_[i / 8][i % 8] = Stored(rule, i);
  }

  __device__ void Store(const DeltaRuleCall& rule) {
#pragma unroll
    for (int i = 0; i < 8 * kDimTiles; ++i) Stored(rule, i) = state_[i / 8][i % 8];
  }

  __device__ void Advance(const Stage& stage, int first_token, const Heads& out) {
    const Plan& plan = stage.plan;
    Tile residuals[kChunkTiles] = {};
    Tile outputs[kChunkTiles] = {};
    Tile written[kChunkTiles] = {};
    uint32_t a[4];
    const float chunk_decay = plan.kept[kChunk - 1];
#pragma unroll
    for (int d = 0; d < kDimTiles; ++d) {
      state_[d].Round(a);
#pragma unroll
      for (int t = 0; t < kChunkTiles; ++t) {
        residuals[t].AddDots(a, stage.keys.TileAt(t, d));
        outputs[t].AddDots(a, stage.queries.TileAt(t, d));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) state_[d][i] *= chunk_decay;
    }
#pragma unroll
    for (int i = 0; i < 8 * kChunkTiles; ++i) {
      const int token = i / 8 * kTileSize + Tile::Column(i % 8);
      const auto pair = *reinterpret_cast<const uint32_t*>(&stage.values.items[token][Column()]);
      residuals[i / 8][i % 8] =
          HalfOf(pair, i / 2 % 2) - plan.kept[token] * residuals[i / 8][i % 8];
      outputs[i / 8][i % 8] *= plan.kept[token];
    }
#pragma unroll
    for (int s = 0; s < kChunkTiles; ++s) {
      residuals[s].Round(a);
#pragma unroll
      for (int t = s; t < kChunkTiles; ++t) {
#pragma unroll
        for (const auto& term : plan.writes)
          written[t].AddProduct(&term[Plan::Index(t, s)][Lane()], a);
        outputs[t].AddProduct(&plan.reads[Plan::Index(t, s)][Lane()], a);
      }
    }
#pragma unroll
    for (int t = 0; t < kChunkTiles; ++t) {
      uint32_t rest[4];
      written[t].Round(a);
      written[t].Subtract(a);
      written[t].Round(rest);
#pragma unroll
      for (int d = 0; d < kDimTiles; ++d) state_[d].AddProduct(stage.keys.TileAt(t, d), a, rest);
      Write(outputs[t], first_token + t * kTileSize, out);
    }
  }

 private:
  __device__ static int Column() { return Member() / 4 * 2; }

  __device__ static float& Stored(const DeltaRuleCall& rule, int i) {
    const int channel = i / 8 * kTileSize + Tile::Column(i % 8);
    return rule.state[(ValueHead() * kDim + channel) * kDim + StripStart() + Column() + i / 2 % 2];
  }

  __device__ static void Write(Tile& outputs, int first_token, const Heads& out) {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const int i = pair / 2 * 4 + pair % 2;
      const int token = first_token + Tile::Column(i);
      if (token >= out.tokens) continue;
      Bf16* to = out.Vector<Bf16>(token, ValueHead()) + StripStart() + Column();
      *reinterpret_cast<uint32_t*>(to) = PackPair(outputs[i], outputs[i + 2]);
    }
  }

  Tile state_[kDimTiles];
};

// Loads chunks of tokens into shared memory for the Consumer warps. While they work on chunk n, it
// calls Finish() for chunk n + 1 and then Start() for chunk n + 2.
class Producer {
 public:
  __device__ explicit Producer(const DeltaNetCall& call)
      : values_(call, (2 * call.rule.keys.heads + ValueHead()) * kDim + StripStart() + Column()) {}

  __device__ void Start(const DeltaNetCall& call, const Plan* plans, int chunk, Stage& stage) {
    const DeltaRuleCall& rule = call.rule;
    if (chunk * kChunk < rule.keys.tokens) {
      const int key_head = ValueHead() / (rule.values.heads / rule.keys.heads);
      StartCopy(rule.keys, chunk, key_head, stage.keys);
      StartCopy(rule.queries, chunk, key_head, stage.queries);
      const auto* plan =
          reinterpret_cast<const Chunk*>(&plans[chunk * rule.values.heads + ValueHead()]);
      for (unsigned i = Member(); i < sizeof(Plan) / sizeof(Chunk); i += kTeam) {
        CopyAsync(reinterpret_cast<Chunk*>(&stage.plan) + i, plan + i);
      }
    }
    CommitCopies();
    values_.Load(call.input, chunk * kChunk + FirstRow());
  }

  // Applies the layer's convolution to the inputs that the latest Start() loaded, which gives the
  // chunk's value vectors, and writes those to `stage`.
  __device__ void Finish(Stage& stage) const {
#pragma unroll
    for (int t = 0; t < kRunTokens; ++t) {
      StoreFloats(values_.At(t), &stage.values.items[FirstRow() + t][Column()]);
    }
  }

 private:
  __device__ static int Column() { return Member() % (kStrip / 4) * 4; }
  __device__ static int FirstRow() { return Member() / (kStrip / 4) * kRunTokens; }

  // Starts copying one head's vectors for kChunk tokens into `rows`, with zeros past `x`'s end.
  __device__ static void StartCopy(const Heads& x, int chunk, int head, Rows<kDim>& rows) {
    constexpr int kRowChunks = kDim / 8;
    const int column = Member() % kRowChunks * 8;
#pragma unroll
    for (int down = 0; down < kChunk; down += kTeam / kRowChunks) {
      const int row = down + Member() / kRowChunks;
      const int token = chunk * kChunk + row;
      const bool valid = token < x.tokens;
      CopyAsync(&rows.items[row][column], x.Vector<Bf16>(valid ? token : 0, head) + column, valid);
    }
  }

  ConvolvedRun<kRunTokens> values_;
};

__global__ void __launch_bounds__(2 * kTeam, 1)
    CarryState(const DeltaNetCall call, const Plan* plans) {
  Stage* stages = SharedMemory<Stage>();
  const bool consumes = threadIdx.x < kTeam;
  Consumer consumer{};
  Producer producer(call);
  if (consumes) {
    consumer.Load(call.rule);
  } else {
    producer.Start(call, plans, 0, stages[0]);
    producer.Finish(stages[0]);
    producer.Start(call, plans, 1, stages[1]);
  }
  for (int chunk = 0; chunk * kChunk < call.rule.keys.tokens; ++chunk) {
    WaitForCopies<1>();
    __syncthreads();  // This chunk is loaded, and no thread still reads the previous one.
    if (consumes) {
      consumer.Advance(stages[chunk % kStages], chunk * kChunk, call.rule.out);
    } else {
      producer.Finish(stages[(chunk + 1) % kStages]);
      producer.Start(call, plans, chunk + 2, stages[(chunk + 2) % kStages]);
    }
  }
  if (consumes) consumer.Store(call.rule);
}

int64_t ChunksThatFit(const Context& context, const DeltaNetCall& call) {
  return context.scratch_bytes / int64_t{sizeof(Plan)} / call.rule.values.heads;
}

}  // namespace

bool Takes(const Context& context, const DeltaNetCall& call) {
  const DeltaRuleCall& rule = call.rule;
  const auto aligned = [](const Heads& x) { return IsAligned(x, sizeof(Chunk)); };
  const auto whole_quads = [](const float* x) {
    return reinterpret_cast<uintptr_t>(x) % sizeof(Quad) == 0;
  };
  return call.input.type == Type::kBf16 && rule.keys.dim == kDim && rule.values.dim == kDim &&
         call.input.rows - call.mixed.rows + 1 == kTaps && ChunksThatFit(context, call) > 0 &&
         std::ranges::all_of(std::array{AsHeads(call.input), rule.queries, rule.keys, rule.out},
                             aligned) &&
         std::ranges::all_of(std::array{call.conv, call.query_scale, call.key_scale}, whole_quads);
}

void Run(const Context& context, const DeltaNetCall& call) {
  static_assert(kStages * sizeof(Stage) <= kMaxSharedBytes);
  auto* plans = static_cast<Plan*>(context.scratch);
  const int64_t step = ChunksThatFit(context, call) * kChunk;
  for (int64_t first = 0; first < call.mixed.rows; first += step) {
    const int64_t count = std::min(step, call.mixed.rows - first);
    DeltaNetCall part = call;
    part.input = call.input.Rows(first, count + kTaps - 1);
    part.rule = call.rule.Tokens(first, count);
    PlanChunks(context, part, plans);
    const DeltaRuleCall& rule = part.rule;
    const double plan_bytes = sizeof(Plan) * DivideUp(count, kChunk) * rule.values.heads;
    Launch(context,
           {"DeltaNet", Traffic(rule.queries, rule.keys, rule.values, rule.out) + plan_bytes,
            (8 * kDim + 4.5 * kChunk) * Numbers(rule.values)},
           {dim3(kDim / kStrip, call.rule.values.heads), dim3(2 * kTeam), kStages * sizeof(Stage)},
           CarryState, part, plans);
  }
  GatedRmsNorm(context, call.rule.out, call.output_norm, call.output_epsilon, call.gate,
               call.rule.out);
}

}  // namespace kvlab::cuda::delta_net
