#pragma once

#include <sys/types.h>

#include <cstdio>
#include <string>
#include <vector>

#include "tests/server/support/test_server.h"

namespace logitd::testing {

// One of the programs that lie beside this test's own, with its output and its errors on one pipe.
class Process {
 public:
  Process(const std::string& program, std::vector<std::string> arguments);
  ~Process();

  // The rest of the first line that holds `words`; empty if the output ends without them.
  std::string AwaitLine(const std::string& words);

  void Signal(int signal) const;

  // Reads the output to its end. Returns the exit code, or -1 for death by a signal.
  int Wait();

  [[nodiscard]] const std::string& output() const { return output_; }

 private:
  TempFolder temporary_;  // Its TMPDIR, where a killed server leaves its socket.
  pid_t id_ = 0;
  std::FILE* pipe_ = nullptr;
  std::string output_;
};

}  // namespace logitd::testing
