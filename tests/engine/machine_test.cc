// What the engine meets on the machine: limits of memory, and files that change under a job.

#include <fstream>

#include "common/base/cache_files.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/checkpoint/model_files.h"
#include "engine/eval/engine.h"
#include "tests/engine/test_model.h"
#include "tests/fetch/sandbox.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

class Cgroups : public SandboxTest {
 protected:
  int64_t Room() { return CgroupRoom(folder / "own", folder); }
};

TEST_F(Cgroups, TheTightestGroupAboveTheProcessCountsAndCachedFilesAreRoom) {
  EXPECT_EQ(Room(), INT64_MAX);
  ReplaceFile(folder / "own", "0::/job/step\n");
  ReplaceFile(folder / "job/step/memory.max", "max\n");
  EXPECT_EQ(Room(), INT64_MAX);
  ReplaceFile(folder / "job/memory.max", "1000\n");
  ReplaceFile(folder / "job/memory.current", "900\n");
  ReplaceFile(folder / "job/memory.stat", "anon 300\nactive_file 200\ninactive_file 400\n");
  EXPECT_EQ(Room(), 700);
}

TEST_F(Cgroups, Version1InAContainerThatHasOnlyItsOwnGroup) {
  ReplaceFile(folder / "own", "5:cpu:/docker/a\n4:memory:/docker/a\n");
  ReplaceFile(folder / "memory/memory.limit_in_bytes", "1000\n");
  ReplaceFile(folder / "memory/memory.usage_in_bytes", "1200\n");
  EXPECT_EQ(Room(), 0);
  ReplaceFile(folder / "memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  EXPECT_EQ(Room(), 300);
}

class ChangingFiles : public SandboxTest {
 protected:
  ChangingFiles() {
    fs::copy(kTestData + "qwen3/model", folder);
    const ModelSpec spec{.source = folder, .weights = Weights::kNf4};
    job_.samples[0].model = FindModelOrFetch(spec, kIgnoreProgress).pinned;
  }

  static std::unique_ptr<Executor> NewEngine() {
    return MakeEngine({MakeCpuBackend(1)}, FindModelOrFetch, {});
  }

  // In place, as a trainer saves.
  void Overwrite(const std::string& bytes) const {
    std::ofstream(weights_, std::ios::binary) << bytes;
  }

  // The job must fail, and leave nothing behind for the next one on the restored files.
  void ExpectNoTrace(const std::function<void(const std::string& original)>& change) {
    const TokenFigures expected = NewEngine()->RunArms(job_, kIgnoreProgress).results.at(0).tokens;
    const std::string original = ReadFile(weights_);
    const auto engine = NewEngine();
    bool changed = false;
    const ProgressSink meddle = [&](const Progress& progress) {
      if (progress.stage == "reference" && progress.fraction > 0 && !std::exchange(changed, true)) {
        change(original);
      }
    };
    ExpectError([&] { engine->RunArms(job_, meddle); }, "changed during the job",
                ErrorKind::kNotHere);
    Overwrite(original);
    EXPECT_EQ(engine->RunArms(job_, kIgnoreProgress).results.at(0).tokens, expected);
  }

  fs::path weights_ = folder / "model.safetensors";
  ArmBatch job_{{TestSpan(20, 12, 400)}, {SignedArm(4, 3)}};
};

TEST_F(ChangingFiles, OverwrittenWeights) {
  ExpectNoTrace([&](std::string bytes) {
    std::fill(bytes.begin() + std::ssize(bytes) / 2, bytes.end(), 0x3c);
    Overwrite(bytes);
  });
}

TEST_F(ChangingFiles, AFileThatIsCutShort) {
  ExpectNoTrace([&](const std::string&) { fs::resize_file(weights_, 100); });
}

TEST_F(ChangingFiles, AFileThatIsRemoved) {
  ExpectNoTrace([&](const std::string&) { fs::remove(weights_); });
}

}  // namespace
}  // namespace kvlab
