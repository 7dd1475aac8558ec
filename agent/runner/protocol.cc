#include "agent/runner/protocol.h"

#include <sys/socket.h>

#include <cstring>

#include "agent/ipc/message.h"
#include "agent/loader/abi_text.h"

namespace rayenv::agent {
namespace {

// Goes before a NUL or itself, which is then written as a digit.
constexpr char kEscape = '\1';

constexpr std::array kTexts{&Description::name,          &Description::version,
                            &Description::abi,           &Description::fields,
                            &Description::options,       &Description::field_schemas,
                            &Description::options_schema};
constexpr std::array kInputTexts{
    &rayenv_call::options,     &rayenv_call::spec,      &rayenv_call::runtime_env,
    &rayenv_call::env_id,      &rayenv_call::job_id,    &rayenv_call::worker_id,
    &rayenv_call::worker_type, &rayenv_call::language,  &rayenv_call::grant,
    &rayenv_call::entry_key,   &rayenv_call::entry_path};
constexpr std::array kInputNumbers{&rayenv_call::idle, &rayenv_call::put_pending_bytes,
                                   &rayenv_call::put_total_bytes};

// One byte, with room for one descriptor beside it.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> room{};
  msghdr message{nullptr, 0, &data, 1, room.data(), room.size(), 0};
};

}  // namespace

Status send_words(const UniqueFd& socket, Strings words) {
  for (auto& word : words) {
    std::string escaped;
    for (const char c : word) {
      if (c == '\0' || c == kEscape) escaped += kEscape;
      escaped += c == '\0' ? '0' : c == kEscape ? '1' : c;
    }
    word = std::move(escaped);
  }
  return send_message(socket, words);
}

Result<Strings> receive_words(const UniqueFd& socket, uint32_t largest_bytes) {
  RAYENV_ASSIGN(words, receive_message(socket, largest_bytes));
  for (auto& word : words) {
    size_t size = 0;
    for (size_t i = 0; i < word.size(); ++i) {
      word[size++] = word[i] != kEscape ? word[i] : word[++i] == '0' ? '\0' : kEscape;
    }
    word.resize(size);
  }
  return std::move(words);
}

Result<SocketPair> make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return system_error("cannot make a socket");
  }
  return SocketPair{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

Status send_socket(const UniqueFd& control, const UniqueFd& socket) {
  Envelope envelope;
  auto* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  const int fd = socket.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
  while (::sendmsg(control.get(), &envelope.message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) return system_error("cannot send");
  }
  return {};
}

std::optional<UniqueFd> receive_socket(const UniqueFd& control) {
  Envelope envelope;
  ssize_t count = 0;
  do {
    count = ::recvmsg(control.get(), &envelope.message, MSG_CMSG_CLOEXEC);
  } while (count < 0 && errno == EINTR);
  if (count <= 0) return std::nullopt;
  int fd = -1;
  if (auto* header = CMSG_FIRSTHDR(&envelope.message))
    std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
  return UniqueFd(fd);
}

int64_t number_in(const std::string& word) {
  return static_cast<int64_t>(std::strtoull(word.c_str(), nullptr, 10));
}

Strings pack_description(const Description& description) {
  Strings words{"ok", std::to_string(description.priority), std::to_string(description.hooks)};
  for (const auto member : kTexts) words.push_back(description.*member);
  return words;
}

Result<Description> unpack_description(const Strings& words) {
  if (words.size() != 3 + kTexts.size()) return error(words.back());
  Description description;
  description.priority = number_in(words[1]);
  description.hooks = static_cast<uint64_t>(number_in(words[2]));
  auto word = words.begin() + 3;
  for (const auto member : kTexts) description.*member = *word++;
  return description;
}

Strings pack_call(Hook hook, const rayenv_call& call) {
  Strings words{std::to_string(static_cast<int>(hook)), std::to_string(call.pid)};
  for (const auto member : kInputTexts) words.push_back(copy(call.*member));
  for (const auto member : kInputNumbers) words.push_back(std::to_string(call.*member));
  return words;
}

Result<std::pair<Hook, rayenv_call>> unpack_call(const Strings& words) {
  if (words.size() != 2 + kInputTexts.size() + kInputNumbers.size()) {
    return error("the agent and the runner are of different versions");
  }
  rayenv_call call{};
  call.struct_size = sizeof(call);
  call.pid = number_in(words[1]);
  auto word = words.begin() + 2;
  for (const auto member : kInputTexts) call.*member = view(*word++);
  for (const auto member : kInputNumbers) call.*member = static_cast<uint64_t>(number_in(*word++));
  return std::pair(static_cast<Hook>(number_in(words[0])), call);
}

}  // namespace rayenv::agent
