#include "agent/runner/relay.h"

#include <stdexcept>

#include "agent/loader/abi_text.h"

namespace rayenv::agent {
namespace {

using std::to_string;

// ---- The runner's end ----

// The reply's first text goes to `out`, and its second to `flag`.
rayenv_code ask(const rayenv_call* call, Strings request, const rayenv_sink* out = nullptr,
                uint32_t* flag = nullptr) {
  const auto& socket = *static_cast<const UniqueFd*>(call->host_data);
  if (!send_words(socket, std::move(request)).ok()) return RAYENV_CANCELLED;
  const auto reply = receive_words(socket);
  if (!reply.ok()) return RAYENV_CANCELLED;  // The agent has gone.
  const auto code = static_cast<rayenv_code>(number_in(reply->at(0)));
  if (code == RAYENV_OK && out != nullptr) give(out, reply->at(1));
  if (code == RAYENV_OK && flag != nullptr) *flag = static_cast<uint32_t>(number_in(reply->at(2)));
  return code;
}

// What a struct that is too small becomes, so that the real host refuses it in its own words.
template <class Struct>
Struct whole_or_blank(const Struct* given, bool is_whole) {
  Struct known{};
  if (is_whole)
    std::copy_n(reinterpret_cast<const char*>(given),
                std::min<uint64_t>(given->struct_size, sizeof(known)),
                reinterpret_cast<char*>(&known));
  known.struct_size = is_whole ? sizeof(known) : 0;
  return known;
}

rayenv_code relay_edit(const rayenv_call* call, const rayenv_edit* given) {
  const auto edit = whole_or_blank(given, RAYENV_HAS_MEMBER(*given, arg_count));
  Strings request{"edit",
                  to_string(edit.struct_size),
                  to_string(edit.kind),
                  to_string(edit.flags),
                  copy(edit.name),
                  copy(edit.value)};
  append(request, copy(edit.args, edit.arg_count));
  return ask(call, request);
}

rayenv_code relay_run(const rayenv_call* call, const rayenv_command* given,
                      const rayenv_sink* out) {
  const auto command = whole_or_blank(given, RAYENV_HAS_MEMBER(*given, flags));
  Strings request{"run",
                  to_string(command.struct_size),
                  out != nullptr ? "1" : "0",
                  to_string(command.flags),
                  copy(command.cwd),
                  to_string(command.arg_count)};
  append(request, copy(command.args, command.arg_count));
  append(request, copy(command.env, command.env_count));
  return ask(call, request, out);
}

rayenv_code relay_open(const rayenv_call* call, const rayenv_entry* given, const rayenv_sink* path,
                       uint32_t* ready) {
  const auto entry = whole_or_blank(given, RAYENV_HAS_MEMBER(*given, flags));
  return ask(call,
             {"open", to_string(entry.struct_size), copy(entry.key), copy(entry.label),
              to_string(entry.flags)},
             path, ready);
}

using Call = const rayenv_call*;
using Sink = const rayenv_sink*;

const void* relay_extension(Call /*call*/, rayenv_str name) {
  static constexpr rayenv_ext_run kRun{
      sizeof(kRun), relay_run, [](Call call, Sink out) { ask(call, {"get_job_env"}, out); }};
  static constexpr rayenv_ext_store kStore{
      sizeof(kStore),
      [](Call call, rayenv_str key, Sink path, uint32_t* ready) {
        const rayenv_entry entry{sizeof(entry), key, {}, 0};
        return relay_open(call, &entry, path, ready);
      },
      [](Call call, rayenv_str key) {
        return ask(call, {"publish", copy(key)});
      },
      relay_open, [](Call call, Sink path) { return ask(call, {"shelf"}, path); }};
  static constexpr rayenv_ext_fetch kFetch{
      sizeof(kFetch), [](Call call, rayenv_str uri, uint32_t flags, Sink path) {
        return ask(call, {"unpack", copy(uri), to_string(flags)}, path);
      }};
  const auto wanted = copy(name);
  if (wanted == RAYENV_EXT_RUN) return &kRun;
  if (wanted == RAYENV_EXT_STORE) return &kStore;
  if (wanted == RAYENV_EXT_FETCH) return &kFetch;
  return nullptr;
}

constexpr rayenv_host kRelay{sizeof(rayenv_host),
                             [](Call call, rayenv_str text) {
                               ask(call, {"set_error", copy(text)});
                             },
                             [](Call call, Sink out) { ask(call, {"get_error"}, out); },
                             [](Call call, uint32_t level, rayenv_str text) {
                               ask(call, {"log", to_string(level), copy(text)});
                             },
                             [](Call call, rayenv_str text) {
                               ask(call, {"notify", copy(text)});
                             },
                             [](Call call, uint32_t time) {
                               return ask(call, {"wait", to_string(time)});
                             },
                             relay_edit,
                             [](Call call, Sink out) { ask(call, {"get_launch"}, out); },
                             [](Call call, rayenv_str name, rayenv_str value) {
                               return ask(call, {"set_fact", copy(name), copy(value)});
                             },
                             [](Call call, rayenv_str name, Sink out) {
                               return ask(call, {"get_fact", copy(name)}, out);
                             },
                             [](Call call) { return ask(call, {"serve_every_worker"}); },
                             relay_extension,
                             [](Call call, uint32_t flags) {
                               return ask(call, {"follow", to_string(flags)});
                             },
                             [](Call call) { return ask(call, {"retire"}); }};

// ---- The agent's end ----

// One request. Reading past its end throws, since a plugin may have written anything to the socket.
class Served {
 public:
  Served(const Strings& words, Call call) : words_(words), call_(call), host_(*call->host) {}

