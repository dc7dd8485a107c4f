# Builds against an installed tileweave: cmake -S examples/cpp -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX

cmake_minimum_required(VERSION 3.24)
project(tileweave_examples LANGUAGES CXX)

find_package(tileweave 0.1 REQUIRED)

add_executable(gemm gemm.cpp)
target_link_libraries(gemm PRIVATE tileweave::tileweave)

add_executable(run_artifact run_artifact.cpp)
target_link_libraries(run_artifact PRIVATE tileweave::runtime)

add_executable(simulate_artifact run_artifact.cpp)
target_compile_definitions(simulate_artifact PRIVATE SIMULATE)
target_link_libraries(simulate_artifact PRIVATE tileweave::simulator)
