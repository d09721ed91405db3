site_name: pgm_bandits
site_dir: build/site
strict: true
use_directory_urls: false # so that the site opens from a folder
theme:
  name: readthedocs
  highlightjs: false # which would load from another site
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - How to:
      - catalogue.md
      - rewards.md
      - clock.md
      - formulas.md
      - visitors.md
      - policies.md
      - questions.md
      - serving.md
      - deploying.md
      - evaluation.md
      - simulation.md
  - Reference:
      - api.md
      - cli.md
      - models.md
      - engines.md
      - format.md
      - architecture.md
  - Figures:
      - results.md
      - speed.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false } # types stand in the signatures
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
