# pre-commit install --hook-type pre-commit --hook-type pre-push
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false
        stages: [pre-commit]
      - id: test
        name: tests
        entry: make test
        language: system
        always_run: true
        pass_filenames: false
        stages: [pre-push]
