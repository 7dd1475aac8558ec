// rayenv-interposer.so is in a template's LD_PRELOAD, and so in every forked worker. This is its
// record of what compiled code reads while a template loads. _worker/interposer.py collects it.
//
// The library is loaded into users' interpreters, so it needs nothing but libc.
#pragma once

#include <string_view>

namespace rayenv::interposer {

// Adds the record `prefix` + `text`, unless logging has stopped or the same record has just been
// added. It takes no lock and allocates nothing, since allocators call getenv and open as they
// start.
void log_record(std::string_view prefix, std::string_view text);

}  // namespace rayenv::interposer
