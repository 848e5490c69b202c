site_name: latentdyn
nav:
  - Start: index.md
  - tutorial.md
  - Guides:
      - data.md
      - forecasting.md
      - explaining.md
      - readings.md
      - channels.md
      - inputs.md
      - uncertainty.md
      - pipelines.md
      - dynamics.md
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
exclude_docs: write_api.py
