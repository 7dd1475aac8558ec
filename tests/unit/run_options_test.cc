#include "plugins/container/run_options.h"

#include "tests/unit/support.h"

namespace rayenv::container {
namespace {

Result<RunOptions> parse(const Strings& items) {
  return RunOptions::parse(items, {{"DIR", "/a b"}, {"X1", "$DIR"}}, "run_options");
}

TEST(RunOptions, BothOfRaysSpellingsGiveTheSameArguments) {
  const Strings expected{"-v", "/a b:/data", "--label=a b"};
  EXPECT_EQ(parse({"-v", "$DIR:/data", "--label=a b"})->for_run(), expected);
  EXPECT_EQ(parse({"-v ${DIR}:/data  --label='a b'"})->for_run(), expected);
  EXPECT_EQ(parse({"--shm-size=1g --init", "-eA=b"})->for_run(),
            (Strings{"--shm-size=1g", "--init", "-e", "A=b"}));
}

TEST(RunOptions, NothingIsRunOrExpandedTwice) {
  EXPECT_EQ(parse({"-e", "A=$(id) `id` $$DIR $X1 $NONE$ $1", "-e 'B=$DIR'"})->for_run(),
            (Strings{"-e", "A=$(id) `id` $DIR $DIR $ $1", "-e", "B=$DIR"}));
}

TEST(RunOptions, ImageOptionsGoToThePull) {
  const auto options = parse({"--creds", "a:b", "--tls-verify=false", "--pull", "always", "--rm"});
  EXPECT_EQ(options->for_pull(), (Strings{"--creds", "a:b", "--tls-verify=false"}));
  EXPECT_EQ(options->for_run(), Strings{"--rm"});
  EXPECT_EQ(options->values({"--pull"}), Strings{"always"});
}

TEST(RunOptions, OptionsThatIdentifyAContainerGoOnlyToWorkers) {
  const Strings items{"--name", "a", "--replace", "--init", "--cidfile=/b", "--restart", "always"};
  EXPECT_EQ(parse(items)->for_run(), items);
  EXPECT_EQ(parse(items)->for_setup(), Strings{"--init"});
  EXPECT_EQ(parse(items)->for_pull(), Strings());
}

TEST(RunOptions, AWorkerStaysInTheForeground) {
  EXPECT_EQ(parse({"-d", "--detach=true", "-dit", "--detach-keys=a"})->for_run(),
            (Strings{"-it", "--detach-keys=a"}));
}

TEST(RunOptions, AValueThatHoldsFlagsIsSplitOnlyWhereRaySplitsIt) {
  const Strings items{"--env=ARGS=a --fast"};
  EXPECT_EQ(parse(items)->for_run(), items);
  EXPECT_EQ(RunOptions::parse(items, {}, "run_options", true)->for_run(),
            (Strings{"--env=ARGS=a", "--fast"}));
}

TEST(RunOptions, BadOptionsAreRefusedWithTheCause) {
  EXPECT_THAT(parse({"--rm", "-e 'A"}).status(), FailsWith("run_options[1] has a quote"));
  EXPECT_THAT(parse({"-e", "${A:-b}"}).status(), FailsWith("run_options[1] has a ${"));
  EXPECT_THAT(parse({"--rm", "--"}).status(), FailsWith("cannot have --"));
  EXPECT_THAT(parse({"other/image"}).status(), FailsWith("must start with a flag"));
}

}  // namespace
}  // namespace rayenv::container
