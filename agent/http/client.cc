#include "agent/http/client.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "agent/ray/rpc.h"

namespace rayenv::agent {

Result<HttpResponse> send_request(const HttpRequest& request, uint16_t port) {
  namespace asio = boost::asio;
  namespace http = boost::beast::http;
  using ErrorCode = boost::system::error_code;
  constexpr auto kTimeout = std::chrono::seconds(8);
  constexpr uint64_t kLargestBody = uint64_t{64} << 20;

  const auto place = with_port(request.host, std::to_string(port));
  http::request<http::string_body> message(http::string_to_verb(request.method), request.path, 11,
                                           request.body);
  message.set(http::field::host, place);
  if (!request.authorization.empty())
    message.set(http::field::authorization, request.authorization);
  message.prepare_payload();
  boost::beast::flat_buffer buffer;
  http::response_parser<http::string_body> parser;
  parser.body_limit(kLargestBody);

  asio::io_context io;
  asio::ip::tcp::socket socket(io);
  ErrorCode outcome;
  const auto addresses =
      asio::ip::tcp::resolver(io).resolve(request.host, std::to_string(port), outcome);
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  const auto done = [&](ErrorCode problem, const auto&) { outcome = problem; };
  const auto await = [&] {
    outcome = asio::error::timed_out;
    io.restart();
    io.run_until(deadline);
    return !outcome;
  };
  const auto failure = [&] {
    return error("cannot reach the node's agent at " + place + ": " + outcome.message());
  };
  if (outcome) return failure();
  asio::async_connect(socket, addresses, done);
  if (!await()) return failure();
  http::async_write(socket, message, done);
  if (!await()) return failure();
  http::async_read(socket, buffer, parser, done);
  if (!await()) return failure();
  return HttpResponse{parser.get().result_int(), std::move(parser.get().body())};
}

}  // namespace rayenv::agent
