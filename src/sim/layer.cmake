# An unoptimised simulator is too slow to test with, and contracting a*b+c would change the bits of its results.
target_compile_options(tileweave_sim PRIVATE -O2 -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(TARGET sim_tests)
  target_link_libraries(sim_tests PRIVATE tileweave_codegen)
endif()
