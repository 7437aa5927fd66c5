site_name: Clipline
strict: true
use_directory_urls: false # so that site/index.html opens from a disk
exclude_docs: generate/
theme:
  name: material
  font: false # nothing is fetched from elsewhere
  features: [navigation.sections, navigation.footer, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }

nav:
  - Home: index.md
  - tutorial.md
  - problems.md
  - Data: [data.md, tables.md, video.md, streams.md, robots.md, places.md, arrays.md, storage.md]
  - Learning: [config.md, tasks.md, timelines.md, models.md, augmentation.md, features.md, language.md, sampling.md, callbacks.md]
  - Running: [runs.md, studies.md, audit.md, clusters.md, performance.md, figures.md, export.md]
  - Your code: [project.md, extending.md, methods.md, loops.md, forking.md, architecture.md]
  - Reference: [reference/config.md, reference/commands.md, API: reference/api.md]