  Strings reply() {
    const auto code = dispatch(words_.at(0));
    return {to_string(code), text_, to_string(flag_)};
  }

 private:
  rayenv_str text(size_t i) const { return view(words_.at(i)); }
  uint32_t number(size_t i) const { return static_cast<uint32_t>(number_in(words_.at(i))); }
  std::vector<rayenv_str> texts_from(size_t first) const {
    std::vector<rayenv_str> list;
    for (size_t i = first; i < words_.size(); ++i) list.push_back(text(i));
    return list;
  }
  template <class Table>
  const Table& extension(const char* name) const {
    return *static_cast<const Table*>(host_.extension(call_, view(name)));
  }

  rayenv_code dispatch(const std::string& verb) {
    const auto& store = extension<rayenv_ext_store>(RAYENV_EXT_STORE);
    if (verb == "wait") return host_.wait(call_, number(1));
    if (verb == "edit") return edit();
    if (verb == "set_fact") return host_.set_fact(call_, text(1), text(2));
    if (verb == "get_fact") return host_.get_fact(call_, text(1), &sink_);
    if (verb == "serve_every_worker") return host_.serve_every_worker(call_);
    if (verb == "follow") return host_.follow(call_, number(1));
    if (verb == "retire") return host_.retire(call_);
    if (verb == "run") return run();
    if (verb == "open") {
      const rayenv_entry entry{number(1), text(2), text(3), number(4)};
      return store.open_entry(call_, &entry, &sink_, &flag_);
    }
    if (verb == "shelf") return store.shelf(call_, &sink_);
    if (verb == "publish") return store.publish(call_, text(1));
    if (verb == "unpack") {
      return extension<rayenv_ext_fetch>(RAYENV_EXT_FETCH)
          .unpack(call_, text(1), number(2), &sink_);
    }
    if (verb == "set_error") {
      host_.set_error(call_, text(1));
    } else if (verb == "get_error") {
      host_.get_error(call_, &sink_);
    } else if (verb == "log") {
      host_.log(call_, number(1), text(2));
    } else if (verb == "notify") {
      host_.notify(call_, text(1));
    } else if (verb == "get_launch") {
      host_.get_launch(call_, &sink_);
    } else if (verb == "get_job_env") {
      extension<rayenv_ext_run>(RAYENV_EXT_RUN).get_job_env(call_, &sink_);
    } else {
      throw std::out_of_range("no such service");
    }
    return RAYENV_OK;
  }

  rayenv_code edit() const {
    const auto args = texts_from(6);
    const rayenv_edit edit{number(1), number(2),   number(3),  text(4),
                           text(5),   args.data(), args.size()};
    return host_.edit(call_, &edit);
  }

  rayenv_code run() {
    const auto rest = texts_from(6);
    const size_t count = std::min<size_t>(number(5), rest.size());
    const rayenv_command command{number(1),           rest.data(), count,    rest.data() + count,
                                 rest.size() - count, text(4),     number(3)};
    return extension<rayenv_ext_run>(RAYENV_EXT_RUN)
        .run(call_, &command, number(2) != 0 ? &sink_ : nullptr);
  }

  const Strings& words_;
  Call call_;
  const rayenv_host& host_;
  std::string text_;
  uint32_t flag_ = 0;
  rayenv_sink sink_{&text_, [](void* context, rayenv_str part) {
                      *static_cast<std::string*>(context) += copy(part);
                    }};
};

}  // namespace

void relay_host(rayenv_call& call, UniqueFd& socket) {
  call.host = &kRelay;
  call.host_data = &socket;
}

Result<Strings> serve_relayed(const Strings& request, const rayenv_call* call) {
  try {
    return Served(request, call).reply();
  } catch (const std::out_of_range&) {
    return error("it sent a request that makes no sense");
  }
}

}  // namespace rayenv::agent
