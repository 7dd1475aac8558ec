#include <rayenv/value.hpp>

#include "agent/warm/field.h"
#include "agent/warm/reads.h"
#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

Result<WarmWish> wish_of(const char* text) { return WarmWish::read({Json::parse(text), ""}); }

TEST(WarmWishTest, RaysOwnFieldPreloadsToo) {
  const auto wish = wish_of(R"({"warm_start": {"preload": ["a.b"]}, "preload_modules": ["c"]})");
  EXPECT_THAT(wish->preload, ElementsAre("a.b", "c"));
  EXPECT_TRUE(wish_of("{}")->enabled);
  EXPECT_FALSE(wish_of(R"({"warm_start": false})")->enabled);
}

TEST(WarmWishTest, RefusesWhatImportWouldNotTake) {
  for (const std::string name : {"", ".a", "a..b", "a.", "a b", "a/b.py"}) {
    const auto text = R"({"warm_start": {"preload": [")" + name + R"("]}})";
    EXPECT_THAT(wish_of(text.c_str()).status(), FailsWith("warm_start.preload[0] is not")) << name;
  }
}

TEST(ReadsTest, MatchesNamesAndPrefixes) {
  Reads reads;
  reads.add("MODE");
  reads.add("MY_*");
  for (const char* name : {"MODE", "MY_X", "PYTHONPATH", "RAY_JOB_ID", "LD_PRELOAD", "TZ"}) {
    EXPECT_TRUE(reads.has(name)) << name;
  }
  EXPECT_FALSE(reads.has("MODEL"));
  reads.add("*");
  EXPECT_TRUE(reads.has("MODEL"));
}

TEST(ReadsTest, AnEmptyVariableDiffersFromAMissingOne) {
  EXPECT_THAT(differences({{"A", "1"}, {"B", "1"}, {"C", ""}}, {{"A", "1"}, {"B", "2"}, {"D", ""}}),
              UnorderedElementsAre("B", "C", "D"));
}

}  // namespace
}  // namespace rayenv::agent
