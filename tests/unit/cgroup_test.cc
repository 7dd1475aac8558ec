#include "plugins/cgroup/kernel/settings.h"
#include "plugins/cgroup/policy/cores.h"
#include "plugins/cgroup/policy/request.h"
#include "plugins/cgroup/policy/reuse.h"
#include "plugins/cgroup/policy/shares.h"
#include "tests/unit/support.h"

namespace rayenv::cgroup {
namespace {

constexpr ResourceControl kSoft{.enable = true};
constexpr ResourceControl kStrict{
    .enable = true, .cpu_strict_usage = true, .memory_strict_usage = true};
constexpr Grant kGrant{2, 512.0 * kMebibyte};

Limits limits(const char* json) {
  const auto read = read_limits(Value(Json::parse(json), "cgroup"), {0, 1, 2, 3});
  EXPECT_THAT(read.status(), IsOk());
  return read.value_or({});
}

TEST(CgroupField, ReadsAmountsAsPeopleTypeThem) {
  for (const std::string size : {"536870912", R"("512Mi")", R"("512M")", R"("0.5 GiB")"}) {
    EXPECT_EQ(limits((R"({"memory": )" + size + "}").c_str()).memory, 512 * kMebibyte);
  }
  EXPECT_EQ(limits(R"({"cpu": "500m"})"), limits(R"({"cpu": 0.5})"));
  EXPECT_EQ(limits(R"({"cpu": 0.01, "cpuset": [3, "0 - 1"], "pids": "9"})").describe(),
            "cpu 0.01, pids 9, cpuset 0-1,3");
  EXPECT_EQ(limits(R"({"devices": ["/dev/null:wr"], "cpu": null})").describe(),
            "devices [/dev/null:rw]");
  EXPECT_TRUE(limits("{}").empty());
}

TEST(CgroupPolicy, TheFieldWinsOverTheGrantAndTheGrantOverTheDefault) {
  const Policy policy{{limits(R"({"cpu": 1, "memory": "64Mi", "pids": 50})")}, {}};
  const auto decided = [&](const Request& request, const Grant& grant) {
    return policy.decide(request, grant).limits.describe();
  };
  EXPECT_EQ(decided({}, kGrant), "cpu 1, memory 64MiB, pids 50");
  EXPECT_EQ(decided({{}, kSoft}, kGrant), "cpu_weight 200, memory_low 512MiB, pids 50");
  EXPECT_EQ(decided({{}, kSoft}, {.cpus = 0.5}), "cpu_weight 50, memory 64MiB, pids 50");
  EXPECT_EQ(decided({limits(R"({"cpu": 3})"), kStrict}, kGrant),
            "cpu 3, cpu_weight 200, memory 512MiB, pids 50");
  EXPECT_TRUE(policy.cap_varies({{}, kSoft}));
  EXPECT_FALSE(policy.cap_varies({limits(R"({"memory": "1G"})"), kStrict}));
}

TEST(CgroupPolicy, ACeilingRefusesAHigherFieldAndCapsAllOtherLimits) {
  const Policy policy{{}, limits(R"({"cpu": 1, "cpu_weight": 150, "memory": "64Mi", "cpuset": "0-1",
                                 "devices": ["/dev/null:r"]})")};
  const auto decision = policy.decide({{}, kStrict}, kGrant);
  EXPECT_EQ(decision.limits, policy.ceiling);
  EXPECT_EQ(decision.memory_source, "the node's ceiling");
  EXPECT_EQ(decision.whole_cpus, 1);
  EXPECT_FALSE(policy.decide({}, {}).limits.cpu_weight);

  EXPECT_THAT(policy.check(policy.ceiling, "cgroup"), IsOk());
  for (const char* passing : {R"({"cpu": 1.01})", R"({"cpu_weight": 151})",
                              R"({"memory_swap": "1Mi"})", R"({"cpuset": "1-2"})",
                              R"({"devices": ["/dev/null"]})", R"({"devices": ["/dev/zero:r"]})"}) {
    EXPECT_THAT(policy.check(limits(passing), "cgroup"), FailsWith("this node's ceiling is"));
  }
}

TEST(CgroupPolicy, ASwapCeilingGivesNoSwapToACappedWorker) {
  const Policy policy{{}, limits(R"({"memory": "1Gi", "memory_swap": "200Mi"})")};
  EXPECT_EQ(policy.decide({{}, kStrict}, {.memory_bytes = 16.0 * kMebibyte}).limits.describe(),
            "memory 16MiB");
  EXPECT_EQ(policy.decide({}, {}).limits, policy.ceiling);
}

TEST(CgroupPolicy, ADefaultMemoryHighMakesTheCapVaryBetweenGrants) {
  EXPECT_TRUE((Policy{{limits(R"({"memory_high": "16Mi"})")}, {}}.cap_varies({{}, kSoft})));
  EXPECT_FALSE(Policy().cap_varies({{}, kSoft}));
}

TEST(CgroupPolicy, AnUnsetCpuWeightFollowsTheGrant) {
  const Request capped{limits(R"({"memory": "1Gi"})")};
  EXPECT_EQ(Policy().decide(capped, kGrant).cpu_weight, 200);
  EXPECT_EQ(Policy().decide(capped, {}).cpu_weight, 100);
  EXPECT_EQ(Policy().decide({limits(R"({"cpu_weight": 7})")}, kGrant).cpu_weight, 7);
  EXPECT_EQ((Policy{{}, limits(R"({"cpu_weight": 150})")}.decide(capped, kGrant).cpu_weight), 150);
}

TEST(CgroupShares, TheNodeKeepsTheCpusThatNoBusyWorkerHolds) {
  using Weights = std::pair<uint64_t, uint64_t>;
  ShareTable table(64);
  const auto weights = [&](const char* worker, const Claim& claim) {
    const auto shares = table.update(worker, claim);
    return Weights(shares.workers_cpu_weight, shares.node_cpu_weight);
  };
  EXPECT_EQ(weights("a", {.granted_cpus = 8, .cpu_weight = 800}), Weights(800, 5600));
  EXPECT_EQ(weights("no grant", {}), Weights(900, 5600));
  table.remove("no grant");
  EXPECT_EQ(weights("b", {.granted_cpus = 56, .cpu_weight = 5600}), Weights(6400, 300));
  EXPECT_EQ(weights("b", {.granted_cpus = 56, .cpu_weight = 5600, .is_busy = false}),
            Weights(800, 5600));
  EXPECT_EQ(weights("a", {.granted_cpus = 8, .cpu_weight = 800, .is_busy = false}),
            Weights(5600, 6400));
}

TEST(CgroupShares, MemoryLowAddsUpAndTheLargestIoWeightCounts) {
  ShareTable table(2);
  EXPECT_EQ(table.update("a", {.memory_low = 5, .io_weight = 10}).workers_io_weight, 10);
  const auto shares = table.update("b", {.memory_low = 7, .is_busy = false});
  EXPECT_EQ(shares.workers_memory_low, 12);
  EXPECT_EQ(shares.workers_io_weight, 100);
  EXPECT_EQ(table.update("c", {.memory_low = UINT64_MAX}).workers_memory_low, INT64_MAX);
}

TEST(CgroupSettings, AControlFileMatchesOnlyIfItShowsTheExactValue) {
  const Setting quota{"cpu", "cpu", "cpu.max", "100000 100000"};
  EXPECT_TRUE(shows("100000 100000\n", quota));
  EXPECT_FALSE(shows("max 100000\n", quota));
  EXPECT_FALSE(shows("100000 50000\n", quota));
  const Setting rate{"io_write", "io", "io.max", "8:0 wbps=2048"};
  EXPECT_TRUE(shows("7:0 rbps=1 wbps=1\n8:0 rbps=max wbps=2048\n", rate));
  EXPECT_FALSE(shows("7:0 rbps=1 wbps=2048\n8:0 rbps=2048 wbps=max\n", rate));
}

TEST(CgroupCores, AWorkerGetsItsPreferredCoresAndWorkersWithoutCoresShare) {
  Cores cores({0, 1, 2, 3});
  EXPECT_TRUE(cores.claim("a", 2));
  EXPECT_TRUE(cores.claim("b", 1, {0}));
  EXPECT_FALSE(cores.claim("c", 2));
  EXPECT_EQ(cores.of("a"), CpuSet({2, 3}));
  EXPECT_EQ(cores.of("b"), CpuSet({0}));
  EXPECT_EQ(cores.of("c"), CpuSet({1}));
  EXPECT_TRUE(cores.claim("b", 2));
  EXPECT_EQ(cores.of("c"), cores.all());
}

TEST(CgroupReuse, AGrownWorkerIsKeptOnlyWhileItFitsEveryCapSeen) {
  Reuse reuse;
  const auto replaced = [&](const char* kind, uint64_t held) {
    return reuse.must_replace(kind, held * kMebibyte, 50 * kMebibyte);
  };
  reuse.note_cap("a", 500 * kMebibyte);
  EXPECT_FALSE(replaced("a", 60));
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(replaced("a", 200));
  EXPECT_FALSE(replaced("a", 200));
  EXPECT_TRUE(replaced("b", 200));
  reuse.note_cap("a", 150 * kMebibyte);
  EXPECT_TRUE(replaced("a", 200));
}

}  // namespace
}  // namespace rayenv::cgroup
