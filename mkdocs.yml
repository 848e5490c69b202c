site_name: latentdyn
nav:
  - Start:
      - What it is for: index.md
      - Tutorial: tutorial.md
  - Gallery:
      - gallery/index.md
      - gallery/sensor.md
      - gallery/law.md
      - gallery/kinetics.md
      - gallery/plant.md
      - gallery/latent.md
      - gallery/density.md
  - Guides:
      - data.md
      - guesses.md
      - readings.md
      - forecasting.md
      - uncertainty.md
      - laws.md
      - physics.md
      - after-the-fit.md
      - events.md
      - pipelines.md
      - variational.md
      - toolbox.md
  - Models:
      - models.md
      - model-structural.md
      - model-laws.md
      - model-equations.md
      - model-latent.md
      - model-course.md
  - Results:
      - results.md
      - paper.md
      - scale.md
  - Reference:
      - api.md
      - model-file.md
      - architecture.md
exclude_docs: tools/
use_directory_urls: false
theme:
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight
extra_css:
  - style.css
markdown_extensions:
  - mathematics:Mathematics
  - tables
  - toc:
      permalink: true
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.snippets:
      check_paths: true
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
