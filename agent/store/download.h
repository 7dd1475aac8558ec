// Downloads from web servers and clouds.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <stop_token>

namespace rayenv::agent {

const Strings& remote_schemes();

// The node's Python does it, with the clients, and so the credentials, that Ray's agent would use.
Status download(const std::string& python, const std::string& uri, const fs::path& file,
                const std::stop_token& stop);

}  // namespace rayenv::agent
