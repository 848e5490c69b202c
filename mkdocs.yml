site_name: latentdyn
nav:
  - Start: index.md
  - Guides:
      - data.md
      - forecasting.md
      - readings.md
      - channels.md
      - inputs.md
      - uncertainty.md
      - pipelines.md
      - sde.md
      - events.md
      - physics.md
      - odenet.md
      - flows.md
      - scale.md
      - simpler.md
  - Results:
      - results.md
      - paper.md
  - Reference:
      - model.md
      - solvers.md
      - api.md
      - model-file.md
      - architecture.md
theme:
  name: mkdocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            members_order: source
            heading_level: 3
            filters: ["!^_"]
