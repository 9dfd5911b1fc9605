// Gives logitd and logitctl the same --help and --version.
#pragma once

#include <string>
#include <vector>

#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"

namespace logitd::flags {

struct Program {
  std::string name;
  std::string usage;
  std::string source;  // The __FILE__ whose flags --help lists.
};

// Sets the flags, and returns the other arguments.
inline std::vector<std::string> Parse(const Program& program, int argc, char** argv) {
  absl::SetProgramUsageMessage(program.usage);
  absl::FlagsUsageConfig config;
  config.contains_help_flags = [program](absl::string_view file) { return file == program.name; };
  config.version_string = [program] { return program.name + " " LOGITD_VERSION "\n"; };
  config.normalize_filename = [program](absl::string_view file) {
    return file == program.source ? program.name : std::string(file);
  };
  absl::SetFlagsUsageConfig(config);
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  return {arguments.begin() + 1, arguments.end()};
}

}  // namespace logitd::flags
