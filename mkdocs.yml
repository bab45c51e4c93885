site_name: crp_pymc
nav:
  - index.md
  - model.md
  - many-columns.md
  - samplers.md
  - diagnostics.md
  - analysis.md
  - pymc.md
  - scikit-learn.md
  - command-line.md
  - teaching.md
  - input.md
  - format.md
  - benchmarks.md
  - architecture.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
