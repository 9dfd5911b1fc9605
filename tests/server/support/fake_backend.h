// The CPU back end behind a gate at which a test can hold calls, count them and make them fail.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "kernels/api/backend.h"
#include "kernels/cpu/backend.h"

namespace logitd::testing {

class Gate {
 public:
  using Effect = std::function<absl::Status(const Call&)>;

  void Hold() {
    const std::lock_guard lock(mutex_);
    held_ = true;
  }

  // From now on, `effect` follows each call and gives its status.
  void Release(Effect effect = nullptr) {
    const std::lock_guard lock(mutex_);
    held_ = false;
    effect_ = std::move(effect);
    changed_.notify_all();
  }

  void AwaitArrivals(int count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return arrivals_ >= count; });
  }

  void ForgetArrivals() {
    const std::lock_guard lock(mutex_);
    arrivals_ = 0;
  }

  int arrivals() {
    const std::lock_guard lock(mutex_);
    return arrivals_;
  }

  Effect Pass() {
    std::unique_lock lock(mutex_);
    ++arrivals_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !held_; });
    return effect_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool held_ = false;
  int arrivals_ = 0;
  Effect effect_;
};

inline absl::Status LoseDevice(const Call& /*call*/) { return absl::InternalError("dead context"); }

class FakeBackend final : public Backend {
 public:
  explicit FakeBackend(Gate& gate) : gate_(gate) {}

  [[nodiscard]] DeviceInfo Info() const override { return cpu_->Info(); }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane() override {
    return std::make_unique<GatedLane>(gate_, *cpu_->NewLane());
  }

 private:
  class GatedLane final : public Lane {
   public:
    GatedLane(Gate& gate, std::unique_ptr<Lane> lane) : gate_(gate), lane_(std::move(lane)) {}

    absl::Status Run(const Call& call) override {
      const Gate::Effect effect = gate_.Pass();
      const absl::Status status = lane_->Run(call);
      return effect ? effect(call) : status;
    }

   private:
    Gate& gate_;
    std::unique_ptr<Lane> lane_;
  };

  Gate& gate_;
  std::unique_ptr<Backend> cpu_ = cpu::NewBackend(1);
};

}  // namespace logitd::testing
