#include <nlohmann/json.hpp>

#include "core/support/error.h"
#include "remote/wire.h"

// The two ends may be different builds, so a change here needs a new version in wire.cpp.

namespace megaloom {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Study, graph, batch, context, device, toolchain, generator, source, routing)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Precision, quantize, kv_cache)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Origin, label, argument, layers, weight, bytes_per_us, precision)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, knobs, verdict, detail, samples_us, changes, scaled_us, incumbent_us,
                                   predicted_us, host, created_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Database::Winner, knobs, median_us, floor_us, trace)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StudyUpdate, key, origin, trials, winners, draft_lengths)

namespace remote {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Argument, flag, value, is_path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, arguments, working_folder, inputs, outputs, bundle, database)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, exit_code, error, printed, outputs, bundle)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, notices, updates, results)

namespace {

std::string packed(const nlohmann::json& message) {
  std::string bytes;
  nlohmann::json::to_msgpack(message, bytes);
  return bytes;
}

template <class Message>
Message unpacked(const std::string& bytes) {
  try {
    return nlohmann::json::from_msgpack(bytes).get<Message>();
  } catch (const nlohmann::json::exception& error) {
    throw EnvironmentError("a message was damaged on its way through the command of --remote: {}", error.what());
  }
}

}  // namespace

std::string encode(const Request& request) { return packed(request); }
std::string encode(const Report& report) { return packed(report); }
Request decode_request(const std::string& bytes) { return unpacked<Request>(bytes); }
Report decode_report(const std::string& bytes) { return unpacked<Report>(bytes); }

}  // namespace remote
}  // namespace megaloom
