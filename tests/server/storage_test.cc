// What experiments share on the disk, and what is left when some are deleted.
#include "tests/server/coordinator_fixture.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;
using examples::Fails;
using examples::kText;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class StorageTest : public CoordinatorTest {
 protected:
  void RunOn(const std::string& fingerprint) {
    Prepared prepared = examples::PreparedFor(experiment_);
    prepared.model.fingerprint = fingerprint;
    SubmitAndPrepare(prepared);
    FinishTheRest();
  }

  int64_t ChunkBytes() { return std::stoll(Stored("SELECT sum(length(contents)) FROM chunks")); }

  std::string TablesWithRows() {
    const SQLite::Database db(file_);
    SQLite::Statement tables(db, "SELECT name FROM sqlite_schema WHERE type = 'table'");
    std::string names;
    while (tables.executeStep()) {
      const std::string name = tables.getColumn(0);
      if (Stored("SELECT count(*) FROM " + name) != "0") names += name;
    }
    return names;
  }
};

TEST_F(StorageTest, PreparationsComeBackWholeWhereverTheyAreCut) {
  std::vector<Prepared> all;
  for (const int64_t end : {12, 4095, 4096, 4097, 8192, 20'000}) {
    experiment_.spans.ends = {end};
    Prepared& prepared = all.emplace_back(examples::PreparedFor(experiment_));
    for (int64_t i = 0; i < 2 * end; ++i) prepared.text += static_cast<char>(i % 251);
    prepared.tables = {{"arm/a", "t", 3, {2}, {1, 2}},
                       {"arm/b", "t", 3, {2}, {1, 2}},
                       {"arm/b", "u", 3, {1}, {static_cast<float>(end)}}};
    SubmitAndPrepare(prepared);
    FinishTheRest();
  }
  lab_->Delete({1, 5});
  lab_.reset();
  Store store(file_, clock_);
  for (const int64_t id : {2, 3, 4, 6}) EXPECT_TRUE(store.LoadPrepared(id) == all[id - 1]) << id;
}

TEST_F(StorageTest, ATextsTokensAreStoredOnceWhateverTheLastEnd) {
  experiment_.spans.ends = {200'000};
  RunOn("print");
  const int64_t once = ChunkBytes();
  for (const int64_t end : {200'000, 150'000, 201'000, 90'001, 150'000}) {
    experiment_.spans.ends = {end};
    RunOn("print");
  }
  // Each of the three new ends adds one chunk of 4,096 tokens at most.
  const int64_t chunk = once * 4096 / 200'000;
  EXPECT_LT(ChunkBytes(), once + 3 * chunk);
  const DiskUse use = lab_->GetDiskUse();
  EXPECT_GE(use.shared_bytes, once);
  for (const ExperimentBytes& one : use.experiments) EXPECT_LT(one.bytes, 2 * chunk);
}

TEST_F(StorageTest, DeletingEverythingLeavesNoRowAndReturnsTheSpace) {
  const int64_t empty = lab_->GetDiskUse().total_bytes;
  experiment_.spans.ends = {200'000};
  RunOn("print");
  experiment_.extends = 1;
  RunOn("print");
  EXPECT_GT(lab_->Delete({1}).total_bytes, empty + ChunkBytes());
  EXPECT_EQ(lab_->Delete({2}).total_bytes, empty);
  EXPECT_EQ(std::filesystem::file_size(file_), empty);
  EXPECT_EQ(TablesWithRows(), "sqlite_sequence");

  Restart();
  const auto deleted = Fails(ErrorKind::kBadInput, "experiment 1 was deleted");
  EXPECT_THAT([&] { lab_->GetReport("1"); }, deleted);
  EXPECT_THAT([&] { lab_->Submit(experiment_, {kText}); }, deleted);
  EXPECT_EQ(lab_->Submit(examples::SmallExperiment(), {kText}).id, 3);
}

TEST_F(StorageTest, ReusedResultsOutliveTheExperimentThatComputedThem) {
  for (int i = 0; i < 3; ++i) RunOn("print");
  for (const int64_t id : {1, 2}) {
    lab_->Delete({id});
    const Report report = lab_->GetReport("3");
    ASSERT_EQ(report.spans.size(), 4);
    EXPECT_TRUE(report.spans[0].reused);
    EXPECT_EQ(report.spans[0].worker, "w");
    EXPECT_EQ(report.spans[0].figures.mean_kl, 0.5);
    EXPECT_THAT(JobAt(1).attempts, IsEmpty());
  }
  lab_->Submit(experiment_, {});  // The text is still held.
  Finish(Take(), Outcome{examples::PreparedFor(experiment_)});
  EXPECT_FALSE(Ask("w"));
  EXPECT_EQ(lab_->GetReport("4").spans.size(), 4);
}

TEST_F(StorageTest, OneUnfinishedOrUnknownExperimentKeepsAllFromDeletion) {
  RunOn("print");
  Start({.fresh = true});
  const Lease lease = Take();
  EXPECT_THAT([&] { lab_->Delete({1, 2}); }, Fails(ErrorKind::kBadInput, "kvctl cancel 2"));
  for (const int64_t unknown : {-1, 0, 3}) {
    const std::set<int64_t> ids{1, unknown};
    EXPECT_THAT([&] { lab_->Delete(ids); }, Fails(ErrorKind::kBadInput, "has the id"));
  }
  EXPECT_THAT([&] { lab_->Delete({}); }, Fails(ErrorKind::kBadInput, "name the experiments"));
  EXPECT_EQ(lab_->ListExperiments().size(), 2);

  lab_->Cancel("2");
  lab_->Delete({2});
  EXPECT_TRUE(Finish(lease, good_));
  EXPECT_FALSE(Ask("w", lease.job));
  clock_.Advance(10s);
  EXPECT_TRUE(lab_->CloseIfIdle(10s));
}

TEST_F(StorageTest, RoundsAreNeverTheLatestAndOnlyFinishedOnesAreDeleted) {
  RunOn("print");
  for (int i = 0; i < 2; ++i) lab_->Submit(experiment_, {}, {.search_round = true});
  EXPECT_EQ(Summary().id, 1);
  EXPECT_EQ(lab_->GetExperiment("small").summary.id, 1);
  lab_->Cancel("2");
  const Deletion deletion = lab_->Delete({}, /*rounds=*/true);
  ASSERT_EQ(deletion.experiments.size(), 1);
  EXPECT_EQ(deletion.experiments[0].id, 2);
}

TEST_F(StorageTest, AKeyFindsItsExperimentUntilThatIsDeleted) {
  const auto submit = [&](const char* key) {
    return lab_->Submit(experiment_, {kText}, {.idempotency_key = key}).id;
  };
  EXPECT_EQ(submit("a"), 1);
  EXPECT_EQ(submit(""), 2);
  EXPECT_EQ(submit(""), 3);
  Restart();
  EXPECT_EQ(submit("a"), 1);
  lab_->Cancel("1");
  lab_->Delete({1});
  EXPECT_EQ(submit("a"), 4);
}

TEST_F(StorageTest, AUsersCancelIsNeverTakenForAWithdrawal) {
  Start({});
  EXPECT_TRUE(lab_->Withdraw("1").summary.withdrawn);
  EXPECT_FALSE(Ask("w"));
  EXPECT_FALSE(lab_->Retry("1").summary.withdrawn);
  lab_->Withdraw("1");
  EXPECT_FALSE(lab_->Cancel("1").summary.withdrawn);
  EXPECT_FALSE(lab_->Withdraw("1").summary.withdrawn);
}

TEST_F(StorageTest, OtherModelFilesMakeNoRepeatEvenOnceTheBaseIsDeleted) {
  RunOn("old");
  experiment_.repeats = 1;
  RunOn("old");
  RunOn("new");
  experiment_.repeats = 0;
  experiment_.extends = 1;
  RunOn("new");
  for (const bool deleted : {false, true}) {
    if (deleted) lab_->Delete({1});
    EXPECT_EQ(lab_->GetReport("2").experiment.repeats, 1);
    EXPECT_THAT(lab_->GetReport("2").warnings, Not(Contains(HasSubstr("files differ"))));
    EXPECT_EQ(lab_->GetReport("3").experiment.repeats, 0);
    EXPECT_EQ(lab_->GetExperiment("3").experiment.repeats, 0);
    EXPECT_THAT(lab_->GetReport("3").warnings, Contains(HasSubstr("not a repeat of experiment 1")));
    EXPECT_THAT(lab_->GetReport("4").warnings, Contains(HasSubstr("files differ")));
  }
}

}  // namespace
}  // namespace kvlab
