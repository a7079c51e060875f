#include <fstream>

#include "client/data/dump_files.h"
#include "client/data/table_files.h"
#include "common/base/files.h"
#include "tests/server/examples.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;
using examples::Fails;
using testing::UnorderedElementsAre;

class DataFilesTest : public testing::Test {
 protected:
  std::vector<std::string> Files() const {
    std::vector<std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(root_ / "")) {
      if (entry.is_regular_file()) files.push_back(fs::relative(entry, out_));
    }
    return files;
  }

  examples::TemporaryFolder root_;
  fs::path out_ = root_ / "out";
  Experiment experiment_ = examples::SmallExperiment();
};

TEST_F(DataFilesTest, PiecesComeInAnyOrderAndASecondListingStartsOver) {
  {
    DumpFiles files(out_);
    files.Begin({.files = {{"layer1/keys.npy", 9}, {"tokens.npy", 1}}});
    files.Write({0, 0, "stalestal"});
    EXPECT_EQ(files.Begin({.files = {{"layer3/keys.npy", 6}}}), 6);
    for (int twice = 0; twice < 2; ++twice) {
      files.Write({0, 4, "ef"});
      files.Write({0, 0, "ab"});
    }
    EXPECT_EQ(files.written(), 4);
    EXPECT_FALSE(fs::exists(out_ / "layer3"));
    files.Write({0, 2, "cd"});
    files.Commit(experiment_);
  }
  EXPECT_THAT(Files(), UnorderedElementsAre("layer3/keys.npy", "dump.json"));
  EXPECT_EQ(ReadFile(out_ / "layer3/keys.npy"), "abcdef");
}

TEST_F(DataFilesTest, AHoleLeavesNothingEvenIfAsManyBytesCame) {
  {
    DumpFiles files(out_);
    files.Begin({.files = {{"tokens.npy", 4}}});
    files.Write({0, 2, "cd"});
    files.Write({0, 2, "cd"});
    EXPECT_THAT([&] { files.Commit(experiment_); }, Fails(ErrorKind::kInternal, "never came"));
  }
  EXPECT_FALSE(fs::exists(out_));
}

TEST_F(DataFilesTest, NothingFromTheWireIsTrusted) {
  DumpFiles files(out_);
  for (const std::string& path : std::vector<std::string>{
           "../x.npy", root_ / "x.npy", "layer1/../../x.npy", "layer1/x.py", "dump.json", "",
           "layer1//x.npy", std::string("layer1/x\0.npy", 13)}) {
    EXPECT_THROW(files.Begin({.files = {{path, 1}}}), Error) << path;
  }
  EXPECT_THROW(files.Begin({.files = {{"tokens.npy", -1}}}), Error);
  EXPECT_THROW(files.Begin({.files = {{"tokens.npy", 1}, {"tokens.npy", 1}}}), Error);
  files.Begin({.files = {{"tokens.npy", int64_t{1} << 60}}});
  EXPECT_THAT([&] { files.RequireRoom(); }, Fails(ErrorKind::kUnavailable, "free"));
  files.Begin({.files = {{"tokens.npy", 2}}});
  for (const DumpPiece& piece : {DumpPiece{1, 0, "a"}, {-1, 0, "a"}, {0, -1, "a"}, {0, 1, "ab"}}) {
    EXPECT_THROW(files.Write(piece), Error);
  }
}

TEST_F(DataFilesTest, AFileThatAppearsMeanwhileIsKept) {
  {
    DumpFiles files(out_);
    files.Begin({.files = {{"layer0/keys.npy", 0}, {"tokens.npy", 0}}});
    std::ofstream(out_ / "tokens.npy") << "mine";
    EXPECT_THAT([&] { files.Commit(experiment_); }, Fails(ErrorKind::kBadInput, "exists already"));
  }
  EXPECT_THAT(Files(), UnorderedElementsAre("tokens.npy"));
  EXPECT_EQ(ReadFile(out_ / "tokens.npy"), "mine");
}

TEST_F(DataFilesTest, ArmsNamesNeitherEscapeNorCollide) {
  {
    TableFiles files(out_);
    for (const char* owner : {"arm/..", "arm/a/b", "arm/a_b", "arm/a_b~1", "arm/v2", "arm/V2",
                              "arm/Probes", "probe/v2"}) {
      files.Add({.owner = owner, .name = "t", .layer = 3, .npy = owner});
    }
    EXPECT_THROW(files.Add({.owner = "arm/v2", .name = "../../../t", .npy = "x"}), Error);
    files.Commit();
  }
  EXPECT_THAT(Files(),
              UnorderedElementsAre("_.~1/layer3/t.npy", "a_b~1/layer3/t.npy", "a_b/layer3/t.npy",
                                   "a_b_1~1/layer3/t.npy", "v2/layer3/t.npy", "V2~1/layer3/t.npy",
                                   "Probes~1/layer3/t.npy", "probes/v2/layer3/t.npy"));
  EXPECT_EQ(ReadFile(out_ / "a_b/layer3/t.npy"), "arm/a_b");
}

}  // namespace
}  // namespace kvlab
