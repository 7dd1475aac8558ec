#include "agent/store/store.h"

#include <future>

#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;

// An entry's data is far larger than its folders and records, so their size does not matter.
constexpr uint64_t kEntryBytes = 1 << 20;

class StoreTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    store = another_agent();
  }
  void TearDown() override {
    settle();
    FolderTest::TearDown();
  }

  std::unique_ptr<Store> another_agent() {
    const StoreSizes sizes{kEntryBytes * 5 / 2, {{"apart", kEntryBytes * 3 / 2}}};
    return std::make_unique<Store>(folder / "store", sizes, tasks, [this](const Stored& entry) {
      evicted.push_back(entry.record.value_or(Record()).key.value_or(""));
    });
  }

  void settle() { EXPECT_TRUE(tasks.wait_until_idle(Clock::now() + 60s)); }

  std::unique_ptr<Store::Lease> use(Store& from, Store::Request request) {
    settle();
    request.has_evict_hook = true;
    auto lease = std::move(*from.open(request, {}));
    if (!lease->ready()) {
      ++builds;
      EXPECT_THAT(write_file(lease->path() / "data", std::string(kEntryBytes, 'x')), IsOk());
    }
    EXPECT_THAT(lease->publish(), IsOk());
    settle();
    return lease;
  }
  std::unique_ptr<Store::Lease> use(const std::string& key) { return use(*store, {"plugin", key}); }

  Tasks tasks;
  Strings evicted;
  int builds = 0;
  std::unique_ptr<Store> store;
};

TEST_F(StoreTest, AnAbandonedBuildLeavesNothingForTheWaiterThatTakesOver) {
  auto first = std::move(*store->open({"plugin", "k"}, {}));
  const auto half = first->path() / "half";
  ASSERT_THAT(write_file(half, ""), IsOk());
  EXPECT_TRUE(survey_store(folder / "store").empty());
  auto waiter = std::async(std::launch::async, [&] { return store->open({"plugin", "k"}, {}); });
  EXPECT_EQ(waiter.wait_for(50ms), std::future_status::timeout);
  first = nullptr;
  const auto second = waiter.get();
  EXPECT_FALSE((*second)->ready());
  EXPECT_TRUE(fs::is_empty((*second)->path()));
  EXPECT_FALSE(fs::exists(half));
}

TEST_F(StoreTest, AWaiterCanBeCancelled) {
  const auto builder = store->open({"plugin", "k"}, {});
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_EQ(store->open({"plugin", "k"}, stop.get_token()).status().code(), RAYENV_CANCELLED);
  EXPECT_THAT(store->open({"other", "k"}, stop.get_token()).status(), IsOk());
}

TEST_F(StoreTest, EvictsTheLeastRecentlyUsedEntryThatNobodyHolds) {
  use("a");
  const auto path_of_b = use("b")->path();
  use("a");
  const auto held = use("c");
  EXPECT_EQ(evicted, Strings{"b"});
  EXPECT_FALSE(fs::exists(path_of_b));
  const auto also_held = use("d");
  auto over_the_size = use("e");
  EXPECT_EQ(evicted, (Strings{"b", "a"}));
  over_the_size = nullptr;
  settle();
  EXPECT_EQ(evicted, (Strings{"b", "a", "e"}));
}

TEST_F(StoreTest, PreparedEntriesStayWhileTheyTakeHalfOfTheSizeOrLess) {
  use(*store, {.owner = "plugin", .key = "first", .is_prepared = true});
  for (const char* key : {"a", "b", "c"}) use(key);
  EXPECT_EQ(evicted, (Strings{"a", "b"}));
  use(*store, {.owner = "plugin", .key = "second", .is_prepared = true});
  EXPECT_EQ(evicted, (Strings{"a", "b", "first"}));
}

TEST_F(StoreTest, AnEntryThatAnotherAgentHoldsIsSharedAndNotEvicted) {
  const auto other = another_agent();
  auto theirs = use(*other, {"plugin", "a"});
  EXPECT_EQ(use("a")->path(), theirs->path());
  for (const char* key : {"b", "c", "d"}) use(key);
  EXPECT_EQ(evicted, (Strings{"b", "c"}));
  theirs = nullptr;
  settle();
}

TEST_F(StoreTest, AnOwnerWithItsOwnSizeLimitIsEvictedSeparately) {
  for (const char* key : {"a", "b"}) use(key);
  for (const char* key : {"x", "y", "z"}) use(*store, {"apart", key});
  EXPECT_EQ(evicted, (Strings{"x", "y"}));
}

TEST_F(StoreTest, AWriteToAnEntryIsSeenOnlyByItsOwnNode) {
  const auto written = use("a")->path();
  ASSERT_THAT(write_file(written / "result", ""), IsOk());
  auto writer = use("a");
  EXPECT_EQ(writer->path(), written);
  const auto other = another_agent();
  EXPECT_FALSE(fs::exists(use(*other, {"plugin", "a"})->path() / "result"));
  EXPECT_EQ(use("a")->path(), written);
  writer = nullptr;
  settle();
  EXPECT_FALSE(fs::exists(written));
}

TEST_F(StoreTest, AUseMarkOfAnotherMachineProtectsABuildUntilItExpires) {
  const auto key = use("a")->path().parent_path();
  const auto mark = key / "0123abcd.hold.elsewhere.1.1";
  fs::create_directory(key / "0123abcd");
  for (const auto& file : {key / "0123abcd.hold", mark}) ASSERT_THAT(write_file(file, ""), IsOk());
  sweep_store(folder / "store", {0}, [](const Stored&) {});
  EXPECT_TRUE(fs::exists(key / "0123abcd"));
  fs::last_write_time(mark, fs::file_time_type::clock::now() - 3h);
  sweep_store(folder / "store", {0}, [](const Stored&) {});
  EXPECT_FALSE(fs::exists(key));
}

TEST_F(StoreTest, AStoreAtAnotherPathNeitherUsesNorLosesItsEntries) {
  const auto path = use("a")->path();
  fs::rename(folder / "store", folder / "moved");
  {
    Store moved(folder / "moved", {kEntryBytes * 10}, tasks, [](const Stored&) {});
    use(moved, {"plugin", "a"});
    settle();
  }
  fs::rename(folder / "moved", folder / "store");
  EXPECT_EQ(use("a")->path(), path);
  EXPECT_EQ(builds, 2);
}

TEST_F(StoreTest, AnEntryOfAnotherVersionOrRealmIsBuiltAnew) {
  const auto first = use(*store, {"plugin", "a", "", "1"})->path();
  EXPECT_EQ(use(*store, {"plugin", "a", "", "1"})->path(), first);
  use(*store, {"plugin", "a", "", "2"});
  EXPECT_FALSE(fs::exists(first));
  use(*store, {"plugin", "a", "", "2", "cluster"});
  EXPECT_EQ(builds, 3);
}

TEST_F(StoreTest, AnEntryWithADamagedOrUnknownRecordIsBuiltAgain) {
  for (const char* record : {"", "[]", R"({"format": 2})", R"({"format": 1, "copy": "../.."})"}) {
    const auto path = use("a")->path();
    ASSERT_THAT(write_file(path.parent_path() / "record", record), IsOk());
    EXPECT_NE(use("a")->path(), path) << record;
    EXPECT_FALSE(fs::exists(path));
  }
}

}  // namespace
}  // namespace rayenv::agent
