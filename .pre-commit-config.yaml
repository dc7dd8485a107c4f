# The hooks run the tools in .venv, so they have the versions that pyproject.toml pins. `make lint` installs them.
# clang-tidy is too slow for a commit, and runs only in `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^python/tileweave/.*\.py$
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^python/tileweave/.*\.py$
        pass_filenames: false
      - id: clang-format
        name: clang-format
        entry: .venv/bin/clang-format -i
        language: system
        files: ^(include|src|python/bindings|tests/cpp|examples/cpp)/.*\.(cpp|h)$
