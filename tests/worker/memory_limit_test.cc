#include "engine/eval/memory_limit.h"

#include <gmock/gmock.h>

#include "tests/common/refusal.h"

namespace kvlab {
namespace {

TEST(MemoryLimit, TakesFractionsAndEverySpellingOfAUnit) {
  for (const char* text : {"1.5G", "1.5g", "1.5GB", "1.5GiB", "1.5 Gi", "1536M", "1610612736"}) {
    EXPECT_EQ(ParseMemoryLimit(text), int64_t{3} << 29) << text;
  }
  EXPECT_EQ(ParseMemoryLimit("100B"), 100);
  EXPECT_EQ(ParseMemoryLimit("0.1k"), 102);
  EXPECT_EQ(ParseMemoryLimit("1024T"), int64_t{1} << 50);
}

TEST(MemoryLimit, RefusesWhatIsNoSize) {
  for (const char* text :
       {"", "G", "0", "0.5", "-1G", "1,5G", "1.5.2G", "8X", "8iB", "8GG", "1025T", "nan", "inf"}) {
    EXPECT_THAT(Refusal([&] { ParseMemoryLimit(text); }), testing::HasSubstr(Quoted(text)));
  }
}

}  // namespace
}  // namespace kvlab
