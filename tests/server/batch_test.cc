// Leases whose results finish several jobs.
#include <cmath>

#include "tests/server/coordinator_fixture.h"

namespace kvlab {
namespace {

using testing::FieldsAre;

// Three arms that only evict, and so share a pass, on one span.
class BatchTest : public CoordinatorTest {
 protected:
  BatchTest() {
    experiment_.spans.ends = {20};
    experiment_.arms = {Evicting("a", 0.25), Evicting("b", 0.5), Evicting("c", 0.75)};
  }

  static Arm Evicting(const std::string& name, double ratio) {
    return {.name = name, .evict = Eviction{.ratio = ratio}};
  }

  static Outcome WithKls(const std::vector<float>& kls) {
    BatchResult done;
    for (const float kl : kls) done.results.push_back(examples::ResultWithKl(kl));
    return done;
  }

  // Each result as its arm, its KL, and a star if it was reused.
  std::string Results() {
    std::string text;
    for (const SpanRow& row : lab_->GetReport("").spans)
      text += fmt::format("{}{}{}", row.arm, row.figures.mean_kl, row.reused ? "*" : "");
    return text;
  }
};

TEST_F(BatchTest, OneLeaseFinishesEachJobWithAnAttemptOfItsOwn) {
  Start({});
  const Lease lease = Take();
  EXPECT_EQ(BatchOf(lease).arms, experiment_.arms);
  EXPECT_THAT(Summary().jobs, FieldsAre(0, 2, 1, 1, 0, 0));
  Restart();
  EXPECT_EQ(Finish(lease, WithKls({1, 2, 3})), std::nullopt);
  EXPECT_EQ(Finish(lease, WithKls({7, 8, 9})), std::nullopt);
  EXPECT_EQ(Results(), "a1b2c3");
  EXPECT_EQ(Summary().state, ExperimentState::kDone);
  for (const int job : {1, 2, 3}) EXPECT_EQ(JobAt(job).attempts.size(), 1);
  EXPECT_EQ(lab_->ListWorkers().at(0).jobs_done, 3);
}

TEST_F(BatchTest, JobsWithNoSoundResultStayQueued) {
  Start({});
  EXPECT_EQ(Finish(Take(), WithKls({1, NAN})), std::nullopt);
  EXPECT_THAT(Summary().jobs, FieldsAre(0, 2, 0, 2, 0, 0));
  Finish(Take(), Failing(ErrorKind::kBadInput));
  EXPECT_EQ(Finish(Take(), WithKls({3, 4, 5})), std::nullopt);
  EXPECT_EQ(Results(), "a1c3");
  EXPECT_THAT(Summary().jobs, FieldsAre(0, 0, 0, 3, 1, 0));
}

TEST_F(BatchTest, AJobThatAnotherWorkerHoldsIsLeftToIt) {
  Start({});
  const Lease first = Take("w");
  const Lease second = Take("v");
  Finish(first, WithKls({1, 2, 3}), "w");
  EXPECT_EQ(Finish(second, WithKls({8, 9}), "v"), std::nullopt);
  EXPECT_EQ(Results(), "a1b8c3");
}

TEST_F(BatchTest, ACancelledLeaseStoresNothing) {
  Start({});
  const Lease lease = Take();
  lab_->Cancel("1");
  lab_->Retry("1");
  EXPECT_TRUE(Finish(lease, WithKls({1, 2, 3})));
  EXPECT_EQ(Results(), "");
}

TEST_F(BatchTest, EachResultIsReusedByItself) {
  Start({});
  Finish(Take(), WithKls({1, 2, 3}));
  experiment_.arms = {Evicting("d", 0.1), experiment_.arms[2]};
  for (const bool fresh : {false, true}) {
    Start({.fresh = fresh});
    Finish(Take(), WithKls({4, 5}));
    EXPECT_FALSE(Ask("w"));
    EXPECT_EQ(Results(), fresh ? "d4c5" : "d4c3*");
  }
}

}  // namespace
}  // namespace kvlab
