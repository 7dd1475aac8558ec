#include <rayenv/value.hpp>

#include "tests/unit/support.h"

namespace rayenv {
namespace {

TEST(Quantity, SizesReadAsPeopleTypeThem) {
  for (const char* text :
       {"536870912", "512Mi", "512M", "512m", "512 MB", "0.5 GiB", " 524288k ", "5.36870912e8"}) {
    EXPECT_EQ(parse_size(text).value_or(0), 536870912U) << text;
  }
}

TEST(Quantity, TextThatIsNotASizeIsRefused) {
  for (const char* text : {"", "Mi", "-1", "1,5G", "12 cows", "nan", "inf", "1e30", "5i", "1GG"}) {
    EXPECT_THAT(parse_size(text).status(), FailsWith("is not a size")) << text;
  }
}

TEST(Quantity, CpusReadAsNumbersOrThousandths) {
  EXPECT_EQ(parse_cpus("0.5").value_or(0), 0.5);
  EXPECT_EQ(parse_cpus("500m").value_or(0), 0.5);
  EXPECT_THAT(parse_cpus("50%").status(), FailsWith("'50%' is not an amount of CPU"));
}

TEST(Quantity, FormatsSizesAndNumbersBriefly) {
  EXPECT_EQ(format_size(512), "512B");
  EXPECT_EQ(format_size(uint64_t{3} << 29), "1.5GiB");
  EXPECT_EQ(format_number(0.1 + 0.2), "0.3");
}

TEST(Text, NearestSuggestsANameOnlyForATypo) {
  const Strings known{"cgroup", "env_vars", "pip"};
  EXPECT_EQ(nearest("cgroups", known), "cgroup");
  EXPECT_EQ(nearest("ENV_VAR", known), "env_vars");
  EXPECT_EQ(nearest("mpi_config", known), "");
}

TEST(Value, ErrorsGiveThePathAndTheTypeButNotTheValue) {
  const auto json = Json::parse(R"({"list": ["a", 12345], "count": 1.5})");
  const Value value(json, "field");
  EXPECT_EQ(value["list"].strings().status().message(),
            "field.list[1] must be a string, but is a number");
  EXPECT_EQ(value["none"]["deeper"].boolean().status().message(),
            "field.none.deeper must be true or false, but is missing");
  EXPECT_THAT(value["count"].integer(0, 9).status(), FailsWith("a whole number from 0 to 9"));
  EXPECT_THAT(value.only_keys({"lists", "count"}), FailsWith("did you mean 'lists'?"));
}

}  // namespace
}  // namespace rayenv
