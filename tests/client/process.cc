#include "process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <utility>

namespace logitd::testing {

Process::Process(const std::string& program, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   std::filesystem::read_symlink("/proc/self/exe").replace_filename(program));
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  std::string temporary = "TMPDIR=" + temporary_.Path("");
  std::vector<char*> environment = {temporary.data()};  // The first of a name counts.
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  const int error = posix_spawn(&id_, argv[0], &actions, nullptr, argv.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) throw std::runtime_error("cannot run " + arguments[0]);
  pipe_ = fdopen(ends[0], "r");
}

Process::~Process() {
  if (id_ != 0) {
    Signal(SIGKILL);
    Wait();
  }
  std::fclose(pipe_);
}

std::string Process::AwaitLine(const std::string& words) {
  size_t line = output_.size();
  for (int next = std::fgetc(pipe_); next != EOF; next = std::fgetc(pipe_)) {
    output_ += static_cast<char>(next);
    if (next != '\n') continue;
    const size_t found = output_.find(words, std::exchange(line, output_.size()));
    if (found == std::string::npos) continue;
    return output_.substr(found + words.size(), line - 1 - found - words.size());
  }
  return "";
}

void Process::Signal(int signal) const {
  if (id_ != 0) kill(id_, signal);
}

int Process::Wait() {
  for (int next = std::fgetc(pipe_); next != EOF; next = std::fgetc(pipe_)) {
    output_ += static_cast<char>(next);
  }
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace logitd::testing
