#pragma once

namespace logitd::telemetry {

// Sends spdlog's lines and gRPC's to standard error, as text or as one JSON object a line.
void SetUpLogs(bool json);

}  // namespace logitd::telemetry
