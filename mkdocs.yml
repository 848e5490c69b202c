site_name: latentdyn
nav:
  - Start: index.md
  - tutorial.md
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
  - Results:
      - results.md
      - paper.md
      - scale.md
  - Reference:
      - models.md
      - model-structural.md
      - model-laws.md
      - model-equations.md
      - model-latent.md
      - model-course.md
      - api.md
      - model-file.md
      - architecture.md
theme:
  name: mkdocs
  highlightjs: false
exclude_docs: write_api.py
