#include "engine/cache/transform_coder.h"

namespace kvlab {
namespace {

// Returns an upper bound on the bytes that PlaceFormats() puts on the device for one head.
int64_t HeadTableBytes(const Codec& codec, int64_t dim) {
  constexpr int64_t kSmallTablesAndPadding = 8 << 10;
  return (2 * dim + 2 * int64_t{codec.means} + 5) * dim * int64_t{sizeof(float)} +
         kSmallTablesAndPadding;
}

}  // namespace

TransformCoder::TransformCoder(Arena& arena, const Codec& codec, int64_t tokens, int heads, int dim)
    : codec_(codec),
      heads_(heads),
      dim_(dim),
      tiles_((tokens - 1) / kTileTokens + 1),
      tables_(arena.Lend(heads * HeadTableBytes(codec, dim))),
      page_(arena.Take<uint32_t>(tiles_ * heads * kWidestCode * (dim + 1))) {}

void TransformCoder::BeginHead(Backend& backend, const FittedCodec& fitted, int head) {
  if (head == 0) layouts_ = PlanHeadCodes(codec_, fitted, dim_);
  Arena room = tables_;
  // The tables are many and small, so they are gathered on the host and uploaded together.
  void* const start = room.TakeBytes(0);
  std::vector<std::byte> image;
  const PutOnDevice put = [&](const void* host, int64_t bytes) {
    image.resize(room.used());
    const auto* from = static_cast<const std::byte*>(host);
    image.insert(image.end(), from, from + bytes);
    return room.TakeBytes(bytes);
  };
  pages_ = PlaceFormats(std::span(layouts_).subspan(head, heads_), put);
  pages_.pages = static_cast<uint32_t* const*>(put(&page_, sizeof page_));
  pages_.page_tokens = static_cast<int>(tiles_ * kTileTokens);
  backend.Upload(image.data(), std::ssize(image), start);
}

double TransformCoder::Bits() const {
  double bits = 0;
  for (const HeadLayout& layout : layouts_) bits += layout.format.tile_words;
  return bits / static_cast<double>(std::ssize(layouts_) * dim_);
}

void TransformCoder::RoundTrip(Backend& backend, int64_t position, const Heads& x,
                               const Heads& out) const {
  PackingCall call{pages_, 0, x};
  call.pages.origin = position;
  backend.Zero(page_, tiles_ * pages_.block_words * int64_t{sizeof(uint32_t)});
  backend.EncodeTokens(call);
  call.vectors = out;
  backend.DecodeTokens(call);
}

}  // namespace kvlab
