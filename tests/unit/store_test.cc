#include "agent/store/store.h"

#include <future>

#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;

class StoreTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    store = std::make_unique<Store>(
        folder / "store", Store::Sizes{25, {{"apart", 15}}}, tasks,
        [this](const Store::Entry& entry) { evicted.push_back(entry.key); });
  }

  // An entry of 10 bytes.
  std::unique_ptr<Store::Lease> use(const std::string& key, const std::string& owner = "plugin") {
    auto lease = std::move(*store->open(owner, key, {}));
    if (!lease->ready()) {
      EXPECT_THAT(write_file(lease->entry().path / "data", "0123456789"), IsOk());
    }
    lease->publish();
    EXPECT_TRUE(tasks.wait_until_idle(Clock::now() + 60s));
    return lease;
  }

  Tasks tasks;
  Strings evicted;
  std::unique_ptr<Store> store;
};

TEST_F(StoreTest, AnAbandonedBuildLeavesNothingForTheWaiterThatTakesOver) {
  auto first = std::move(*store->open("plugin", "k", {}));
  ASSERT_THAT(write_file(first->entry().path / "half", ""), IsOk());
  auto waiter = std::async(std::launch::async, [&] { return store->open("plugin", "k", {}); });
  EXPECT_EQ(waiter.wait_for(50ms), std::future_status::timeout);
  first = nullptr;
  const auto second = waiter.get();
  EXPECT_FALSE((*second)->ready());
  EXPECT_TRUE(fs::is_empty((*second)->entry().path));
}

TEST_F(StoreTest, AWaiterCanBeCancelled) {
  const auto builder = store->open("plugin", "k", {});
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_EQ(store->open("plugin", "k", stop.get_token()).status().code(), RAYENV_CANCELLED);
  EXPECT_THAT(store->open("other", "k", stop.get_token()).status(), IsOk());
}

TEST_F(StoreTest, EvictsTheLeastRecentlyUsedThatNobodyHolds) {
  use("a");
  const auto path_of_b = use("b")->entry().path;
  use("a");
  const auto held = use("c");
  EXPECT_EQ(evicted, Strings{"b"});
  EXPECT_FALSE(fs::exists(path_of_b));
  const auto also_held = use("d");
  const auto over_the_size = use("e");
  EXPECT_EQ(evicted, (Strings{"b", "a"}));
}

TEST_F(StoreTest, AnOwnerWithItsOwnSizeNeitherTakesNorGivesRoom) {
  for (const char* key : {"a", "b"}) use(key);
  for (const char* key : {"x", "y", "z"}) use(key, "apart");
  EXPECT_EQ(evicted, (Strings{"x", "y"}));
}

}  // namespace
}  // namespace rayenv::agent
