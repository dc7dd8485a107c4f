#!/bin/sh
# Builds with sanitizers, and runs the C++ tests and the simulator's Python tests. `make sanitize` calls this.
#
#   tools/sanitize.sh address,undefined|thread BUILD_FOLDER [JOBS]
set -eu
cd "$(dirname "$0")/.."
sanitizers=$1 build=$2 jobs=${3:-1}

# shellcheck disable=SC2086
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DTILEWEAVE_SANITIZE="$sanitizers" \
  -DTILEWEAVE_PYTHON=ON -DTILEWEAVE_TESTS=ON -DPython_EXECUTABLE="$(command -v python)" ${CMAKE_FLAGS:-}
cmake --build "$build" -j "$jobs"

export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1
ctest --test-dir "$build" -j "$jobs" --output-on-failure

# The sanitized extension is in a package of its own, which gets a copy of the Python sources.
find python/tileweave -name '*.py' | tar -cf - -T - | tar -xf - -C "$build/package" --strip-components=1
tests=tests/python/sim runtime=asan
if [ "$sanitizers" = thread ]; then
  # The mutation test would take minutes, and starts no threads that the others do not.
  tests="$tests --ignore=$tests/test_mutations.py" runtime=tsan
  for name in reports peer_family shmem_family; do tests="$tests tests/python/distributed/test_$name.py"; done
fi
# Python is not instrumented, so the sanitizer has to be loaded first, and with it the library whose `throw` it wraps.
# Python also leaves memory behind on purpose. A report ends the process, so pytest must not capture it.
preload="$(${CXX:-c++} -print-file-name=lib$runtime.so) $(${CXX:-c++} -print-file-name=libstdc++.so)"
python=$(python -c 'import sys; print(sys.executable)')
# shellcheck disable=SC2086
LD_PRELOAD=$preload ASAN_OPTIONS=detect_leaks=0 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
  PYTHONPATH="$(realpath "$build/package")" "$python" -m pytest -q --capture=sys $tests
