#include "nvidia/codegen/nvrtc.h"

#include <gtest/gtest.h>

#include "nvidia/codegen/nvcc_flags.h"
#include "support/error.h"

namespace tileweave::codegen {
namespace {

using Words = std::vector<std::string>;
constexpr const char* kSource = "extern \"C\" __global__ void fill(int* out) { *out = VALUE; }";

TEST(Nvrtc, AssemblingGivesACubinAndTheRegisterCount) {
  const NvrtcResult result = compile_cuda({.source = kSource, .arch = "sm_90a", .flags = {"-O3 -DVALUE=4711"}});
  EXPECT_NE(result.ptx.find("4711"), std::string::npos);
  EXPECT_EQ(result.cubin.substr(1, 3), "ELF");
  EXPECT_NE(result.log.find("registers"), std::string::npos);
}

TEST(Nvrtc, WithoutAssemblingOnlyPtxComesBack) {
  const NvrtcResult result =
      compile_cuda({.source = kSource, .arch = "sm_80", .assemble = false, .flags = {"-D", "VALUE=1"}});
  EXPECT_NE(result.ptx.find(".target sm_80"), std::string::npos);
  EXPECT_TRUE(result.cubin.empty());
}

TEST(Nvrtc, AFailureCarriesTheLog) {
  try {
    compile_cuda({.source = kSource, .arch = "sm_90"});
    FAIL();
  } catch (const CompileError& error) {
    EXPECT_NE(error.message().find("\"VALUE\" is undefined"), std::string::npos);
  }
}

TEST(NvccFlags, EachSpellingOfAValueIsUnderstood) {
  EXPECT_EQ(translate_nvcc_flags({"-I/a b", "-I", "/c", "-maxrregcount 64", "--ptxas-options=-v,-O2", "-Xptxas -v"}),
            (Words{"--include-path=/a b", "--include-path=/c", "--maxrregcount=64", "--ptxas-options=-v",
                   "--ptxas-options=-O2", "--ptxas-options=-v"}));
}

TEST(NvccFlags, SpareSpacesDoNotCount) {
  EXPECT_EQ(translate_nvcc_flags({"  -DN=4  -w ", " "}), (Words{"--define-macro=N=4", "--disable-warnings"}));
}

TEST(NvccFlags, ThoseForWarningsAndTheHostAreDropped) {
  EXPECT_EQ(translate_nvcc_flags({"-Wno-deprecated-declarations -Werror all-warnings", "-lcuda", "-L", "/lib", "-DN"}),
            (Words{"--define-macro=N"}));
}

TEST(NvccFlags, UnknownAndIncompleteFlagsAreErrors) {
  EXPECT_THROW(translate_nvcc_flags({"--frobnicate"}), CompileError);
  EXPECT_THROW(translate_nvcc_flags({"-D"}), CompileError);
}

}  // namespace
}  // namespace tileweave::codegen
