site_name: bayesstack
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - importance.md
  - curves.md
  - designs.md
  - bayesian.md
  - assessment.md
  - publishing.md
  - inputs.md
  - command-line.md
  - saving.md
  - hardware.md
  - methods.md
  - survml.md
  - benchmarks.md
  - architecture.md
  - api.md
validation:
  anchors: warn
markdown_extensions:
  - tables
  - fenced_code
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
