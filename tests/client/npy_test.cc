#include "client/cli/npy.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/wire/tensor.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using ::testing::ElementsAre;

template <typename T>
std::string Data(std::vector<T> values, bool big_endian = false) {
  std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  for (auto at = bytes.begin(); big_endian && at != bytes.end(); at += sizeof(T)) {
    std::reverse(at, at + sizeof(T));
  }
  return bytes;
}

std::string Npy(const char* descr, const char* shape, const std::string& data, bool fortran = false,
                char version = 1) {
  const std::string header =
      absl::StrCat("{'descr': '", descr, "', 'fortran_order': ", fortran ? "True" : "False",
                   ", 'shape': ", shape, ", }\n");
  std::string start = {version, 0, static_cast<char>(header.size()), 0};
  start.resize(version == 1 ? 4 : 6);
  return absl::StrCat(cli::kNpyMagic, start, header, data);
}

v1::Tensor Spelled(const std::string& file, bool is_bf16 = false) {
  return wire::Spell(wire::View(cli::ParseNpy(file, is_bf16).value(), "").value());
}

TEST(NpyTest, EveryWayOfSavingAMatrixReadsTheSame) {
  const std::string floats = Data<float>({1, 2, 3, 4, 5, 6});
  const std::string files[] = {
      Npy("<f4", "(2, 3)", floats),
      Npy("<f4", "(2, 3)", floats, false, 2),
      Npy("<f4", "(2, 3)", floats, false, 3),
      Npy("<f4", "(2, 1, 3)", floats),
      Npy("<f4", "(1, 2, 3)", floats),
      Npy(">f4", "(2, 3)", Data<float>({1, 2, 3, 4, 5, 6}, true)),
      Npy("<f4", "(2, 3)", Data<float>({1, 4, 2, 5, 3, 6}), true),
      Npy(">f8", "(2, 3)", Data<double>({1 + 1e-12, 4, 2, 5, 3, 6}, true), true),
      Npy("<f2", "(2, 3)", Data<uint16_t>({0x3C00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600})),
  };
  for (const std::string& file : files) {
    const v1::Tensor tensor = Spelled(file);
    EXPECT_THAT(tensor.shape(), ElementsAre(2, 3)) << file;
    EXPECT_THAT(tensor.floats().values(), ElementsAre(1, 2, 3, 4, 5, 6)) << file;
  }
  EXPECT_THAT(Spelled(Npy("<f4", "(6,)", floats)).shape(), ElementsAre(6));
}

TEST(NpyTest, Bf16IsReadOnRequestAndWrittenAsF32) {
  const std::string file = Npy("|V2", "(2,)", Data<uint16_t>({0x3F80, 0xC000}));
  EXPECT_THAT(Spelled(file, true).floats().values(), ElementsAre(1, -2));
  EXPECT_THAT(Spelled(cli::FormatNpy(*cli::ParseNpy(file, true))).floats().values(),
              ElementsAre(1, -2));
}

TEST(NpyTest, RefusalsNameTheCause) {
  const std::string four = Data<float>({1, 2, 3, 4});
  const std::pair<std::string, const char*> cases[] = {
      {Npy("<f4", "(5,)", four), "cut short"},
      {Npy("<f4", "(3,)", four), "more than one array"},
      {Npy("<f4", "(4611686018427387905, 4)", four), "cut short"},
      {Npy("<f4", "(2, 2, 1)", four), "save one step"},
      {Npy("<f4", "(-2, -2)", four), "whole numbers"},
      {Npy("<f4", "()", four), "single number"},
      {Npy("|O", "(2,)", four), "dtype '|O'"},
      {Npy("<V2", "(8,)", four), "--dtype=bf16"},
      {Npy("<f4", "(4,)", four, false, 4), "version 4"},
  };
  for (const auto& [file, words] : cases) {
    EXPECT_THAT(cli::ParseNpy(file).status(), Fails(absl::StatusCode::kInvalidArgument, words));
  }
  const std::string whole = Npy("<f4", "(4,)", four);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(cli::ParseNpy(whole.substr(0, size)).ok()) << size;
  }
}

}  // namespace
}  // namespace logitd::testing
