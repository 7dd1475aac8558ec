// Checks random steps against a model. --gtest_random_seed sets the random seed.
#include <future>
#include <random>

#include "agent/env/references.h"
#include "agent/store/store.h"
#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;

class Dice {
 public:
  explicit Dice(int number = 0) : engine_(GTEST_FLAG_GET(random_seed) * 100 + number) {}

  size_t below(size_t count) { return engine_() % count; }
  template <class T>
  T among(std::initializer_list<T> items) {
    return std::data(items)[below(items.size())];
  }

 private:
  std::mt19937 engine_;
};

Edit random_edit(Dice& dice, const std::string& owner) {
  return {owner,
          dice.among<uint32_t>({RAYENV_EDIT_SET_ENV, RAYENV_EDIT_SET_ENV, RAYENV_EDIT_UNSET_ENV}),
          dice.among<uint32_t>({0, 0, RAYENV_EDIT_OVERRIDE, RAYENV_EDIT_FALLBACK}), "X"};
}

int rank_of(const Edit& edit) {
  return edit.flags == RAYENV_EDIT_OVERRIDE ? 1 : edit.flags == 0 ? 0 : -1;
}

TEST(EditProperties, TheHighestRankWinsInAnyOrderOrItsOwnersAreInConflict) {
  Dice dice;
  int merged = 0;
  for (int round = 0; round < 3000; ++round) {
    std::vector<Edit> given;
    for (size_t owner = 1 + dice.below(4); owner > 0; --owner) {
      auto& edit = given.emplace_back(random_edit(dice, "plugin" + std::to_string(owner)));
      if (edit.kind == RAYENV_EDIT_SET_ENV) edit.value = dice.among({"a", "b"});
    }
    const auto winner = std::ranges::max(given, {}, rank_of);
    const auto has_rival = [&](const Edit& one) {
      return std::ranges::any_of(given, [&](const Edit& other) {
        return rank_of(one) == rank_of(other) && one.value != other.value;
      });
    };
    Edits edits;
    if (!std::ranges::all_of(given, [&](const Edit& edit) { return edits.add(edit).ok(); })) {
      ASSERT_TRUE(std::ranges::any_of(given, has_rival)) << round;
      continue;
    }
    ++merged;
    ASSERT_FALSE(has_rival(winner)) << round;
    ASSERT_EQ(lookup(edits.worker_env({{"X", "the node's"}}), "X"), winner.value) << round;
  }
  EXPECT_GT(merged, 1000);
}

TEST(EditProperties, PathsAndWrappersKeepTheirOrderAndARefusedEditChangesNothing) {
  Dice dice;
  for (int round = 0; round < 100; ++round) {
    Edits edits;
    Strings path{"/node"};
    Strings wrapper;
    for (int step = 0; step < 12; ++step) {
      const auto word = "/" + std::to_string(step);
      const auto before = edits.describe({});
      if (const auto kind = dice.below(3); kind == 0) {
        ASSERT_THAT(edits.add({word, RAYENV_EDIT_PREPEND_PATH, 0, "P", word}), IsOk());
        path.insert(path.begin(), word);
      } else if (kind == 1) {
        const auto flags = dice.among<uint32_t>({0, RAYENV_EDIT_INNER});
        ASSERT_THAT(edits.add({word, RAYENV_EDIT_WRAP, flags, "", "", {word}}), IsOk());
        wrapper.insert(flags == 0 ? wrapper.begin() : wrapper.end(), word);
      } else if (!edits.add(random_edit(dice, word)).ok()) {
        ASSERT_EQ(edits.describe({}), before);
      }
    }
    ASSERT_EQ(edits.worker_env({{"P", "/node"}}).at("P"), join(path, ":"));
    ASSERT_EQ(edits.wrapper(), wrapper);
  }
}

TEST(ReferenceProperties, CountsStayExactWhileThreadsAddAndDropReferences) {
  const PluginSet plugins;
  SupervisorLink supervisor;
  Tasks tasks;
  EnvManager envs(
      plugins, {}, {}, tasks, [](const std::string&, const std::string&) {}, supervisor,
      "127.0.0.1");
  EnvReferences references(envs, supervisor);
  const auto work = [&](int number) {
    Dice dice(number);
    Strings held;
    for (int step = 0; step < 500; ++step) {
      if (held.empty() || dice.below(2) == 0) {
        const auto spec = EnvSpec::parse(R"({"config": )" + std::to_string(dice.below(5)) + "}");
        const auto env = envs.acquire(*spec, {});
        references.add(*env);
        held.push_back((*env)->spec.id);
        continue;
      }
      std::swap(held[dice.below(held.size())], held.back());
      EXPECT_THAT(envs.find(held.back()).status(), IsOk());
      EXPECT_THAT(references.drop(held.back()).status(), IsOk());
      held.pop_back();
    }
    return held;
  };
  std::array<std::future<Strings>, 4> threads;
  for (int number = 0; auto& thread : threads) {
    thread = std::async(std::launch::async, work, ++number);
  }
  std::map<std::string, int> expected;
  for (auto& thread : threads) {
    for (const auto& id : thread.get()) ++expected[id];
  }
  std::map<std::string, int> listed;
  for (const auto& env : references.list_envs()) listed[env.spec.id] = env.references;
  EXPECT_EQ(listed, expected);
  envs.stop();
  references.stop();
  EXPECT_THAT(envs.list(), testing::IsEmpty());
  EXPECT_TRUE(tasks.wait_until_idle(Clock::now() + 60s));
}

using EvictionProperties = FolderTest;

TEST_F(EvictionProperties, TheStoreKeepsEntriesInUseAndThenTheMostRecentThatFit) {
  constexpr uint64_t kBytes = 1 << 18;
  constexpr size_t kRoom = 3;
  Tasks tasks;
  Store store(folder / "store", {kBytes * kRoom + kBytes * 2 / 3}, tasks, [](const Stored&) {});
  std::map<std::string, std::unique_ptr<Store::Lease>> held;
  Strings kept;  // The keys that the store should hold, least recently used first.
  Dice dice;
  for (int step = 0; step < 80; ++step) {
    const auto key = std::to_string(dice.below(6));
    if (held.erase(key) == 0) {
      auto lease = std::move(*store.open({"plugin", key, key}, {}));
      ASSERT_EQ(lease->ready(), contains(kept, key)) << step;
      if (!lease->ready()) {
        ASSERT_THAT(write_file(lease->path() / "data", std::string(kBytes, 'x')), IsOk());
      }
      ASSERT_THAT(lease->publish(), IsOk());
      if (dice.below(2) == 0) held[key] = std::move(lease);
    }
    std::erase(kept, key);
    kept.push_back(key);
    for (const auto& old : Strings(kept)) {
      if (kept.size() > kRoom && !held.contains(old)) std::erase(kept, old);
    }
    ASSERT_TRUE(tasks.wait_until_idle(Clock::now() + 60s));
    Strings found;
    for (const auto& entry : survey_store(folder / "store")) {
      found.push_back(entry.record.value_or(Record()).label);
    }
    ASSERT_THAT(found, testing::UnorderedElementsAreArray(kept)) << step;
  }
  held.clear();
  EXPECT_TRUE(tasks.wait_until_idle(Clock::now() + 60s));
}

}  // namespace
}  // namespace rayenv::agent
