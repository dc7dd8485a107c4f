#pragma once

#include <tileweave/runtime.h>

#include <cstdio>
#include <vector>

/// Small whole numbers, so that every sum of products is exact.
inline tw::Tensor matrix(const tw::Device& device, int64_t rows, int64_t columns) {
  std::vector<double> values(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) values[i] = static_cast<double>(i * i % 7 % 3 - 1);
  tw::Tensor tensor(device, tw::DType::Float16, {rows, columns});
  tensor.write(values);
  return tensor;
}

/// Whether `artifact` multiplies two float16 matrices as plain loops do.
inline bool multiplies(const tw::Artifact& artifact, const tw::Device& device, int64_t m, int64_t n, int64_t k) {
  const tw::Tensor a = matrix(device, m, k);
  const tw::Tensor b = matrix(device, k, n);
  const tw::Kernel kernel(artifact, device);
  const std::vector<double> product = kernel({a, b}).at(0).read();

  const std::vector<double> left = a.read();
  const std::vector<double> right = b.read();
  std::vector<double> expected(m * n);
  for (int64_t i = 0; i < m * n; ++i) {
    for (int64_t j = 0; j < k; ++j) expected[i] += left[i / n * k + j] * right[j * n + i % n];
  }
  std::printf("%s, %ld x %ld x %ld, on %s: %s\n", artifact.name().c_str(), m, n, k, device.name().c_str(),
              product == expected ? "right" : "WRONG");
  return product == expected;
}
