#include "plugins/shared/commands/shell.h"

#include "tests/unit/support.h"

namespace rayenv::shared {
namespace {

TEST(PlainWords, QuotesAndBackslashesAreResolved) {
  EXPECT_EQ(plain_words(" uv  run\t--with 'a>=1' \"b c\"d e\\ f ''"),
            (Strings{"uv", "run", "--with", "a>=1", "b cd", "e f", ""}));
  EXPECT_EQ(plain_words(R"('it'"'"'s $HOME')"), Strings{"it's $HOME"});
}

TEST(PlainWords, OtherShellSyntaxIsLeftToAShell) {
  for (const char* text : {"$HOME/python", "\"$A\"", "~/python", "a; b", "a\nb", "py*", "`a`",
                           "a 2>b", "'open", "a\\", "a #b", "a{1,2}"}) {
    EXPECT_EQ(plain_words(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace rayenv::shared
