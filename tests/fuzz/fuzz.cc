#include "tests/fuzz/fuzz.h"

#include "agent/ipc/socket.h"

namespace rayenv {

std::string with_nuls(std::string input) {
  std::ranges::replace(input, '|', '\0');
  return input;
}

UniqueFd socket_with(const std::string& body) {
  auto pair = std::move(*agent::make_socket_pair());
  // A body that starts with '!' supplies its own size prefix, which may be wrong.
  const auto size = static_cast<uint32_t>(body.size());
  const std::string head(reinterpret_cast<const char*>(&size), sizeof(size));
  expect(write_all(pair.ours.get(), body.starts_with('!') ? body.substr(1) : head + body),
         "the socket takes the input");
  return std::move(pair.theirs);
}

}  // namespace rayenv

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rayenv::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
